"""Workloads: each puts a model source and a runtime together into the call that gets timed."""
