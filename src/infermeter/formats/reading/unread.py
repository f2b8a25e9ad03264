"""Recognising what the readers left of a file: unsupported tools' output, and stray lines of supported formats."""

from __future__ import annotations

import re
from collections.abc import Iterator

#: These patterns identify each unsupported tool, in its console output and its files.
#: Each begins with plain text, because that is searched for many times faster.
_TOOL_PATTERNS = {
    "hyperfine": (
        r"Time \((?:mean|abs) \W", r"command\Wmean\Wstddev\Wmedian", r'"exit_codes": ?\[', r"\| Command \| Mean \[",
        r'"results": ?\[\s*\{\s*"command":',
    ),
    "TensorRT's trtexec": (r"TensorRT\.trtexec", r"GPU Compute Time: min =", r'"startComputeMs"'),
    "NVIDIA AIPerf": (r"NVIDIA AIPerf", r'"aiperf_version"', r"Metric\Wavg\Wmin\Wmax\Wsum"),
    "NVIDIA GenAI-Perf": (r"NVIDIA GenAI-Perf", r"Metric\Wavg\Wmin\Wmax\Wp99"),
    "NVIDIA GenAI-Perf or AIPerf": (r"  LLM Metrics *\n", r'"request_latency": ?\{\s*"unit"', r"Metric\Wavg\Wmin\Wmax"),
    "Triton's perf_analyzer": (
        r"Inferences/Second(?:\W| vs\. )Client", r"\*\*\* Measurement Settings", r"hroughput: [\d.]+ infer/sec",
        r'"response_timestamps"',
    ),
    "GuideLLM": (
        r"Benchmarks Stats:", r"Request Latency Statistics \(", r'"guidellm_version"', r'"generative_benchmark"',
        r'"time_to_first_token_ms": ?\{\s*"successful"',
    ),
    "MLPerf LoadGen": (r"MLPerf Results Summary", r":::MLLOG \{"),
    "OpenVINO's benchmark_app": (r"\] Dumping statistics report", r"\[ INFO \] Throughput: +[\d.]+ FPS"),
    "onnxruntime_perf_test": (r"Average inference time cost", r"Total inference requests:"),
    "NVBench": (r"nv/cold/", r"Samples *\| +CPU Time +\| +Noise", r"CPU Time \(sec\)\WNoise"),
    "airspeed velocity (asv)": (r'"result_columns": ?\[', r"· Discovering benchmarks", r"·· Benchmarking "),
    "pyperf": (r"Mean \+- std dev: ", r'"perf_version":', r'"warmups": ?\[\s*\[', r'"runs": ?\[\s*\{\s*"values":'),
    "Criterion": (
        r"time: +\[[\d.]+ \S?s [\d.]+ \S?s [\d.]+ \S?s\]", r'"reason": ?"benchmark-complete"', r'"median_abs_dev":',
    ),
    "Go's benchmarks": (r"Benchmark\S{0,200}(?:\s|\\t)+\d+(?:\s|\\t)+[\d.]+ ns/op",),
    "JMH": (r"# JMH version", r'"primaryMetric" ?:', r"Mode +Cnt +Score", r'"Score Error \(99'),
    "cargo bench": (r"bench: +[\d,.]+ ns/iter",),
    "LLMPerf": (r'"results_ttft_s_', r'"results_inter_token_latency_s_'),
    "torch.utils.benchmark": (r"<torch\.utils\.benchmark\.", r"Times are in \w+seconds \("),
    "PyTorch's profiler": (r"Self CPU time total:",),
    "llama.cpp's llama-batched-bench": (r"N_KV \| +T_PP s", r'"speed_pp":'),
    "llama.cpp's llama-cli or llama-server": (r"prompt eval time = +[\d.]+ ms",),
    "llama.cpp's compare-llama-bench.py": (r"\| +t/s \S+ +\| +t/s \S+ +\| +Speedup",),
    "llama-bench in SQL": (r"INSERT INTO \w+ \(build_commit",),
    "Ollama": (r"eval rate: +[\d.]+ tokens/s", r'"eval_duration":'),
    "TensorRT-LLM's trtllm-bench": (r"= PERFORMANCE OVERVIEW", r"Request Throughput \(req/sec\):"),
    "MLX's mlx_lm": (r"tokens, [\d.]+ tokens-per-sec",),
    "TensorFlow Lite's benchmark_model": (r"Inference timings in us: ",),
    "timm's benchmark.py": (r"infer_samples_per_sec",),
    "PyTorch's compiler benchmarks": (r"batch_size\Wspeedup\Wabs_latency",),
    "Python's timeit": (r"loops?, best of \d+: ", r"per loop \(mean \W std\. dev\."),
    "wrk": (r"Thread Stats +Avg +Stdev",),
    "ApacheBench": (r"This is ApacheBench", r"Requests per second: +[\d.]+ \[#/sec\]"),
    "Locust": (r"Request Count\WFailure Count",),
    "Google Benchmark": (r"Time +CPU +Iterations", r"name\Witerations\Wreal_time\Wcpu_time"),
    "pytest-benchmark": (r"Name \(time in \w?s\) +Min",),
}  # fmt: skip
#: We read these tools' JSON, which each writes under this flag.
_FLAGS_FOR_JSON = {"Google Benchmark": "--benchmark_out", "pytest-benchmark": "--benchmark-json"}
#: These patterns match a line of a result in a supported format.
_RESULT_PATTERNS = (
    r'"(?:avg_ts|request_throughput|requests_per_second|avg_latency|real_time|median_latency_ms|test_name)":',
    r"\|\s*(?:pp|tg) ?\d{1,9}\b[^|\n]{0,40}\|\s*\d",
    r"Execution Time \(",
    r"\}\[\d{1,9}\][\[\d]",
    r"SUM\(avg\)",
    r"TTFT \(m?s\):",
    r"Throughput: *[\d.,]+ requests/s",
)


def find_unsupported_tools(text: str) -> Iterator[tuple[int, str]]:
    """Yield a line number and the name of each unsupported tool whose output is in the text."""
    for tool, patterns in _TOOL_PATTERNS.items():
        for pattern in patterns:
            if match := re.search(pattern, text):
                yield text.count("\n", 0, match.start()) + 1, tool
                break


def describe_unsupported(tool: str, remedy: str) -> str:
    """Return the end of a message which says that a tool's output is not read, and what to do about it."""
    if flag := _FLAGS_FOR_JSON.get(tool):
        return f"output of {tool}, of which only the JSON is read. Run it with {flag}=FILE.json."
    return f"output of {tool}, which infermeter does not read. {remedy}"


def lines_like_results(text: str) -> list[int]:
    """Return the numbers of the lines that look like a part of a result in a supported format, in order."""
    starts = sorted(match.start() for pattern in _RESULT_PATTERNS for match in re.finditer(pattern, text))
    lines = set()
    line = 1
    for previous_start, start in zip([0, *starts], starts):
        line += text.count("\n", previous_start, start)
        lines.add(line)
    return sorted(lines)
