"""Statistics, as pure functions of numbers. docs/method.md gives the reasoning."""
