"""The promised error rates, through the real loop on simulated machines. Every experiment is seeded."""

import pytest
from command import slow_but
from scipy.stats import binomtest
from simulation import CALL, Machine, Virtual, experiment

from infermeter.core.planning.plan import make_plan
from infermeter.core.spec.settings import Rules, SamplingSettings

MACHINES = {
    "quiet": Machine(),
    "drift": Machine(drift=0.1),
    "bursts": Machine(burst=1.0),
    "heavy tails": Machine(noise=0.05, heavy_tails=True),
    "per-process offsets": Machine(per_process=0.06),
    "two servers": Machine(noise=0.01, per_process=0.003, per_server=0.005),
    "unlucky processes": Machine(unlucky=0.1),
    "one side in memory": Machine(room=1, drift=0.02),
    "all at once": Machine(noise=0.05, per_process=0.03, drift=0.05, burst=1.0, heavy_tails=True, unlucky=0.05),
}


def comparisons(machine, factor, trials, **settings):
    return [experiment(Virtual(machine, seed), [1, factor], **settings).comparisons[0] for seed in range(trials)]


def share(found, condition):
    return sum(map(condition, found)) / len(found)


@pytest.mark.parametrize("trials", slow_but([100, 600], 100))
def test_identical_sides_are_rarely_called_different(trials):
    # Without a margin, `same` cannot hide an interval that misses.
    found = {name: comparisons(machine, 1, trials, rules=Rules(margin=0)) for name, machine in MACHINES.items()}
    wrong = {name: sum(c.verdict in ("faster", "slower") for c in each) for name, each in found.items()}
    assert sum(wrong.values()) / (trials * len(wrong)) <= 0.05
    # These trials tell one machine's rate only to within a few points, so each is judged by its interval.
    assert {name for name, count in wrong.items() if binomtest(count, trials).proportion_ci().low > 0.05} == set()


@pytest.mark.parametrize("machine", ["quiet", "all at once"])
def test_intervals_cover_a_real_difference_although_sampling_stops_early(machine):
    assert share(comparisons(MACHINES[machine], 1.03, 400), lambda c: c.low <= 1.03 <= c.high) >= 0.93


def test_same_is_rarely_claimed_at_the_edge_of_the_margin():
    found = comparisons(Machine(per_process=0.005), 1.021, 400)
    assert share(found, lambda c: c.verdict == "same") <= 0.05


def test_the_gate_rarely_trips_at_its_threshold_and_trips_beyond_it():
    rules = Rules(fail_if_slower=0.03)
    assert share(comparisons(Machine(), 1.03, 400, rules=rules), lambda c: c.gate.state == "tripped") <= 0.05
    assert share(comparisons(Machine(), 1.08, 100, rules=rules), lambda c: c.gate.state == "tripped") >= 0.95


@pytest.mark.parametrize(("factor", "margin", "seconds", "wanted"), [(1.03, 0.02, 2.5, 0.9), (1.01, 0.005, 10, 0.8)])
def test_a_planted_difference_is_found(factor, margin, seconds, wanted):
    # 1.6% between the two processes of a pair.
    settings = {"sampling_settings": SamplingSettings(time=seconds, warmup=1), "rules": Rules(margin=margin)}
    found = comparisons(Machine(per_process=0.016 / 2**0.5), factor, 100, **settings)
    assert share(found, lambda c: c.verdict == "slower") >= wanted


@pytest.mark.slow
def test_many_cases_and_candidates_share_one_error_rate():
    plan = make_plan("virtual", {"batch": "1,2,3,4,5"}, ["seed=1", "seed=2"])
    settings = {"sampling_settings": SamplingSettings(time=0.6, warmup=1), "rules": Rules(margin=0)}

    def family_errs(family, alpha):
        records = [experiment(Virtual(Machine(), 5 * family + i), [1, 1, 1], alpha=alpha, **settings) for i in range(5)]
        return any(c.verdict in ("faster", "slower") for record in records for c in record.comparisons)

    assert share(range(300), lambda family: family_errs(family, plan.share(plan.rules))) <= 0.05
    assert share(range(60), lambda family: family_errs(family, 0.05)) > 0.15  # what the sharing prevents


@pytest.mark.parametrize("machine", [Machine(), Machine(per_process=0.03), Machine(noise=0.1, per_process=0.01)])
def test_one_sides_interval_covers_its_median_although_it_stops_when_narrow(machine):
    sampling_settings = SamplingSettings(time=4, warmup=1)
    found = [
        experiment(Virtual(machine, seed), [1], sampling_settings).results[0].metrics["latency"] for seed in range(400)
    ]
    assert share(found, lambda latency: latency.low <= CALL <= latency.high) >= 0.93


def gate_of(record):
    states = {each.gate.state for each in record.comparisons if each.gate}
    return next(state for state in ("tripped", "undecided", "passed") if state in states)


@pytest.mark.parametrize("every", [2, 10, 50])
def test_stalls_that_add_a_third_trip_the_gate_and_their_interval_holds_the_truth(every):
    def run(seed):
        world = Virtual(Machine(), seed, stalls=lambda n: 1 + 0.3 * every * (n % every == every - 1))
        return experiment(world, [1, "stalls"], SamplingSettings(), Rules(fail_if_slower=0.03))

    found = list(map(run, range(60)))
    assert share(found, lambda record: gate_of(record) == "tripped") >= 0.95
    assert share(found, lambda record: record.comparisons[1].low <= 1.3 <= record.comparisons[1].high) >= 0.93


def test_identical_sides_pass_the_gate_and_are_rarely_called_uneven():
    found = [
        experiment(Virtual(Machine(), seed), [1, 1], SamplingSettings(), Rules(fail_if_slower=0.03))
        for seed in range(40)
    ]
    assert share(found, lambda record: gate_of(record) == "passed") >= 0.8
    noisy = [experiment(Virtual(MACHINES["all at once"], seed), [1, 1]) for seed in range(150)]
    assert share(noisy, lambda record: any(f.code == "uneven_calls" for f in record.comparisons[0].findings)) <= 0.05
    assert share(noisy, lambda record: record.comparisons[1].verdict in ("faster", "slower")) <= 0.05


def test_fork_servers_that_differ_more_than_is_allowed_for_are_replicated():
    found = comparisons(Machine(noise=0.01, per_process=0.003, per_server=0.012), 1, 200, rules=Rules(margin=0))
    assert share(found, lambda c: c.low <= 1 <= c.high) >= 0.93


@pytest.mark.parametrize("effort", [{"time": 0.5}, {"time": 2.0}, {"iterations": 20}])
def test_a_brief_run_of_python_code_does_not_take_its_fork_servers_for_a_difference(effort):
    """Pairs of real fork servers differ by 4.5% on a loop of arithmetic."""
    machine = Machine(noise=0.01, per_process=0.003, per_server=0.045, runtime="python")
    found = comparisons(machine, 1, 200, sampling_settings=SamplingSettings(warmup=1, **effort))
    assert share(found, lambda c: c.verdict in ("faster", "slower")) <= 0.05


@pytest.mark.parametrize(("factor", "rules"), [(1, Rules()), (1.02, Rules()), (1, Rules(fail_if_slower=0.02))])
def test_the_time_that_is_advised_settles_it_four_times_in_five(factor, rules):
    def run(seed, time):
        record = experiment(
            Virtual(Machine(per_process=0.02), seed), [1, factor], SamplingSettings(time=time, warmup=1), rules
        )
        return [each for each in record.comparisons if each.metric == "latency" or each.gate]

    advice = (max(each.time_to_settle or 0 for each in run(seed, 0.8)) for seed in range(40))
    again = [run(100 + seed, time) for seed, time in enumerate(advice) if time]
    assert len(again) > 20
    assert share(again, lambda found: not any(each.more_time for each in found)) >= 0.8
