"""Bounds on what a candidate loses, from each input's paired difference; and when to look at them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from infermeter.core.stats.student import critical_t

#: Fewer inputs get no bounds.
LEAST_INPUTS = 10
#: The part of the error that all the early looks share.
_EARLY = 0.1
_MOST_ADVISED = 10_000_000


@dataclass(frozen=True)
class Drops:
    """Each input's loss, and its weight, such as its tokens. Their sums' ratio is the drop."""

    losses: Sequence[float]
    weights: Sequence[float]
    #: The least that one bad input may lose, as a share of its weight, however well these went.
    jump: float = 0.0
    #: Whether no input can gain.
    one_way: bool = False
    #: The share of the inputs that are no copies of others. Only those add to what is known.
    distinct: float = 1.0
    #: What an input loses when it fails wholly, where that is known. Such failures may be too rare to be among these.
    failure: float = 0.0

    @property
    def mean(self) -> float:
        return sum(self.losses) / sum(self.weights)

    def _bound(self, sign: int, alpha: float, times: float) -> float:
        """Student's bound, with two guards against rare, large losses that a sample may miss.

        One more input is counted, as bad as the worst may be. And the bound is moved out by the skew's term in the
        Cornish-Fisher expansion.
        """
        typical = sum(self.weights) / len(self.weights)
        is_sparse = 2 * sum(loss == 0 for loss in self.losses) > len(self.losses)
        worst = max(self.jump * typical * is_sparse, *map(abs, self.losses)) * (sign > 0 or not self.one_way)
        count, weight = len(self.losses) * times + 1, sum(self.weights) * times + typical
        mean = (sign * sum(self.losses) * times + worst) / weight
        rest, added = [sign * loss - mean * own for loss, own in zip(self.losses, self.weights)], worst - mean * typical
        squares, cubes = (times * sum(each**power for each in rest) + added**power for power in (2, 3))
        if not squares:
            return sign * mean
        t = critical_t(2 * alpha, int(count) - 1)
        reach = t * math.sqrt(squares * count / (count - 1)) + max(0.0, cubes / squares) * (2 * t * t + 1) / 6
        return sign * (mean + reach / weight)

    def bounds(self, alpha: float, times: float = 1.0) -> tuple[float, float] | None:
        """They miss the true drop with a chance of about `alpha`. `times` supposes that many samples like this one."""
        times *= self.distinct
        if (count := round(len(self.losses) * times, 6)) < LEAST_INPUTS:
            return None
        if any(self.losses):
            low, high = self._bound(-1, alpha / 2, times), self._bound(1, alpha / 2, times)
        else:  # the exact binomial bound, about 3/n, on the share of inputs that change at all
            high = self.jump * (1 - alpha ** (1 / count))
            low = -high
        high = max(high, self.mean + self.failure * (1 - alpha ** (1 / count)))
        return min(self.mean, max(low, 0.0) if self.one_way else low), max(self.mean, high)

    def more_inputs(self, limit: float, alpha: float) -> int | None:
        """How many more would settle it, if they go as these did. None where no practical number would."""
        times = 1.0
        while (times := times * 1.25) * len(self.losses) < _MOST_ADVISED:
            if verdict_of(self.bounds(alpha, times), limit) != "inconclusive":
                return math.ceil((times - 1) * len(self.losses) * self.distinct)
        return None


def chance_of_drop(lost: int, gained: int, inputs: int, limit: float) -> float:
    """Return the chance of losing this many more answers than were gained, if the true drop were just the limit.

    This is Tango's score test for paired proportions (Statistics in Medicine 17, 1998).
    """
    linear = (2 * inputs - lost + gained) * limit - lost - gained
    constant = -gained * limit * (1 - limit)
    gain_share = (math.sqrt(linear**2 - 8 * inputs * constant) - linear) / (4 * inputs)
    variance = inputs * (2 * gain_share + limit * (1 - limit))
    return NormalDist().cdf((inputs * limit - lost + gained) / math.sqrt(variance))


def verdict_of(bounds: tuple[float, float] | None, limit: float) -> Literal["kept", "lost", "inconclusive"]:
    if bounds and bounds[1] < limit:
        return "kept"
    return "lost" if bounds and bounds[0] > limit else "inconclusive"


def plan_looks(inputs: int, first: int, alpha: float) -> list[tuple[int, float]]:
    """After how many inputs to look, each with the error that it may spend. Together they spend `alpha`.

    An early look is worth its error only if it saves half of the work.
    """
    early = [first << power for power in range(inputs.bit_length()) if first << power <= inputs / 2]
    return [*((count, alpha * _EARLY / len(early)) for count in early), (inputs, alpha * (1 - _EARLY * bool(early)))]
