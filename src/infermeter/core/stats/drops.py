"""Confidence bounds on the quality that a candidate loses, from each input's paired difference; and when to look."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Optional, Protocol

from infermeter.core.stats.student import critical_t

MIN_INPUTS_FOR_BOUNDS = 10
#: The part of the error rate that all the early looks share.
_EARLY_ALPHA_SHARE = 0.1
_MAX_ADVISED_INPUTS = 10_000_000
#: The factor between the numbers of inputs that are tried for advice.
_ADVICE_GROWTH = 1.25

#: The lower and the upper bound on a drop, or None where there are too few inputs.
Bounds = Optional[tuple[float, float]]


class Drop(Protocol):
    """An estimate of the quality that a candidate loses."""

    @property
    def mean(self) -> float:
        """The drop on the inputs that were judged."""

    @property
    def count(self) -> int:
        """How many inputs it rests on."""

    @property
    def distinct(self) -> float:
        """The share of those that are not copies of others."""

    def bounds(self, alpha: float, times: float = 1.0) -> Bounds:
        """Return bounds on the true drop. `times` supposes that there are that many samples like this one.

        Whether a drop is under its limit is a one-sided question, so the upper bound is too low with a chance of
        `alpha`. The lower bound is too high with half of that chance.
        """


def unseen_share(count: float, alpha: float) -> float:
    """Return the exact binomial bound, about 3/n, on the share of a kind of input that was never seen."""
    return float(1 - alpha ** (1 / count))


def skewed_margin(variance: float, third_moment: float, count: float, alpha: float) -> float:
    """Return Student's one-sided margin for an estimate, widened by the skew's term in the Cornish-Fisher expansion."""
    if not variance:
        return 0.0
    t = critical_t(2 * alpha, int(count) - 1)
    skew_term = max(0.0, third_moment / variance) * (2 * t * t + 1) / 6
    return t * math.sqrt(variance * count / (count - 1)) + skew_term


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

    @property
    def count(self) -> int:
        """Return the number of inputs."""
        return len(self.losses)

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
        return sign * (mean + skewed_margin(squares, cubes, count, alpha) / total_weight)

    def bounds(self, alpha: float, times: float = 1.0) -> Bounds:
        """Return the bounds on the drop, as `Drop.bounds` describes them."""
        times *= self.distinct
        count = round(len(self.losses) * times, 6)
        if count < MIN_INPUTS_FOR_BOUNDS:
            return None
        unseen = unseen_share(count, alpha)
        if any(self.losses):
            low = self._one_sided_bound(-1, alpha / 2, times)
            high = self._one_sided_bound(1, alpha, times)
        else:
            high = self.jump * unseen
            low = -high
        high = max(high, self.mean + self.failure * unseen)
        if self.one_way:
            low = max(low, 0.0)
        return min(self.mean, low), max(self.mean, high)


def more_inputs(drop: Drop, limit: float, alpha: float) -> int | None:
    """Return how many more inputs like these would decide the verdict, or None if no practical number would."""
    times = _ADVICE_GROWTH
    while 0 < times * drop.count < _MAX_ADVISED_INPUTS:
        if verdict_of(drop.bounds(alpha, times), limit) != "inconclusive":
            return math.ceil((times - 1) * drop.count * drop.distinct)
        times *= _ADVICE_GROWTH
    return None


def verdict_of(bounds: Bounds, limit: float) -> Literal["kept", "lost", "inconclusive"]:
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
