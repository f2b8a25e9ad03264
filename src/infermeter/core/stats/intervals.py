"""Confidence intervals for positive quantities and their ratios. All work on logarithms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

from infermeter.core.stats.describe import deviation, trimmed_mean
from infermeter.core.stats.student import critical_t

#: Two wild rounds at a small alpha can ask for a bound that no float holds.
_MAX_LOG_HALF_WIDTH = 100.0


@dataclass(frozen=True)
class Estimate:
    """A value with its confidence interval. With only one observation, the bounds are None."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def half_width(self) -> float:
        """Return half of the interval's width as a share of the value, or infinity if there is no interval."""
        if self.low is None or self.high is None:
            return math.inf
        return (self.high - self.low) / 2 / self.value

    @property
    def inverse(self) -> Estimate:
        """Return the estimate of one over the value."""
        low = 1 / self.high if self.high else self.high
        high = 1 / self.low if self.low else self.low
        return Estimate(1 / self.value, low, high)

    def widened(self, share: float) -> Estimate:
        """Return the estimate with both bounds moved out by a share, for an error that observations cannot show."""
        if self.low is None or self.high is None:
            return self
        return Estimate(self.value, self.low / (1 + share), self.high * (1 + share))


def _exponentiate(centre: float, half_width: float) -> Estimate:
    """Return the estimate whose logarithm is `centre`, plus or minus `half_width`."""
    half_width = min(half_width, _MAX_LOG_HALF_WIDTH)
    return Estimate(math.exp(centre), math.exp(centre - half_width), math.exp(centre + half_width))


def _stretch_to_hold(value: float, interval: Estimate) -> Estimate:
    """Return `value` with the bounds of another estimate, moved out where they would not contain it."""
    if interval.low is None or interval.high is None:
        return Estimate(value)
    return Estimate(value, min(interval.low, value), max(interval.high, value))


def from_logs(logs: Sequence[float], alpha: float, shared: float = 0.0) -> Estimate:
    """Return the geometric mean of independent observations, given as logarithms, with Student's interval.

    `shared` is the standard deviation of an error that all the observations have in common.
    """
    if len(logs) < 2:
        return Estimate(math.exp(logs[0]))
    half_width = critical_t(alpha, len(logs) - 1) * deviation(logs) / math.sqrt(len(logs))
    return _exponentiate(fmean(logs), math.hypot(half_width, _shared_half_width(shared, alpha)))


def from_rounds(logs: Sequence[float], alpha: float, shared: float = 0.0) -> Estimate:
    """Return the trimmed geometric mean of rounds, given as logarithms, with its confidence interval.

    Trimming keeps the few rounds that a burst of noise hits from widening the interval. `shared` is the standard
    deviation of an error that all the rounds have in common.
    """
    if len(logs) < 2:
        return Estimate(math.exp(logs[0]))
    centre, error, degrees = trimmed_mean(logs)
    half_width = critical_t(alpha, degrees) * error
    return _exponentiate(centre, math.hypot(half_width, _shared_half_width(shared, alpha)))


def _shared_half_width(shared: float, alpha: float) -> float:
    """Return the half-width that an error common to all rounds gives an interval, however many rounds there are."""
    return -NormalDist().inv_cdf(alpha / 2) * shared


def across_processes(value: float, per_process: Sequence[float], alpha: float) -> Estimate:
    """Return a pooled median with Student's interval over the processes' medians, stretched to contain it."""
    interval = from_logs([math.log(median) for median in per_process], alpha)
    return _stretch_to_hold(value, interval)


@dataclass(frozen=True)
class Spread:
    """A summary of one side's logarithms, for an unpaired comparison."""

    #: Their mean, where it is known.
    centre: float | None
    #: The variance of that mean, and its degrees of freedom.
    variance: float
    degrees: int


def spread_of(values: Sequence[float]) -> Spread | None:
    """Summarise the logarithms of the positive values. Return None if there are fewer than two."""
    logs = [math.log(value) for value in values if value > 0]
    if len(logs) < 2:
        return None
    return Spread(centre=fmean(logs), variance=deviation(logs) ** 2 / len(logs), degrees=len(logs) - 1)


def unpaired(ratio: float, baseline: Spread | None, candidate: Spread | None, alpha: float) -> Estimate:
    """Return a ratio with Welch's interval for two independent sides, stretched to contain it."""
    if not baseline or not candidate:
        return Estimate(ratio)
    variance = baseline.variance + candidate.variance
    # The Welch-Satterthwaite degrees of freedom.
    denominator = sum(side.variance**2 / side.degrees for side in (baseline, candidate))
    degrees = max(1, int(variance**2 / denominator)) if denominator else 1
    if baseline.centre is None or candidate.centre is None:
        centre = math.log(ratio)
    else:
        centre = candidate.centre - baseline.centre
    interval = _exponentiate(centre, critical_t(alpha, degrees) * math.sqrt(variance))
    return _stretch_to_hold(ratio, interval)


def geometric_mean(estimates: Sequence[Estimate]) -> Estimate:
    """Return the geometric mean of some estimates, and of their bounds.

    Where the intervals hold all at once, the mean of their bounds holds too.
    """
    value = math.exp(fmean(math.log(estimate.value) for estimate in estimates))
    low = _mean_of_bounds([estimate.low for estimate in estimates])
    high = _mean_of_bounds([estimate.high for estimate in estimates])
    return Estimate(value, low, high)


def _mean_of_bounds(bounds: Sequence[float | None]) -> float | None:
    """Return the geometric mean of some bounds, or None if any is missing or zero."""
    logs = [math.log(bound) for bound in bounds if bound]
    if len(logs) < len(bounds):
        return None
    return math.exp(fmean(logs))


def trend(logs: Sequence[float], alpha: float) -> Estimate:
    """Return the ratio of the last observation to the first, along the least-squares line through their logarithms.

    It needs three or more observations.
    """
    count = len(logs)
    middle = (count - 1) / 2
    mean = fmean(logs)
    squares = sum((index - middle) ** 2 for index in range(count))
    slope = sum((index - middle) * (log - mean) for index, log in enumerate(logs)) / squares
    residual_squares = sum((log - mean - slope * (index - middle)) ** 2 for index, log in enumerate(logs))
    slope_error = math.sqrt(residual_squares / (count - 2) / squares)
    return _exponentiate(slope * (count - 1), critical_t(alpha, count - 2) * slope_error * (count - 1))
