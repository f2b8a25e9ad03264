"""Confidence bounds on the quality that a candidate loses, from each input's paired difference; and when to look."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from infermeter.core.stats.student import critical_t

_MIN_INPUTS_FOR_BOUNDS = 10
#: The part of the error rate that all the early looks share.
_EARLY_ALPHA_SHARE = 0.1
_MAX_ADVISED_INPUTS = 10_000_000
#: The factor between the numbers of inputs that are tried for advice.
_ADVICE_GROWTH = 1.25


@dataclass(frozen=True)
class Drops:
    """What a candidate loses on each input, with that input's weight, such as its number of tokens."""

    losses: Sequence[float]
    weights: Sequence[float]
    #: The least that one bad input may lose, as a share of its weight, however well these inputs went.
    jump: float = 0.0
    #: Whether no input can gain.
    one_way: bool = False
    #: The share of the inputs that are not copies of others. Only those add information.
    distinct: float = 1.0
    #: What an input loses when it fails wholly, where that is known. Such failures may be too rare to be among these.
    failure: float = 0.0

    @property
    def mean(self) -> float:
        """Return the drop in quality: the total loss over the total weight."""
        return sum(self.losses) / sum(self.weights)

    def _worst_unseen_loss(self, sign: int, mean_weight: float) -> float:
        """Return the largest loss (`sign` 1) or gain (`sign` -1) to allow for in an input that was not sampled."""
        if sign < 0 and self.one_way:
            return 0.0
        largest = max(map(abs, self.losses))
        is_mostly_unchanged = 2 * sum(loss == 0 for loss in self.losses) > len(self.losses)
        if is_mostly_unchanged:
            return max(self.jump * mean_weight, largest)
        return largest

    def _one_sided_bound(self, sign: int, alpha: float, times: float) -> float:
        """Return the upper (`sign` 1) or lower (`sign` -1) bound on the drop, as if from `times` samples like this.

        It is Student's bound, with two guards against rare, large losses that a sample may miss. One more input is
        counted, as bad as the worst may be. And the bound is moved out by the skew's term in the Cornish-Fisher
        expansion.
        """
        mean_weight = sum(self.weights) / len(self.weights)
        worst = self._worst_unseen_loss(sign, mean_weight)
        count = len(self.losses) * times + 1
        total_weight = sum(self.weights) * times + mean_weight
        mean = (sign * sum(self.losses) * times + worst) / total_weight

        residuals = [sign * loss - mean * weight for loss, weight in zip(self.losses, self.weights)]
        worst_residual = worst - mean * mean_weight
        squares = times * sum(residual**2 for residual in residuals) + worst_residual**2
        cubes = times * sum(residual**3 for residual in residuals) + worst_residual**3
        if not squares:
            return sign * mean
        t = critical_t(2 * alpha, int(count) - 1)
        skew_term = max(0.0, cubes / squares) * (2 * t * t + 1) / 6
        margin = t * math.sqrt(squares * count / (count - 1)) + skew_term
        return sign * (mean + margin / total_weight)

    def bounds(self, alpha: float, times: float = 1.0) -> tuple[float, float] | None:
        """Return bounds that miss the true drop with a chance of about `alpha`, or None for too few inputs.

        `times` supposes that there are that many samples like this one.
        """
        times *= self.distinct
        count = round(len(self.losses) * times, 6)
        if count < _MIN_INPUTS_FOR_BOUNDS:
            return None
        # The exact binomial bound, about 3/n, on the share of a kind of input that was never seen.
        unseen_share = 1 - alpha ** (1 / count)
        if any(self.losses):
            low = self._one_sided_bound(-1, alpha / 2, times)
            high = self._one_sided_bound(1, alpha / 2, times)
        else:
            high = self.jump * unseen_share
            low = -high
        high = max(high, self.mean + self.failure * unseen_share)
        if self.one_way:
            low = max(low, 0.0)
        return min(self.mean, low), max(self.mean, high)

    def more_inputs(self, limit: float, alpha: float) -> int | None:
        """Return how many more inputs like these would decide the verdict, or None if no practical number would."""
        times = _ADVICE_GROWTH
        while times * len(self.losses) < _MAX_ADVISED_INPUTS:
            if verdict_of(self.bounds(alpha, times), limit) != "inconclusive":
                return math.ceil((times - 1) * len(self.losses) * self.distinct)
            times *= _ADVICE_GROWTH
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
    """Return `kept` if the bounds on a drop in quality lie under the limit, and `lost` if they lie over it."""
    if not bounds:
        return "inconclusive"
    low, high = bounds
    if high < limit:
        return "kept"
    if low > limit:
        return "lost"
    return "inconclusive"


def plan_looks(inputs: int, first: int, alpha: float) -> list[tuple[int, float]]:
    """Return after how many inputs to test the quality, each with the error rate that this look may spend.

    The looks double from `first`, and together spend `alpha`. An early look is worth its error only if it saves half
    of the work.
    """
    doublings = [first * 2**power for power in range(inputs.bit_length())]
    early_counts = [count for count in doublings if count <= inputs / 2]
    if not early_counts:
        return [(inputs, alpha)]
    early_looks = [(count, alpha * _EARLY_ALPHA_SHARE / len(early_counts)) for count in early_counts]
    return [*early_looks, (inputs, alpha * (1 - _EARLY_ALPHA_SHARE))]
