"""Confidence intervals for percentiles, which assume nothing about the shape of the distribution."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from statistics import NormalDist, fmean

from infermeter.core.stats.describe import deviation, percentile
from infermeter.core.stats.intervals import Estimate
from infermeter.core.stats.student import critical_t

#: The largest sample bounds a percentile only if this many are expected beyond the percentile.
_MIN_SAMPLES_BEYOND = 5
#: Keeps an exponential within what a float holds.
_MAX_EXPONENT = 50.0


def _interval_from_ranks(ordered: Sequence[float], percent: float, rank_margin: float) -> Estimate:
    """Return a percentile of sorted samples, bounded by the samples whose ranks lie `rank_margin` to either side.

    `rank_margin` is a share of the samples. It is applied to the odds, as a tail is lopsided.
    """
    share = percent / 100
    count = len(ordered)
    value = percentile(ordered, percent)
    if count * min(share, 1 - share) < _MIN_SAMPLES_BEYOND:
        return Estimate(value)
    odds = share / (1 - share)
    factor = math.exp(min(_MAX_EXPONENT, rank_margin / share / (1 - share)))
    low_odds = odds / factor
    high_odds = odds * factor
    low_index = max(0, math.floor(low_odds / (1 + low_odds) * count) - 1)
    high_index = min(count - 1, math.ceil(high_odds / (1 + high_odds) * count))
    return Estimate(value, ordered[low_index], ordered[high_index])


def _binomial_rank_margin(percent: float, count: int, alpha: float) -> float:
    """Return the margin of error of a percentile's rank among `count` independent samples, as a share of them."""
    return -NormalDist().inv_cdf(alpha / 2) * math.sqrt(percent * (100 - percent) / count) / 100


def of_samples(ordered: Sequence[float], percent: float, alpha: float) -> Estimate:
    """Return a percentile of sorted samples, with the interval that holds if they are independent.

    No honest interval is narrower.
    """
    return _interval_from_ranks(ordered, percent, _binomial_rank_margin(percent, len(ordered), alpha))


def of_rounds(rounds: Sequence[Sequence[float]], percent: float, alpha: float) -> Estimate:
    """Return a percentile of all the rounds' samples, with Woodruff's interval.

    The error of its rank comes from how the rounds differ in their share of samples under the percentile.
    """
    ordered = sorted(sample for samples in rounds for sample in samples)
    value = percentile(ordered, percent)
    if len(rounds) < 2:
        return Estimate(value)
    share_under = bisect_right(ordered, value) / len(ordered)
    mean_size = fmean(map(len, rounds))
    excesses = []
    for samples in rounds:
        count_under = sum(sample <= value for sample in samples)
        excesses.append((count_under - share_under * len(samples)) / mean_size)
    rank_margin = critical_t(alpha, len(rounds) - 1) * deviation(excesses) / math.sqrt(len(rounds))
    rank_margin = max(rank_margin, _binomial_rank_margin(percent, len(ordered), alpha))
    return _interval_from_ranks(ordered, percent, rank_margin)


def ratio_of(baseline: Estimate, candidate: Estimate) -> Estimate:
    """Return the candidate over the baseline, for two independent estimates whose intervals may be lopsided."""
    ratio = candidate.value / baseline.value
    if not (baseline.low and baseline.high and candidate.low and candidate.high):
        return Estimate(ratio)
    down = math.hypot(math.log(candidate.value / candidate.low), math.log(baseline.high / baseline.value))
    up = math.hypot(math.log(candidate.high / candidate.value), math.log(baseline.value / baseline.low))
    return Estimate(ratio, ratio * math.exp(-down), ratio * math.exp(up))
