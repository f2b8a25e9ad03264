"""Reading the results of vLLM's `bench serve`, `bench throughput` and `bench latency`."""

FORMAT = "vllm"
