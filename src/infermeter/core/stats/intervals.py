"""Intervals for positive quantities and their ratios. All work on logarithms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

from infermeter.core.stats.describe import deviation, trimmed
from infermeter.core.stats.student import critical_t

# Two wild rounds at a small alpha can ask for a bound that no float holds.
_WIDEST = 100.0


@dataclass(frozen=True)
class Estimate:
    """A value with its interval. With one observation there is none."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def half_width(self) -> float:
        """As a share of the value."""
        if self.low is None or self.high is None:
            return math.inf
        return (self.high - self.low) / 2 / self.value

    @property
    def inverse(self) -> Estimate:
        return Estimate(1 / self.value, self.high and 1 / self.high, self.low and 1 / self.low)

    def widened(self, share: float) -> Estimate:
        """With room for an error that the observations cannot show."""
        if self.low is None or self.high is None:
            return self
        return Estimate(self.value, self.low / (1 + share), self.high * (1 + share))


def _around(centre: float, reach: float) -> Estimate:
    reach = min(reach, _WIDEST)
    return Estimate(math.exp(centre), math.exp(centre - reach), math.exp(centre + reach))


def from_logs(logs: Sequence[float], alpha: float, shared: float = 0.0) -> Estimate:
    """The geometric mean of independent observations, with Student's interval.

    `shared` is the deviation of an error that all the observations have in common.
    """
    if len(logs) < 2:
        return Estimate(math.exp(logs[0]))
    reach = critical_t(alpha, len(logs) - 1) * deviation(logs) / math.sqrt(len(logs))
    return _around(fmean(logs), math.hypot(reach, _shared_reach(shared, alpha)))


def from_rounds(logs: Sequence[float], alpha: float, shared: float = 0.0) -> Estimate:
    """The same from a trimmed mean, which the few rounds that a burst hits do not widen."""
    if len(logs) < 2:
        return Estimate(math.exp(logs[0]))
    centre, error, degrees = trimmed(logs)
    return _around(centre, math.hypot(critical_t(alpha, degrees) * error, _shared_reach(shared, alpha)))


def _shared_reach(shared: float, alpha: float) -> float:
    """How far an interval reaches on account of a common error, however many rounds there are."""
    return -NormalDist().inv_cdf(alpha / 2) * shared


def across_processes(value: float, per_process: Sequence[float], alpha: float) -> Estimate:
    """The interval of a pooled median: Student's over the processes' medians, stretched to hold it."""
    spread = from_logs([math.log(each) for each in per_process], alpha)
    if spread.low is None or spread.high is None:
        return Estimate(value)
    return Estimate(value, min(spread.low, value), max(spread.high, value))


@dataclass(frozen=True)
class Spread:
    """The mean of some logarithms, where it is known; its variance; and the degrees of freedom."""

    centre: float | None
    variance: float
    degrees: int


def spread_of(values: Sequence[float]) -> Spread | None:
    logs = [math.log(each) for each in values if each > 0]
    return Spread(fmean(logs), deviation(logs) ** 2 / len(logs), len(logs) - 1) if logs[1:] else None


def unpaired(ratio: float, baseline: Spread | None, candidate: Spread | None, alpha: float) -> Estimate:
    """Welch's interval for two independent sides, stretched to hold `ratio`."""
    if not baseline or not candidate:
        return Estimate(ratio)
    variance = baseline.variance + candidate.variance
    weight = sum(side.variance**2 / side.degrees for side in (baseline, candidate))
    degrees = max(1, int(variance**2 / weight)) if weight else 1
    unknown = baseline.centre is None or candidate.centre is None
    centre = math.log(ratio) if unknown else (candidate.centre or 0.0) - (baseline.centre or 0.0)
    spread = _around(centre, critical_t(alpha, degrees) * math.sqrt(variance))
    assert spread.low is not None and spread.high is not None
    return Estimate(ratio, min(spread.low, ratio), max(spread.high, ratio))


def geometric_mean(estimates: Sequence[Estimate]) -> Estimate:
    """Where the intervals hold all at once, the mean of their bounds holds too."""

    def mean(values: Sequence[float | None]) -> float | None:
        known = [math.log(value) for value in values if value]
        return math.exp(fmean(known)) if len(known) == len(values) else None

    value = math.exp(fmean(math.log(each.value) for each in estimates))
    return Estimate(value, mean([each.low for each in estimates]), mean([each.high for each in estimates]))


def trend(logs: Sequence[float], alpha: float) -> Estimate:
    """The last observation over the first, along the least-squares line. It takes three or more."""
    count = len(logs)
    middle, mean = (count - 1) / 2, fmean(logs)
    squares = sum((i - middle) ** 2 for i in range(count))
    slope = sum((i - middle) * (y - mean) for i, y in enumerate(logs)) / squares
    residue = sum((y - mean - slope * (i - middle)) ** 2 for i, y in enumerate(logs))
    error = math.sqrt(residue / (count - 2) / squares)
    return _around(slope * (count - 1), critical_t(alpha, count - 2) * error * (count - 1))
