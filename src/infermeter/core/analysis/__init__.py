"""Turns raw observations into results, findings and verdicts. Nothing in this package measures."""
