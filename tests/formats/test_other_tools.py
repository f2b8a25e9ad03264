"""The refusal of a well-known tool's file says which tool it is."""

import json

import pytest
from foreign import FILES, parsed

import infermeter

OUTPUTS = [
    ("hyperfine", "Benchmark 1: sleep 1\n  Time (mean \xb1 \u03c3):      1.002 s \xb1  0.001 s\n"),
    ("hyperfine", {"results": [{"command": "sleep 1", "mean": 1.0, "times": [1.0], "exit_codes": [0]}]}),
    ("hyperfine", "command,mean,stddev,median,user,system,min,max\nsleep 1,1,0,1,0,0,1,1\n"),
    ("trtexec", "[01/02/2026-03:04:05] [I] GPU Compute Time: min = 1 ms, max = 2 ms, mean = 1.5 ms\n"),
    ("trtexec", [{"startComputeMs": 1.0, "endComputeMs": 2.0}]),
    ("perf_analyzer", "Concurrency,Inferences/Second,Client Send,p50 latency\n1,60,10,1600\n"),
    ("perf_analyzer", "Concurrency: 1, throughput: 60.5 infer/sec, latency 1600 usec\n"),
    ("GenAI-Perf", "Metric,avg,min,max,p99,p95\nTime To First Token (ms),2,1,3,3,3\n"),
    ("GenAI-Perf", {"request_throughput": {"unit": "requests/sec", "avg": 2}, "request_latency": {"unit": "ms"}}),
    ("is output of NVIDIA AIPerf", "      NVIDIA AIPerf | LLM Metrics\n"),
    ("GuideLLM", "Benchmarks Stats:\n=====\n"),
    ("GuideLLM", {"benchmarks": [{"type_": "generative_benchmark", "run_stats": {}, "metrics": {}}]}),
    ("MLPerf LoadGen", "=====\nMLPerf Results Summary\n=====\nScenario : Offline\n"),
    ("benchmark_app", "[Step 11/11] Dumping statistics report\n[ INFO ] Throughput:   148.29 FPS\n"),
    ("onnxruntime_perf_test", "Total inference requests: 100\nAverage inference time cost: 19.9 ms\n"),
    ("NVBench", {"devices": [], "benchmarks": [{"states": [{"summaries": [{"tag": "nv/cold/time/gpu/mean"}]}]}]}),
    ("NVBench", "| Samples | CPU Time | Noise | GPU Time | Noise |\n|-|-|-|-|-|\n| 10x | 2 us | 1% | 1 us | 1% |\n"),
    ("asv", {"commit_hash": "abc", "result_columns": ["result"], "results": {"time_x": [[1.0]]}}),
    ("pyperf", "nap: Mean +- std dev: 1.08 ms +- 0.05 ms\n"),
    ("pyperf", {"benchmarks": [{"runs": [{"values": [1.0]}]}], "version": "1.0"}),
    ("Criterion", "fib 20                  time:   [26.029 \xb5s 26.251 \xb5s 26.505 \xb5s]\n"),
    ("Criterion", {"reason": "benchmark-complete", "id": "fib"}),
    ("Go's", "goos: linux\nBenchmarkFib-8   \t 3000000\t       420.5 ns/op\n"),
    ("JMH", [{"benchmark": "a.b", "primaryMetric": {"score": 1.0}}]),
    ("JMH", "Benchmark   Mode  Cnt  Score   Error  Units\nA.b         avgt    5  1.000 \xb1 0.100  ns/op\n"),
    ("compare-llama-bench", "| Model | Test | t/s a | t/s b | Speedup |\n|-|-|-|-|-|\n| m | pp512 | 9 | 9 | 1 |\n"),
    ("Ollama", "eval count: 259 token(s)\neval rate:            55.00 tokens/s\n"),
    ("Ollama", {"model": "m", "eval_count": 259, "eval_duration": 4232710000}),
    ("trtllm-bench", "= PERFORMANCE OVERVIEW\nRequest Throughput (req/sec):     43.2\n"),
    ("mlx_lm", "Generation: 100 tokens, 50.1 tokens-per-sec\n"),
    ("TensorFlow Lite", "INFO: Inference timings in us: Init: 5685, First inference: 18535\n"),
    ("timm", "model,infer_samples_per_sec,infer_step_time\nresnet50,1000,10\n"),
    ("timeit", "1000 loops, best of 5: 200 usec per loop\n"),
    ("wrk", "  Thread Stats   Avg      Stdev     Max   +/- Stdev\n"),
    ("--benchmark_out", "Benchmark           Time             CPU   Iterations\nfib   215 ns   214 ns   3000\n"),
    ("--benchmark-json", "Name (time in us)     Min     Max\ntest_a   1.0   2.0\n"),
]


@pytest.mark.parametrize(("tool", "output"), OUTPUTS, ids=[tool for tool, _ in OUTPUTS])
def test_the_refusal_names_the_tool(tool, output):
    for text in [output] if isinstance(output, str) else [json.dumps(output), json.dumps(output, indent=2)]:
        with pytest.raises(infermeter.UsageError, match=tool):
            parsed(text)


def test_in_a_folder_the_tool_is_named_beside_what_is_read(tmp_path):
    (tmp_path / "a.json").write_text(FILES["openxla"])
    (tmp_path / "b.txt").write_text(OUTPUTS[0][1])
    record = infermeter.load(tmp_path)
    assert len(record.results) == 4
    assert "b.txt is output of hyperfine" in record.findings[0].message
