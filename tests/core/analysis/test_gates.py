"""Gates, leaks and totals, from blocks and results that are made by hand."""

from dataclasses import replace

import pytest
from simulation import Machine, Virtual, experiment

from infermeter.core.analysis.leaks import growth
from infermeter.core.analysis.problems import exit_status
from infermeter.core.analysis.saved import compare_saved, compare_within
from infermeter.core.analysis.summary import best_batches
from infermeter.core.planning.plan import make_plan
from infermeter.core.spec.record import Block, Metric, Record
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.stats import quantiles
from infermeter.errors import UsageError

STEADY = Machine(noise=0.002, per_process=0.001)
GATE = Rules(fail_if_slower=0.03)


def rules_of(**options):
    return make_plan("m", options, ["seed=1"]).rules


@pytest.mark.parametrize(
    "given", [["mean=5%", "ttft.p99=0.2"], "mean=5%,p99_ttft=20%", {"mean": 0.05, "p99-ttft": "20%"}]
)
def test_gates_are_read_in_each_spelling(given):
    assert rules_of(fail_if_worse=given).fail_if_worse == (("mean_latency", 0.05), ("p99_ttft", 0.2))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"fail_if_worse": "peak_memroy=5%"}, "peak_memory"),
        ({"fail_if_worse": "throughput=5%"}, "Gate mean"),
        ({"fail_if_worse": "load"}, "METRIC=PERCENT"),
        ({"fail_if_worse": "load=10"}, "percentage"),
    ],
)
def test_a_gate_that_cannot_work_is_refused(options, said):
    with pytest.raises(UsageError, match=said):
        rules_of(**options)


def test_failing_on_what_is_undecided_needs_something_to_decide():
    with pytest.raises(UsageError, match="needs a gate or a candidate"):
        make_plan("m", {"fail_if_undecided": True}, [])


def test_a_gate_on_a_metric_that_was_not_measured_never_passes():
    rules = Rules(fail_if_worse=(("peak_device_memory", 0.1),))
    record = experiment(Virtual(STEADY, 0), [1, 1], rules=rules)
    assert "ran on the CPU" in record.comparisons[0].findings[0].message
    assert exit_status(record) == exit_status(compare_within(record, rules, 0.15, [])) == 1


def test_an_open_gate_fails_only_when_asked():
    record = experiment(Virtual(Machine(per_process=0.1), 0), [1, 1.03], rules=GATE)
    assert exit_status(record) == 0
    assert exit_status(compare_within(record, replace(GATE, fail_if_undecided=True), 0.15, [])) == 1


def test_a_record_from_before_the_mean_was_judged_still_trips_on_its_stalls():
    record = experiment(Virtual(STEADY, 0, stalls=lambda n: 1 + 6 * (n % 10 == 9)), [1, "stalls"], SamplingSettings())
    older = replace(record, comparisons=[each for each in record.comparisons if each.metric != "mean_latency"])
    again = compare_within(older, GATE, 0.15, [])
    assert (exit_status(again), again.comparisons[0].verdict) == (1, "same")
    assert again.comparisons[0].sentence.startswith("in total time 1.6")


def test_separate_runs_are_gated_on_their_tails():
    def run(factor):
        record = experiment(
            Virtual(STEADY, 0, tail=lambda n: 1 + 2 * (n % 20 == 9)), [factor], SamplingSettings(iterations=2000)
        )
        return Record([], [replace(record.results[0], case={"model": "m"})])

    rules = Rules(fail_if_worse=(("p99_latency", 0.5),))
    assert [exit_status(compare_saved(run(1), run(factor), rules, 0.15, [])) for factor in (1, "tail")] == [0, 1]


@pytest.mark.parametrize(
    ("failed", "state"), [((0, 0), "passed"), ((0, 10), "undecided"), ((0, 80), "tripped"), ((80, 0), "undecided")]
)
def test_a_side_whose_requests_fail_never_passes(failed, state):
    record = experiment(Virtual(STEADY, 0), [1, 0.5])
    for result, count in zip(record.results, failed):
        result.metrics.update(requests=Metric(100, "requests"), failed_requests=Metric(count, "requests"))
    lead = compare_within(record, GATE, 0.15, []).comparisons[0]
    assert (lead.gate.state, lead.verdict) == (state, "inconclusive" if 80 in failed else "faster")


def life(process, held):
    return [Block("timed", process, process, [1.0] * 10, memory={"host": held(10 * block)}) for block in range(1, 10)]


def test_a_leak_is_steady_growth_in_every_process():
    def leaking(calls):
        return 50_000 * calls

    assert growth(life(1, leaking) + life(2, leaking)).bytes_a_call == 50_000
    assert growth(life(1, leaking) + life(2, lambda calls: 0)[:-1]) is None
    assert growth(life(1, lambda calls: 50_000 * min(calls, 40))) is None
    assert growth(life(1, lambda calls: 6000 * calls)) is None  # half a megabyte, as a settling heap gains
    assert growth(life(1, lambda calls: 10**8 * (calls > 50))) is None


def test_a_percentile_that_the_samples_cannot_bound_has_no_interval():
    rounds = [[1 + call / 100 for call in range(20)] for _ in range(5)]
    assert quantiles.of_rounds(rounds, 99, 0.05).high is None
    assert quantiles.of_rounds(rounds, 50, 0.05).high is not None


@pytest.mark.parametrize(("turns_with", "rivals"), [("sweep", []), (None, [1])])
def test_shapes_that_took_turns_have_a_best_batch_in_spite_of_drift(turns_with, rivals):
    def shape(batch, factor):
        result = experiment(Virtual(STEADY, 0), [factor], SamplingSettings(iterations=50, warmup=0)).results[0]
        speeds = [replace(block, values=[factor * 1.2**block.round] * 10) for block in result.samples]
        rate = Metric(batch / factor, "samples/s", low=0.8 * batch / factor, high=1.2 * batch / factor)
        about = {"case": {"batch": batch}, "setup": {"turns_with": turns_with}}
        return replace(result, samples=speeds, metrics={"throughput": rate}, **about)

    (best,) = best_batches(Record([], [shape(1, 1.0), shape(2, 1.9)]))
    assert (best.result.case["batch"], best.rivals) == (2, rivals)
