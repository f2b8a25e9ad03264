"""The workload of `--instances`, `--rate` and `--concurrency`: a local model behind a queue."""
