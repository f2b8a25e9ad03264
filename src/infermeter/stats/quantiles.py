"""Intervals for percentiles, which assume nothing about the shape of the distribution."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from statistics import NormalDist, fmean

from infermeter.stats.describe import deviation, percentile
from infermeter.stats.intervals import Estimate
from infermeter.stats.student import critical_t


def _between(ordered: Sequence[float], percent: float, reach: float) -> Estimate:
    """From the samples that lie `reach`, a share of them all, below and above the percentile."""
    low, high = math.floor((percent / 100 - reach) * len(ordered)), math.ceil((percent / 100 + reach) * len(ordered))
    if low < 1 or high >= len(ordered):
        return Estimate(percentile(ordered, percent))
    return Estimate(percentile(ordered, percent), ordered[low - 1], ordered[high])


def _binomial_reach(percent: float, count: int, alpha: float) -> float:
    return -NormalDist().inv_cdf(alpha / 2) * math.sqrt(percent * (100 - percent) / count) / 100


def of_samples(ordered: Sequence[float], percent: float, alpha: float) -> Estimate:
    """Of sorted samples, as if they were independent. No honest interval is narrower."""
    return _between(ordered, percent, _binomial_reach(percent, len(ordered), alpha))


def of_rounds(rounds: Sequence[Sequence[float]], percent: float, alpha: float) -> Estimate:
    """Woodruff's interval: it takes the error of the rank from how the rounds differ in their share under the value."""
    ordered = sorted(value for values in rounds for value in values)
    value = percentile(ordered, percent)
    if len(rounds) < 2:
        return Estimate(value)
    share, size = bisect_right(ordered, value) / len(ordered), fmean(map(len, rounds))
    excess = [(sum(each <= value for each in values) - share * len(values)) / size for values in rounds]
    reach = critical_t(alpha, len(rounds) - 1) * deviation(excess) / math.sqrt(len(rounds))
    return _between(ordered, percent, max(reach, _binomial_reach(percent, len(ordered), alpha)))


def ratio_of(baseline: Estimate, candidate: Estimate) -> Estimate:
    """Of two independent estimates, whose intervals may be lopsided."""
    ratio = candidate.value / baseline.value
    if not (baseline.low and baseline.high and candidate.low and candidate.high):
        return Estimate(ratio)
    down = math.hypot(math.log(candidate.value / candidate.low), math.log(baseline.high / baseline.value))
    up = math.hypot(math.log(candidate.high / candidate.value), math.log(baseline.value / baseline.low))
    return Estimate(ratio, ratio * math.exp(-down), ratio * math.exp(up))
