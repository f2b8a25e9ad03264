"""The worker measures and never decides. It needs only the standard library and the runtime under test."""
