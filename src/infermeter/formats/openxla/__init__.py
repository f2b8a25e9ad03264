"""The OpenXLA comparative benchmarks' JSON, in its old layout (to June 2023) and its new one."""

FORMAT = "openxla"
#: For each prefix of the file's keys, as in `median_latency_ms`, this gives the field of `Metric`.
STATISTICS = {"min": "min", "max": "max", "mean": "mean", "median": "p50", "stddev": "stdev"}
#: For each of our runtimes, this gives the file's framework and compiler.
RUNTIMES = {
    "jax": ("JAX", "xla"),
    "torch-compile": ("PYTORCH", "inductor"),
    "torch": ("PYTORCH", "eager"),
    "iree": ("JAX", "iree"),
}
