"""The load at which trials have no headroom left."""

import math
import random

import pytest

from infermeter.core.stats.crossing import Crossing, Trial, crossing

LOG_LOADS = [-0.2, 0.25] * 5
FAR_CEILING = Crossing(dict.fromkeys(range(10), 5.0))


def trials(chance, claimed_decline, true_decline, noise):
    """Return trials of a machine that crosses at a load of 1. Each extrapolates with the claimed decline."""

    def trial(log_load):
        measured = chance.gauss(-true_decline * log_load, noise)
        return Trial(log_load, lambda other: measured - claimed_decline * (other - log_load))

    return dict(enumerate(map(trial, LOG_LOADS)))


@pytest.mark.parametrize(("claimed", "true"), [(0.4, 0.4), (0.0, 1.0), (0.3, 1.0)])
def test_the_interval_holds_also_where_load_slows_requests_more_than_the_trials_claim(claimed, true):
    chance = random.Random(0)
    estimates = [crossing(trials(chance, claimed, true, 0.1), FAR_CEILING, 0.05).estimate(0.05) for _ in range(200)]
    assert sum(estimate.low <= 1 <= estimate.high for estimate in estimates if estimate.low) >= 180
    assert max(abs(math.log(estimate.value)) for estimate in estimates) < 0.3


def test_headroom_that_load_does_not_change_gives_no_interval():
    flat = {round: Trial(log_load, lambda _: 0.01) for round, log_load in enumerate(LOG_LOADS)}
    assert crossing(flat, FAR_CEILING, 0.05).estimate(0.05).low is None


def test_a_noisy_ceiling_counts_by_its_mean_and_not_round_by_round():
    exact = trials(random.Random(0), 1.0, 1.0, noise=0.0)
    ceiling = Crossing({round: 0.02 + 0.1 * (-1) ** round for round in exact})
    assert crossing(exact, ceiling, 0.05).value == pytest.approx(1, rel=0.002)
    lower_ceiling = Crossing({round: log - 0.1 for round, log in ceiling.logs.items()})
    assert crossing(exact, lower_ceiling, 0.05).value == pytest.approx(math.exp(-0.08))
