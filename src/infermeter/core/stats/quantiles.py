"""Intervals for percentiles, which assume nothing about the shape of the distribution."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from statistics import NormalDist, fmean

from infermeter.core.stats.describe import deviation, percentile
from infermeter.core.stats.intervals import Estimate
from infermeter.core.stats.student import critical_t

_FEWEST_BEYOND = 5


def _between(ordered: Sequence[float], percent: float, reach: float) -> Estimate:
    """`reach` is the error of the percentile's rank, as a share. It is applied to the odds, as a tail is lopsided."""
    share, count = percent / 100, len(ordered)
    factor = math.exp(min(50.0, reach / share / (1 - share)))
    below, above = (odds / (1 + odds) for odds in (share / (1 - share) / factor, share / (1 - share) * factor))
    # The largest sample bounds a percentile only if several are expected beyond it.
    if count * min(share, 1 - share) < _FEWEST_BEYOND:
        return Estimate(percentile(ordered, percent))
    low, high = max(0, math.floor(below * count) - 1), min(count - 1, math.ceil(above * count))
    return Estimate(percentile(ordered, percent), ordered[low], ordered[high])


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
