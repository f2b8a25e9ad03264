"""Local models under load. Times are held only to what a sleep guarantees."""

from collections import Counter
from pathlib import Path

import language_models
import onnx_graphs
import pytest
from command import codes, of_metric, slow_but

from infermeter.core.planning.plan import make_plan
from infermeter.errors import UsageError


def calls():
    return [tuple(map(int, line.split())) for line in Path("calls.txt").read_text().splitlines()]


def waves(result):
    return [block for block in result["samples"] if block["phase"] == "timed"]


def test_instances_share_one_queue_and_each_request_is_answered_once(cli):
    document = cli.json("run f.py:queued --concurrency 4 --iterations 40 --warmup 1 --vs instances=2")
    one, two = document["results"]
    assert (one["case"]["instances"], two["case"]["instances"]) == (1, 2)
    assert [each["metrics"]["requests"]["value"] for each in (one, two)] == [40, 40]
    assert one["metrics"]["latency"]["value"] >= 4 * 0.005 > 0, "it waits for three others"
    assert one["metrics"]["throughput"]["value"] <= 200
    for wave in waves(two):
        parts = zip(*(wave["parts"][name] for name in ("queueing", "dispatch", "service")))
        assert [sum(each[0] for each in own) for own in parts] == pytest.approx(wave["values"], abs=1e-6)
    assert len({pid for pid, _ in calls()}) == 3 * len(waves(one)) + 2, "and one a side to check outputs"
    assert of_metric(document, "time_per_request")
    assert of_metric(document)[0]["outputs"] == "match"


def test_an_overloaded_queue_counts_from_when_a_request_was_due(cli):
    (result,) = cli.json("run f.py:queued --rate 2000 --iterations 64 --warmup 1 --limit p50=1h")["results"]
    assert result["metrics"]["latency"]["max"] > 0.1
    assert {"overloaded", "limit_broken"} <= codes(result), "a queue that grows keeps to no limit"


def test_a_batch_is_the_most_that_is_gathered(cli):
    words = "run f.py:queued --set ms=1 --batch 4 --concurrency 3 --iterations 12 --warmup 1 --batch-wait 30ms"
    (result,) = cli.json(words)["results"]
    assert result["metrics"]["batch_size"]["value"] == pytest.approx(3)
    assert result["metrics"]["queueing"]["min"] >= 0.0299, "the batch never fills, so each waits to the limit"
    assert Counter(size for _, size in calls())[3] >= 4
    assert "filled_batches" not in codes(result)


@pytest.mark.parametrize("instances", slow_but([1, 2], 2))
def test_a_dead_instance_fails_the_case(cli, instances):
    words = f"run f.py:queued --set dies_after=6 --instances {instances} --iterations 100 --warmup 1"
    (result,) = cli.json(words, status=3)["results"]
    assert result["error"]["kind"] == "crash"
    assert not cli.leftovers()


def test_memory_is_that_of_all_instances_with_shared_pages_once(cli):
    words = "run f.py:queued --set megabytes=100 --instances 1,3 --iterations 6 --warmup 1"
    one, three = (each["metrics"]["peak_memory"]["value"] for each in cli.json(words)["results"])
    assert 200 << 20 < three - one < 2 * one


@pytest.mark.slow
def test_a_search_reports_the_capacity_and_the_curve(cli):
    document = cli.json("run f.py:queued --instances 2 --rate max --limit p90=200ms --time 8s")
    (result,) = document["results"]
    assert 0 < result["metrics"]["capacity"]["value"] <= 400
    assert len(result["setup"]["curve"]) >= 4
    assert "Latency against throughput" in cli("show .infermeter").stdout


def test_no_load_meets_a_limit_below_the_time_of_a_call(cli):
    assert (
        "No load keeps p95 under 1.00 ms"
        in cli("run f.py:queued --rate max --limit p95=1ms --time 6s --warmup 1").stdout
    )


@pytest.mark.parametrize(
    "runtime", slow_but(["torch", "onnxruntime", "openvino", "jax", "iree", "torch-compile --compile-backend eager"])
)
def test_every_runtime_serves_real_inputs(cli, runtime):
    model = language_models.save_with_tokenizer(Path("model").absolute())
    Path("texts.txt").write_text("".join("one two " * count + "\n" for count in (1, 9, 2, 8, 3, 7, 4, 6)))
    words = f"run {model} --runtime {runtime} --data texts.txt --instances 2 --batch 4 --concurrency 6 --iterations 24"
    (result,) = cli.json(words)["results"]
    assert result["metrics"]["requests"]["value"] == 24
    assert ("filled_batches" in codes(result)) == (runtime not in ("torch", "onnxruntime", "openvino"))
    assert "recompiled" not in codes(result)


def test_a_file_of_one_fixed_batch_is_filled_up(cli):
    file = onnx_graphs.encoder(Path(), shape=(4, 8))
    (result,) = cli.json(f"run {file} --batch 4 --concurrency 2 --iterations 8 --warmup 1")["results"]
    assert "filled_batches" in codes(result)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"rate": "max"}, "needs a limit"),
        ({"rate": 5, "concurrency": 2}, "two kinds of load"),
        ({"limit": "ttft.p95=1s"}, "have no ttft"),
        ({"limit": "p95=50"}, "needs a unit"),
        ({"limit": "max=50ms"}, "cannot limit 'max'"),
        ({"limit": ["p95=1s", "latency.p95=2s"]}, "given twice"),
        ({"instances": 2, "ranks": 2}, "parts of one"),
        ({"rate": 5, "train": True}, "does not go with --train"),
        ({"instances": 0}, "from 1 to 256"),
        ({"batch_wait": "1ms"}, "does nothing without --batch"),
    ],
)
def test_refusals(options, said):
    with pytest.raises(UsageError, match=said):
        make_plan("f.py:queued", options, [])


def test_limits_are_spelt_in_any_usual_way_and_sweep():
    plan = make_plan(
        "m", {"url": "http://127.0.0.1:1", "limit": ["p95=50ms,1s tpot.median=2ms", "TTFT.p99.9=3s"]}, [], "generate"
    )
    assert [group.cases[0].limit for group in plan.groups] == [
        {"p95": each, "decode_step.p50": 0.002, "ttft.p99.9": 3.0} for each in (0.05, 1.0)
    ]


@pytest.mark.slow
def test_a_long_batch_wait_is_not_taken_for_a_slow_model(cli):
    words = "run f.py:queued --batch 8 --batch-wait 50ms --rate max --limit p95=40ms --time 4s --warmup 1"
    shown = " ".join(cli(words).stdout.split())
    assert shown.startswith("No capacity can be claimed") and "--batch-wait" in shown
