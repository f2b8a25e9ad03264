"""The gate of a test suite, on a virtual clock, where processes differ as much as they do for code in Python."""

from simulation import Machine, Virtual, experiment

from infermeter.core.spec.settings import Rules, SamplingSettings

UNEVEN_PROCESSES = Machine(per_process=0.02, per_server=0.05)
STALLING_MACHINE = Machine(per_process=0.02, per_server=0.05, heavy_tails=True)
GATE = Rules(fail_if_slower=0.05, margin=0.05)


def comparisons_of(factor, seed, alpha=0.05 / 20, machine=UNEVEN_PROCESSES, **factors):
    """Return the comparisons of one test among twenty."""
    world = Virtual(machine, seed, **factors)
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


def test_a_machines_own_stalls_rarely_earn_overtime():
    assert sum(gated(1.0, seed, machine=STALLING_MACHINE).rounds > 30 for seed in range(40)) <= 2


def test_a_tests_own_stalls_trip_the_gate_on_a_machine_that_stalls_too():
    def one_stall_in_ten(call):
        return 4.0 if call % 10 == 9 else 1.0

    runs = [comparisons_of("stalls", seed, machine=STALLING_MACHINE, stalls=one_stall_in_ten) for seed in range(20)]
    assert sum(any(each.gate and each.gate.state == "tripped" for each in run) for run in runs) >= 16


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
