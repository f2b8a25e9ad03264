"""Measure ML inference on any runtime, and learn whether a difference is real."""

__version__ = "0.1.0"
