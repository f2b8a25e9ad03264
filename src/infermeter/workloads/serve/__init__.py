"""The workload of `--url`, `--serve` and GGUF files: requests to an OpenAI-compatible server."""
