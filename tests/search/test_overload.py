"""Gates on a machine so busy that the time budget is spent after a round or two, on a virtual clock."""

import pytest
from simulation import Machine, Virtual, experiment

from infermeter.core.spec.settings import Rules, SamplingSettings

GATE = Rules(fail_if_slower=0.05)
NOISY = Machine(noise=0.1, per_process=0.4)


class Overloaded(Virtual):
    """Calls take twenty times as long from the first pause on, so the warm-up is no guide to the timed calls."""

    load = 1.0

    def slowness(self):
        if any(worker.paused and worker.calls for worker in self.workers[1:]):
            self.load = 20.0
        return super().slowness() * self.load


class SlowedByPauses(Virtual):
    """A process that was ever paused runs ten times slower. Once the sides alternate, the whole machine does."""

    def __init__(self, machine, seed):
        super().__init__(machine, seed)
        self.paused_workers = set()
        self.alternates = False

    def keep(self, cases):
        self.alternates = True

    def slowness(self):
        self.paused_workers.update(worker for worker in self.workers if worker.paused)
        (running,) = (worker for worker in self.workers if not worker.paused and not worker.closed)
        if self.alternates or running in self.paused_workers:
            return super().slowness() * 10
        return super().slowness()


def latency_comparisons(world, factor, sampling_settings, rules, alpha=0.05, trials=40):
    records = (experiment(world(NOISY, seed), [1, factor], sampling_settings, rules, alpha) for seed in range(trials))
    return [record.comparisons[0] for record in records]


@pytest.mark.parametrize("rules", [GATE, Rules()])
def test_sides_that_are_measured_again_without_pauses_get_enough_rounds(rules):
    comparisons = latency_comparisons(SlowedByPauses, 38, SamplingSettings(), rules)
    restarted = [comparison for comparison in comparisons if comparison.method == "alternating"]
    assert len(restarted) >= 10
    assert min(comparison.rounds for comparison in restarted) >= 5
    assert {comparison.verdict for comparison in restarted} == {"slower"}


@pytest.mark.parametrize("sampling_settings", [SamplingSettings(), SamplingSettings(time=1.5)])
@pytest.mark.parametrize("alpha", [0.05, 0.0002])
def test_a_large_slowdown_trips_the_gate_however_soon_the_time_is_spent(sampling_settings, alpha):
    comparisons = latency_comparisons(Overloaded, 38, sampling_settings, GATE, alpha)
    assert {comparison.gate.state for comparison in comparisons} == {"tripped"}


def test_the_added_rounds_keep_the_error_rate():
    def very_noisy(machine, seed):
        return Overloaded(Machine(per_process=1.5), seed)

    comparisons = latency_comparisons(very_noisy, 1.05, SamplingSettings(time=0.3, warmup=1), GATE, trials=600)
    assert sum(comparison.rounds == 15 for comparison in comparisons) > 60
    assert sum(comparison.gate.state == "tripped" for comparison in comparisons) <= 0.05 * 600


def test_without_a_gate_the_time_limit_holds():
    comparisons = latency_comparisons(Overloaded, 38, SamplingSettings(time=1.5, warmup=1), Rules())
    assert max(comparison.rounds for comparison in comparisons) < 5
