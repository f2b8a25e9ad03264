"""Statistics, as pure functions of numbers. docs/reference/method.md gives the reasoning."""
