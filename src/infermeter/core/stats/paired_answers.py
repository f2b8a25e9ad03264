"""Confidence bounds on the accuracy that a candidate loses, where each input's answer is simply right or wrong."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist

from infermeter.core.stats.drops import MIN_INPUTS_FOR_BOUNDS, Bounds, unseen_share

#: This much of an answer is counted against the candidate. Without it, the test wrongly keeps up to 6.8% of the
#: candidates at the limit; with it, exact sums over 100 to 3,000 inputs stay under 5%.
_CONTINUITY_CORRECTION = 0.25
_BISECTION_STEPS = 40


def chance_of_drop(lost: float, gained: float, inputs: float, limit: float, correction: float = 0.0) -> float:
    """Return the chance of losing this many more answers than were gained, if the true drop were just the limit.

    This is Tango's score test for paired proportions (Statistics in Medicine 17, 1998).
    """
    linear = (2 * inputs - lost + gained) * limit - lost - gained
    constant = -gained * limit * (1 - limit)
    gain_share = (math.sqrt(max(0.0, linear**2 - 8 * inputs * constant)) - linear) / (4 * inputs)
    variance = max(inputs * (2 * gain_share + limit * (1 - limit)), 1e-300)
    return NormalDist().cdf((inputs * limit - lost + gained - correction) / math.sqrt(variance))


def _upper_bound(lost: float, gained: float, inputs: float, alpha: float) -> float:
    """Return the smallest drop that Tango's test rules out at this error rate."""
    low, high = (lost - gained) / inputs, 1.0
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        if chance_of_drop(lost, gained, inputs, middle, _CONTINUITY_CORRECTION) > 1 - alpha:
            high = middle
        else:
            low = middle
    return high


@dataclass(frozen=True)
class PairedAnswers:
    """How many answers only the baseline got right, and how many only the candidate."""

    lost: int
    gained: int
    count: int
    #: Whether no input can gain.
    one_way: bool = False
    #: The share of the inputs that are not copies of others. Only those add information.
    distinct: float = 1.0

    @property
    def mean(self) -> float:
        """Return the drop in the share of right answers."""
        return (self.lost - self.gained) / self.count

    def bounds(self, alpha: float, times: float = 1.0) -> Bounds:
        """Return the bounds on the drop, as `Drop.bounds` describes them."""
        lost, gained, count = (number * times * self.distinct for number in (self.lost, self.gained, self.count))
        if round(count, 6) < MIN_INPUTS_FOR_BOUNDS:
            return None
        high = _upper_bound(lost, gained, count, alpha) if lost or gained else unseen_share(count, alpha)
        low = -_upper_bound(gained, lost, count, alpha / 2)
        return max(low, 0.0) if self.one_way else low, high
