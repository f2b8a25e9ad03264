"""vLLM's console summaries, and `bench throughput`."""

import json

import pytest
from foreign import SERVING, parsed

import infermeter

THROUGHPUT = (
    "Throughput: 2.50 requests/s, 750.00 total tokens/s, 250.00 output tokens/s\n"
    "Total num prompt tokens:  2000\nTotal num output tokens:  1000\n"
)


def values(result):
    return {name: metric.value for name, metric in result.metrics.items()}


@pytest.mark.parametrize("prefix", ["", "# ", "0: ", "bench-1  | ", "INFO "])
def test_the_summary_of_bench_serve(prefix):
    record = parsed("".join(prefix + line for line in SERVING.splitlines(keepends=True)))
    (result,) = record.results
    assert values(result) == pytest.approx(
        {
            "latency": None,
            "ttft": 0.11,
            "decode_step": 0.018,
            "throughput": 0.5,
            "output_throughput": 50,
            "total_throughput": 100,
            "requests": 10,
        }
    )
    assert (result.metrics["ttft"].mean, result.metrics["ttft"].p99) == pytest.approx((0.12, 0.19))
    assert (result.case["prompt_tokens"], result.case["new_tokens"], record.findings) == (100, 100, [])


def test_what_is_printed_above_a_summary_belongs_to_it_alone():
    above = (
        "$ vllm bench serve --model acme/net \\\n  --request-rate 5\nTraffic request rate: 5.0\n"
        "Maximum request concurrency: 8\n"
    )
    first, second = parsed(above + SERVING + SERVING).results
    assert [first.case[key] for key in ("model", "rate", "concurrency")] == ["acme/net", 5, 8]
    assert {"model", "rate", "concurrency"}.isdisjoint(second.case)


def test_failed_requests_are_counted_and_none_completed_is_a_failure():
    (some,) = parsed(SERVING.replace("Benchmark duration", "Failed requests:  2\nBenchmark duration")).results
    assert (values(some)["requests"], values(some)["failed_requests"]) == (12, 2)
    assert parsed(SERVING.replace("   10\n", "   0\n")).results[0].status == "failed"


def test_sglangs_copy_of_the_summary():
    text = SERVING.replace("Successful", "Backend: sglang\nMax request concurrency: not set\nSuccessful")
    (result,) = parsed(text.replace("Mean TTFT", "Median E2E Latency (ms):  1900.00\nMean TTFT")).results
    assert (values(result)["latency"], result.case.get("concurrency")) == (pytest.approx(1.9), None)


def test_summaries_without_their_frames_stay_apart():
    bare = "".join(SERVING.splitlines(keepends=True)[1:-1])
    record = parsed(bare + bare.replace("110.00", "115.00"))
    assert [values(each)["ttft"] for each in record.results] == pytest.approx([0.11, 0.115])


def test_a_summary_cut_anywhere_gives_no_wrong_figure():
    whole = parsed(SERVING).results[0].source["entry"]
    for length in range(SERVING.index("\n"), SERVING.rindex("=" * 50)):
        record = parsed(SERVING[:length])
        assert record.results[0].source["entry"].items() <= whole.items(), length
        assert "truncated" in [each.code for each in record.findings]


def test_before_and_after_in_a_pull_request_are_compared(tmp_path):
    slower = SERVING.replace("110.00", "165.00").replace("120.00", "170.00")
    (tmp_path / "pr.md").write_text(f"After:\n```\n{slower}```\nBefore:\n```\n{SERVING}```\n")
    ratios = {each.metric: each.ratio for each in infermeter.compare(tmp_path / "pr.md").comparisons}
    assert ratios == pytest.approx({"ttft": 1.5, "decode_step": 1})


def test_bench_throughput():
    (printed,) = parsed(f"Processed prompts: 100%|###| 10/10\n{THROUGHPUT}").results
    rates = {"throughput": 2.5, "output_throughput": 250, "total_throughput": 750}
    assert values(printed) == {"latency": None, "time_per_request": 0.4, **rates}
    (old,) = parsed("Throughput: 2.50 requests/s, 750.00 tokens/s\n").results
    assert values(old) == {"latency": None, "time_per_request": 0.4, "throughput": 2.5, "total_throughput": 750}
    file = {"elapsed_time": 4.0, "num_requests": 10, "total_num_tokens": 3000, "requests_per_second": 2.5}
    (saved,) = parsed(json.dumps({**file, "tokens_per_second": 750.0})).results
    assert values(saved) == {**values(old), "duration": 4, "requests": 10}


def test_the_summary_of_bench_latency():
    text = "Avg latency: 0.42 seconds\n50% percentile latency: 0.4 seconds\n90% percentile latency: 0.5 seconds\n"
    latency = parsed(text).results[0].metrics["latency"]
    assert (latency.value, latency.mean, latency.p90) == (0.4, 0.42, 0.5)
