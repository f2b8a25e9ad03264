"""One folder for each workload. `interface.py` has the interface of the worker's side."""
