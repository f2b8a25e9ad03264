"""The gate of a test suite, on a virtual clock, where processes differ as much as they do for code in Python."""

from simulation import Machine, Virtual, experiment

from infermeter.core.spec.settings import Rules, SamplingSettings

UNEVEN_PROCESSES = Machine(per_process=0.02, per_server=0.05)
GATE = Rules(fail_if_slower=0.05, margin=0.05)


def comparisons_of(factor, seed, alpha=0.05 / 20):
    """Return the comparisons of one test among twenty."""
    world = Virtual(UNEVEN_PROCESSES, seed)
    return experiment(world, [1.0, factor], SamplingSettings(), GATE, alpha, "pytest").comparisons


def gated(factor, seed, **options):
    """Return the comparison of the typical call."""
    return comparisons_of(factor, seed, **options)[0]


def test_a_test_that_looks_slower_gets_the_rounds_to_trip_its_gate():
    # It fails the suite by the gate on its typical call, or by that on its total time.
    states = [{each.gate.state for each in comparisons_of(1.1, seed) if each.gate} for seed in range(20)]
    assert sum("tripped" in of_one_run for of_one_run in states) >= 18


def test_an_unchanged_test_gets_no_overtime():
    assert max(gated(1.0, seed).rounds for seed in range(20)) <= 25


def test_a_test_is_left_early_only_if_it_looks_harmless_and_cannot_be_decided():
    unchanged = [gated(1.0, seed) for seed in range(20)]
    assert sum(comparison.rounds < 20 for comparison in unchanged) >= 10
    assert all(comparison.ratio < 1.025 for comparison in unchanged if comparison.rounds < 20)


def test_overtime_ends_once_the_gate_has_tripped():
    assert max(gated(1.14, seed).rounds for seed in range(10)) <= 60


def test_overtime_keeps_the_error_rate_for_a_test_right_at_its_limit():
    comparisons = [gated(1.05, seed, alpha=0.3) for seed in range(100)]
    assert any(comparison.rounds > 50 for comparison in comparisons)
    # The typical call has two thirds of the error rate: 20 in 100 intervals may miss.
    assert sum(not comparison.low <= 1.05 <= comparison.high for comparison in comparisons) <= 20
