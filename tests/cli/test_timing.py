"""Calls that are easy to time wrongly, on real workers. The differences are large, so that no test needs quiet."""

import shutil
import subprocess
import threading
import time
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from command import QUICK, codes, of_metric, slow_but

import infermeter
from infermeter.core.measuring.turns import SlicedBlock
from infermeter.core.spec import messages as m
from infermeter.core.worker.pending import is_pending, wait_for_result
from infermeter.core.worker.repeating import detect_answer_cache
from infermeter.errors import Unsupported


@pytest.fixture(autouse=True)
def faults(folder):
    for name in ("timing.py", "modules.py"):
        shutil.copy(Path(__file__).parents[1] / "faults" / name, folder)


@pytest.mark.slow
def test_a_candidate_that_is_quicker_on_most_calls_and_slower_in_all_trips_the_gate(cli):
    record = cli.json("run timing.py:flushes --vs set=fast=true --fail-if-slower 3% --time 2s", 1)
    (typical,), (total,), metrics = (
        of_metric(record),
        of_metric(record, "mean_latency"),
        record["results"][1]["metrics"],
    )
    assert (total["verdict"], total["gate"]["state"], "uneven_calls" in codes(typical)) == ("slower", "tripped", True)
    assert typical["sentence"].startswith("in total time")
    assert metrics["throughput"]["value"] == pytest.approx(1 / metrics["mean_latency"]["value"])


def test_two_speeds_are_told_and_the_medians_interval_is_wide(cli):
    (result,) = cli.json("run timing.py:two_speeds --time 0.6s")["results"]
    (message,) = (each["message"] for each in result["findings"] if each["code"] == "uneven_calls")
    assert "two speeds" in message
    assert result["metrics"]["latency"]["high"] > 1.5 * result["metrics"]["latency"]["low"]


def test_a_leak_is_found_with_its_bytes_a_call(cli):
    sound, leaking = cli.json("run timing.py:leaks --vs set=kb=256 --time 0.3s")["results"]
    assert ("memory_grows" in codes(sound), "memory_grows" in codes(leaking)) == (False, True)
    assert leaking["metrics"]["memory_growth"]["value"] == pytest.approx(256 << 10, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("change", "metric"), [("mb=60", "peak_memory"), ("start_ms=200", "load")])
def test_memory_and_start_up_can_be_gated(cli, change, metric):
    words = f"run timing.py:holds --set mb=10 --vs set={change} {QUICK} --fail-if-worse {metric}=10%"
    assert of_metric(cli.json(words, 1), metric)[0]["gate"] == {"threshold": 0.1, "state": "tripped"}


@pytest.mark.slow
def test_a_call_that_sorts_its_input_gets_an_unsorted_one_each_time(cli):
    record = cli.json(f"run timing.py:sorts --vs set=in_place=true {QUICK}")
    assert of_metric(record)[0]["ratio"] > 0.3
    assert ["inputs_changed" in codes(each) for each in record["results"]] == [False, True]


def test_a_remembered_answer_is_told_beside_the_verdict(cli):
    verdict = cli(f"run timing.py:remembers --vs set=cache=true {QUICK}").stdout.split("\n\n")[0]
    assert "repeat_is_cheap (cache=true): A call takes" in verdict


@pytest.mark.parametrize("how", ["--set warm=true", "--set as_bytes=true", "--data timing.py:numbers"])
def test_a_cache_is_found_however_its_inputs_come(cli, how):
    record = cli.json(f"run timing.py:remembers --set cache=false,true {how} --iterations 60 --warmup 1")
    assert ["repeat_is_cheap" in codes(each) for each in record["results"]] == [False, True]


def test_a_cache_of_arrays_is_found_and_a_slow_start_is_not_taken_for_one():
    answers = {}

    def remembers(x):
        if x.tobytes() not in answers:
            answers[x.tobytes()] = time.sleep(0.01) or x + 1
        return answers[x.tobytes()].copy()

    def verdict(function):
        inputs = (np.ones(4),), {}
        return detect_answer_cache(
            lambda: function(np.ones(4)), lambda own: lambda: function(*own[0]), inputs, 0.01, 1e-5
        )

    assert "cache" in verdict(remembers)
    assert verdict(np.negative) is None


def test_a_future_is_waited_for_and_a_lazy_iterator_is_refused(cli):
    future, lazy = cli.json(f"run timing.py:later --set kind=future,map {QUICK}", 3)["results"]
    assert future["metrics"]["latency"]["min"] >= 0.02
    assert "returns a map" in lazy["error"]["message"]


@dataclass
class Answer:
    inside: object


class Slotted:
    __slots__ = ("inside",)


@pytest.mark.parametrize("wrap", [lambda x: [{"a": (x,)}], Answer, lambda x: Answer([Answer(x)]), "slots"])
def test_pending_work_is_found_in_any_container(wrap):
    go = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(lambda: go.wait() and time.sleep(0.01))
        result = Slotted() if wrap == "slots" else wrap(future)
        if wrap == "slots":
            result.inside = future
        assert is_pending(result)
        go.set()
        wait_for_result(result)
        assert future.done()


def test_finished_values_are_not_pending():
    assert not is_pending([np.ones(3), "text", iter([1]), Answer({"a": 1}), np])
    with pytest.raises(Unsupported, match="zip"):
        is_pending({"rows": zip("a", "b")})


@pytest.mark.parametrize("wrap", [Answer, namedtuple("Pair", "rows"), lambda rows: OrderedDict(rows=rows)])
def test_a_generator_is_refused_in_any_holder_of_data(wrap):
    with pytest.raises(Unsupported, match="generator"):
        is_pending(wrap(each for each in "ab"))


def test_a_process_that_a_call_started_is_waited_for():
    child = subprocess.Popen(["sleep", "0.05"])
    assert is_pending(Answer(child))
    wait_for_result(Answer(child))
    assert child.returncode == 0


def test_a_jax_array_inside_an_object_is_waited_for():
    import jax.numpy as jnp

    assert (is_pending(Answer(jnp.ones(2))), is_pending({"a": jnp.ones(2)})) == (True, False)


@pytest.mark.parametrize(("warmup", "led_in"), [("", True), ("--warmup 0", False)])
def test_a_fixed_number_of_samples_does_not_begin_cold(cli, warmup, led_in):
    (result,) = cli.json(f"run f.py:nap --iterations 5 {warmup}")["results"]
    phases = [block["phase"] for block in result["samples"]]
    assert [phases[at - 1] == "switch" for at, phase in enumerate(phases) if phase == "timed"] == [led_in] * 5


@pytest.mark.slow
@pytest.mark.parametrize("side", ["limited --vs set=rate=250", "windowed --vs set=rate=300"])
def test_a_side_that_pausing_speeds_up_is_measured_without_pauses(cli, side):
    record = cli.json(f"run timing.py:{side} --time 2s")
    (comparison,) = of_metric(record)
    assert (comparison["method"], "pause_sensitive" in codes(record["results"][1])) == ("alternating", True)
    assert of_metric(record, "mean_latency")[0]["ratio"] > 2


@pytest.mark.slow
def test_sides_that_a_pause_breaks_are_measured_without_pauses(cli):
    record = cli.json("run timing.py:heartbeat --vs set=x=1,2,3,4,5,6 --time 0.3s")
    assert {each["method"] for each in record["comparisons"]} == {"alternating"}


def test_a_module_behind_a_lambda_is_told_beside_the_verdict(cli):
    record = cli.json(f"run modules.py:mlp --vs model=modules.py:wrapped {QUICK}")
    assert ["autograd_on" in codes(each) for each in record["results"]] == [False, True]


def test_a_factory_that_is_passed_as_a_live_function_is_refused():
    def factory():
        return lambda: None

    assert "building it would be timed" in infermeter.run(factory, iterations=5).results[0].error.message
    assert infermeter.run(lambda: factory(), iterations=5).results[0].status == "ok"


@pytest.mark.parametrize("how", slow_but(["waits=0", "waits=0.2", "spins=0.2"], "waits=0", "spins=0.2"))
@pytest.mark.slow
def test_a_long_call_is_sliced_only_if_it_computes_all_the_while(cli, how):
    record = cli.json(f"run timing.py:long --set {how} --vs set={how} --iterations 2 --warmup 3")
    is_sliced, result = how == "waits=0", record["results"][0]
    assert (of_metric(record)[0].get("turns") == "slices", "not_sliced" not in codes(result)) == (is_sliced, is_sliced)
    assert result["metrics"]["latency"]["min"] > float(how.partition("=")[2])


def test_a_sliced_call_counts_only_its_own_slices(monkeypatch):
    class Worker:
        resume = pause = staticmethod(lambda: None)

        def has_replied(self, within):
            return len(part.slices) == 2

        def wait(self, request, expect):
            return m.Taken(m.Samples([21.0]), [], 0.0, stamps=[[1.0, 22.0]])

    clock = iter([0.0, 5.0, 10.0, 15.0, 20.0, 23.0])
    monkeypatch.setattr("infermeter.core.measuring.turns.time", type("Clock", (), {"perf_counter": clock.__next__}))
    part = SlicedBlock(Worker(), None, 10.0)
    while not part.reply:
        part.take_slice(5.0)
    assert part.reply.samples.values == [4 + 5 + 2]
