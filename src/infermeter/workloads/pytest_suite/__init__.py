"""The workload of the pytest plug-in: the call that a test passes to its `benchmark` fixture."""
