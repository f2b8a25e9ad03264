"""The search for capacity, on simulated queues whose truth is known."""

from statistics import fmean

import pytest
from queue_simulation import erlang_capacity, search, true_capacity

from infermeter.core.analysis.problems import exit_status
from infermeter.core.analysis.series import throughput_of
from infermeter.core.spec.record import Block
from infermeter.core.spec.settings import Rules
from infermeter.report.charts import charts_by_chapter

ONE = (1, "fixed", 1)


def codes(result):
    return {each.code for each in result.findings}


def capacities(limit, side, seeds, noise=0.0):
    return [search(seed, limit, side, noise=noise).results[0].metrics["capacity"] for seed in range(seeds)]


def test_the_simulated_truth_agrees_with_erlangs_formula():
    assert erlang_capacity(1, 95, 0.1) == pytest.approx(70.04, abs=0.01), "100 less ln(20) over the limit"
    assert true_capacity(8, "exponential", 95, 0.042) == pytest.approx(erlang_capacity(8, 95, 0.042), rel=0.01)


@pytest.mark.parametrize(("slots", "factor", "limit"), [(8, 4, 0.12), (32, 16, 0.12), (32, 16, 0.042)])
def test_many_slots_with_exponential_service_have_erlangs_capacity(slots, factor, limit):
    truth = erlang_capacity(slots, 95, limit) / factor
    for capacity in capacities({"p95": limit * factor}, (slots, "exponential", factor), seeds=3):
        assert capacity.value == pytest.approx(truth, rel=0.07)
        assert capacity.low <= truth <= capacity.high


@pytest.mark.parametrize(
    ("slots", "service", "factor", "limit"), [(1, "fixed", 1, 0.014), (8, "fixed", 4, 0.014), (32, "varied", 16, 0.025)]
)
def test_a_limit_close_to_the_time_of_a_lone_request(slots, service, factor, limit):
    truth = true_capacity(slots, service, 95, limit) / factor
    for capacity in capacities({"p95": limit * factor}, (slots, service, factor), seeds=2):
        assert capacity.value == pytest.approx(truth, rel=0.04)
        assert capacity.low <= truth <= capacity.high


def test_under_a_tight_limit_a_noisy_machine_has_the_capacity_of_its_usual_speed():
    truth = true_capacity(2, "fixed", 95, 0.014)
    found = capacities({"p95": 0.014}, (2, "fixed", 1), seeds=20, noise=0.12)
    assert fmean(capacity.value for capacity in found) == pytest.approx(truth, rel=0.07)
    assert sum(capacity.low <= truth <= capacity.high for capacity in found if capacity.low) >= 18


@pytest.mark.parametrize(("instances", "service", "noise"), [(2, "fixed", 0.0), (1, "varied", 0.1)])
def test_the_interval_holds_the_true_capacity(instances, service, noise):
    truth = true_capacity(instances, service, 95, 0.06, 30_000)
    records = (search(seed, {"p95": 0.06}, (instances, service, 1), noise=noise) for seed in range(6))
    found = [record.results[0].metrics["capacity"] for record in records]
    assert sum(each.low <= truth <= each.high for each in found if each.low) >= 5
    assert all(each.value == pytest.approx(truth, rel=0.15 if noise else 0.03) for each in found)


def test_a_lax_limit_leaves_the_rate_at_which_the_queue_does_not_grow():
    assert 190 < search(0, {"p95": 3600.0}, (2, "fixed", 1)).results[0].metrics["capacity"].value <= 200.01


def test_the_stricter_of_two_limits_decides():
    both, strict = (search(0, limit, ONE).results[0] for limit in ({"p90": 1.0, "mean": 0.015}, {"mean": 0.015}))
    assert both.metrics["capacity"].value == pytest.approx(50, rel=0.02) == strict.metrics["capacity"].value


@pytest.mark.parametrize("load", ["rate", "concurrency"])
def test_no_load_is_an_answer(load):
    (result,) = search(0, {"p95": 0.009}, ONE, load=load).results
    assert result.metrics["capacity"].value == 0
    assert "no_capacity" in codes(result)


def test_a_percentile_is_not_claimed_from_too_few_requests():
    (result,) = search(0, {"p99.9": 0.1}, ONE, time=3).results
    assert result.metrics["capacity"].value is None
    assert "needs 6500 requests" in result.metrics["capacity"].reason


def test_the_most_streams_of_a_closed_load():
    (result,) = search(0, {"p95": 0.055}, (2, "fixed", 1), load="concurrency").results
    assert result.metrics["most_streams"].value == 10, "an eleventh would wait for five others"
    assert result.metrics["capacity"].value == pytest.approx(200)


@pytest.mark.parametrize(
    ("factor", "verdict", "status"), [(1.5, "smaller", 1), (0.7, "larger", 0), (1, "inconclusive", 0)]
)
def test_capacities_are_compared_in_pairs_and_gated(factor, verdict, status):
    record = search(0, {"p95": 0.06}, ONE, (1, "fixed", factor), noise=0.08, rules=Rules(fail_if_slower=0.1))
    (found,) = (each for each in record.comparisons if each.metric == "capacity")
    truth = true_capacity(1, "fixed", 95, 0.06 / factor) / factor / true_capacity(1, "fixed", 95, 0.06)
    assert (found.verdict, found.gate.state == "tripped", exit_status(record)) == (verdict, bool(status), status)
    assert found.low < truth < found.high
    assert "p95-by-throughput" in [chart.name for own in charts_by_chapter(record) for chart in own]
    ours, theirs = (next(each for each in side.samples if each.rate) for side in record.results)
    scaled = ([due * wave.rate for (due,) in wave.parts["due"]] for wave in (ours, theirs))
    assert next(scaled) == pytest.approx(next(scaled)), "the same arrivals"


def test_a_servers_rate_counts_the_time_between_an_answer_and_the_next_request():
    sent = [[0.004 * at] * 2 for at in range(16)]
    assert throughput_of(Block("search", 0, 0, [0.012] * 16, parts={"due": sent}, concurrency=4)) == pytest.approx(250)


def test_a_lone_arrival_gives_the_rate_that_was_offered():
    assert throughput_of(Block("timed", 0, 0, [0.01], seconds=0.01, rate=2.0)) == pytest.approx(2, rel=0.03)
