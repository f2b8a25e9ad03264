"""What the loop decides, on a virtual clock."""

import statistics

import pytest
from simulation import CALL, Machine, Virtual, experiment

from infermeter.core.spec.settings import Rules, SamplingSettings

STEADY = Machine(noise=0.002, per_process=0.001)


def values(result, phase):
    return [value for block in result.samples if block.phase == phase for value in block.values]


def alone(machine=STEADY, shape=lambda n: 1.0, factor=1, **sampling_settings):
    return experiment(Virtual(machine, 0, shape), [factor], SamplingSettings(**sampling_settings)).results[0]


def codes(result):
    return {finding.code for finding in result.findings}


def test_sampling_stops_when_the_interval_is_narrow():
    result = alone(time=10)
    assert result.metrics["latency"].processes == 5
    assert sum(values(result, "timed")) < 1.1
    assert not codes(result)


def test_sampling_stops_when_the_time_is_spent_and_says_so():
    result = alone(Machine(per_process=0.2), time=2, uncertainty=0.02)
    assert 1.7 < sum(values(result, "timed")) <= 2
    assert "imprecise" in codes(result)


def test_every_statistic_follows_from_the_kept_samples():
    result = alone(Machine(noise=0.1), iterations=701, warmup=3)
    timed, latency = values(result, "timed"), result.metrics["latency"]
    cuts = statistics.quantiles(timed, n=100, method="inclusive")
    assert (latency.count, len(values(result, "warmup"))) == (701, 3 * latency.processes)
    assert [latency.value, latency.mean, latency.stdev, latency.min, latency.max] == pytest.approx(
        [statistics.median(timed), statistics.fmean(timed), statistics.stdev(timed), min(timed), max(timed)]
    )
    assert [latency.p50, latency.p90, latency.p95, latency.p99] == pytest.approx(
        [cuts[p - 1] for p in (50, 90, 95, 99)]
    )
    assert latency.unsupported is None
    assert result.metrics["throughput"].value == pytest.approx(1 / latency.value)


@pytest.mark.parametrize(
    "shape",
    [lambda n: 4.0 if n < 25 else 1.0, lambda n: 1 + 3 * 0.9**n, lambda n: 50.0 if n < 3 else 1.0],
    ids=["plateau", "decay", "three slow calls"],
)
def test_warm_up_is_detected_in_every_process(shape):
    result = alone(shape=shape)
    assert result.metrics["latency"].max < 1.06 * CALL
    assert max(values(result, "warmup")) > 2 * CALL


def test_calls_that_never_settle_are_a_finding():
    assert "never_settled" in codes(alone(shape=lambda n: 1 + n / 20))


def test_drift_within_processes_and_over_the_run_are_findings():
    within = alone(shape=lambda n: 1 + n / 200, warmup=1)
    over = alone(Machine(noise=0.002, per_process=0.001, drift=0.1), warmup=1)
    assert [f.message.split(",")[0] for f in within.findings if f.code == "drift"] == ["Within each process"]
    assert ["over the run" in f.message for f in over.findings if f.code == "drift"] == [True]


def test_a_busy_machine_is_a_finding():
    assert "busy_machine" in codes(alone(Machine(neighbours=1000)))


def test_a_call_longer_than_the_budget_gives_one_sample_and_no_interval():
    result = alone(factor=1000, time=1)
    assert (result.metrics["latency"].count, result.metrics["latency"].low) == (1, None)
    assert "one_round" in codes(result)


def test_without_a_limit_slow_calls_get_an_interval():
    assert alone(factor=600).metrics["latency"].processes == 5


def test_sides_take_turns_in_a_seeded_random_order():
    def order(seed):
        record = experiment(Virtual(STEADY, seed), [1, 1])
        blocks = [(b.start, r.side) for r in record.results for b in r.samples if b.phase == "timed"]
        return [side for _, side in sorted(blocks)]

    pairs = list(zip(order(0)[::2], order(0)[1::2]))
    assert set(pairs) == {(0, 1), (1, 0)}
    assert order(0) == order(0) != order(1)


def test_the_first_call_after_a_switch_is_kept_but_not_counted():
    result = experiment(Virtual(STEADY, 0), [1, 1]).results[1]
    assert len(values(result, "switch")) == sum(block.phase == "timed" for block in result.samples)
    assert result.metrics["latency"].count == len(values(result, "timed"))


@pytest.mark.parametrize(("factor", "verdict"), [(0.5, "faster"), (1.0, "same"), (1.01, "same"), (1.3, "slower")])
def test_a_clear_case_stops_at_the_first_look(factor, verdict):
    comparison = experiment(Virtual(STEADY, 0), [1, factor], SamplingSettings(time=10)).comparisons[0]
    assert (comparison.verdict, comparison.rounds) == (verdict, 5)
    assert comparison.ratio == pytest.approx(factor, rel=0.005)


def test_a_gate_keeps_sampling_after_the_verdict_is_known():
    def run(**rules):
        return experiment(Virtual(Machine(per_process=0.004), 1), [1, 1.2], rules=Rules(**rules)).comparisons[0]

    gated = run(fail_if_slower=0.2)
    assert run().rounds == 5 < gated.rounds
    assert gated.gate.state == "undecided"
    assert gated.more_time > 0


def test_sides_with_fork_servers_of_their_own_get_new_ones_until_a_small_difference_shows():
    world = Virtual(Machine(noise=0.002, per_process=0.001, per_server=0.003), 0)
    comparison = experiment(world, [1, 1.01], SamplingSettings(time=5, warmup=1), Rules(margin=0.005)).comparisons[0]
    assert (comparison.verdict, world.renewals >= 3) == ("slower", True)


def test_a_large_difference_needs_no_second_pair_of_fork_servers():
    world = Virtual(Machine(per_server=0.003), 0)
    assert (experiment(world, [1, 1.5]).comparisons[0].verdict, world.renewals) == ("slower", 0)


def test_a_candidate_that_is_decided_stops_being_sampled():
    record = experiment(Virtual(Machine(), 0), [1, 2, 1.001], SamplingSettings(time=5, warmup=1))
    baseline, plain, close = (len({block.round for block in result.samples}) for result in record.results)
    assert plain == 5 < close == baseline
    assert [each.verdict for each in record.comparisons if each.metric == "latency"] == ["slower", "same"]


def test_sampling_stops_when_the_rest_of_the_default_time_would_not_help():
    def rounds(sampling_settings):
        found = (experiment(Virtual(Machine(per_process=0.15), seed), [1, 1], sampling_settings) for seed in range(12))
        return sum(record.comparisons[0].rounds for record in found)

    assert rounds(SamplingSettings(warmup=1)) < 0.9 * rounds(SamplingSettings(time=5, warmup=1))


def test_a_gate_on_a_percentile_sees_a_tail_that_the_median_and_the_mean_do_not():
    world = Virtual(STEADY, 0, tail=lambda n: 1.6 if n % 30 == 0 else 1.0)
    rules = Rules(fail_if_slower=0.05, fail_if_worse=(("p99_latency", 0.2),))
    record = experiment(world, [1, "tail"], SamplingSettings(time=10), rules)
    gates = {each.metric: each.gate.state for each in record.comparisons if each.gate}
    assert gates == {"latency": "passed", "mean_latency": "passed", "p99_latency": "tripped"}


def test_a_gate_that_passes_says_how_rare_a_stall_it_could_have_missed():
    rules = Rules(fail_if_slower=0.03)
    world = Virtual(STEADY, 0, rare=lambda n: 2000.0 if n % 1000 == 999 else 1.0)
    total = experiment(world, [1, "rare"], SamplingSettings(), rules).comparisons[1]
    assert (total.metric, total.gate.state) == ("mean_latency", "passed")
    assert 40 <= total.rarest_stall < 1000


def stalling_world(seed, every, stall):
    """Calls of 20 ms, so that a round of the usual length is over before the first stall."""
    return Virtual(STEADY, seed, lambda n: 4.0, stalls=lambda n: 1 + stall * (n % every == every - 1))


@pytest.mark.parametrize("rules", [Rules(fail_if_slower=0.03), Rules(fail_if_worse=(("mean_latency", 0.03),))])
def test_a_stall_that_comes_by_count_trips_the_gate_on_longer_calls_too(rules):
    for seed in range(5):
        total = experiment(stalling_world(seed, 50, 15), [1, "stalls"], SamplingSettings(), rules).comparisons[1]
        assert (total.metric, total.gate.state) == ("mean_latency", "tripped")
        assert total.ratio == pytest.approx(1.3, rel=0.03)


def test_no_gate_passes_on_fewer_calls_than_lay_between_the_stalls_of_the_warmup():
    sampling_settings, rules = SamplingSettings(iterations=5), Rules(fail_if_slower=0.1)
    records = [experiment(stalling_world(seed, 50, 15), [1, "stalls"], sampling_settings, rules) for seed in range(8)]
    assert {each.comparisons[1].gate.state for each in records} == {"undecided"}
    assert any("stalls_untimed" in codes(each.comparisons[0]) for each in records)


def test_a_stall_of_its_own_is_not_blamed_on_pausing():
    for seed in range(5):
        world = Virtual(STEADY, seed, lambda n: 20.0, stalls=lambda n: 1 + 3 * (n % 10 == 9))
        record = experiment(world, [1, "stalls"], SamplingSettings(), Rules(fail_if_slower=0.03))
        assert "pause_sensitive" not in codes(record.results[1])
        assert record.comparisons[1].gate.state == "tripped"


def test_sides_that_do_not_fit_together_alternate_and_say_so():
    record = experiment(Virtual(Machine(room=1), 0), [1, 1.5])
    assert (record.comparisons[0].method, record.comparisons[0].verdict) == ("alternating", "slower")
    assert "alternating" in codes(record.results[0])


class SlowToMove(Virtual):
    def open(self, case, fingerprint):
        self.now += 20
        opened = super().open(case, fingerprint)
        opened.ready.setup.phases.update(load=25.0, weight_transfer=20.0)
        return opened


@pytest.mark.parametrize(
    "sampling_settings", [SamplingSettings(time=10, warmup=1), SamplingSettings(iterations=1000, warmup=1)]
)
def test_a_large_model_is_moved_no_more_often_than_an_interval_needs(sampling_settings):
    world = SlowToMove(Machine(per_process=0.2), 0)
    experiment(world, [1, 1], sampling_settings)
    assert len(world.workers) == 2 * 5
