"""Descriptive statistics of one sample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

#: The fewest samples that put two beyond the percentile with 99% probability: MLPerf's early-stopping rule.
SAMPLES_FOR_PERCENTILE = {90: 64, 95: 130, 99: 662}
_MIN_VALUES_TO_TRIM = 12


def percentile(ordered: Sequence[float], percent: float) -> float:
    """Return a percentile of sorted values, by linear interpolation."""
    position = (len(ordered) - 1) * percent / 100
    below = math.floor(position)
    above = min(below + 1, len(ordered) - 1)
    return ordered[below] + (ordered[above] - ordered[below]) * (position - below)


def deviation(values: Sequence[float]) -> float:
    """Return the sample standard deviation. `statistics.stdev` works in exact fractions, a hundred times slower."""
    mean = fmean(values)
    return math.sqrt(sum((value - mean) ** 2 for value in values) / (len(values) - 1))


def trimmed_mean(values: Sequence[float]) -> tuple[float, float, int]:
    """Return the 20% trimmed mean, with Tukey and McLaughlin's standard error and degrees of freedom.

    A small sample cannot spare any values, and gets the plain mean. It needs two or more values.
    """
    count = len(values)
    cut = count // 5 if count >= _MIN_VALUES_TO_TRIM else 0
    trimmed = sorted(values)[cut : count - cut]
    winsorised = [trimmed[0]] * cut + trimmed + [trimmed[-1]] * cut
    error = deviation(winsorised) * math.sqrt((count - 1) / (len(trimmed) * (len(trimmed) - 1)))
    return fmean(trimmed), error, len(trimmed) - 1


def midmean(values: Sequence[float]) -> float:
    """Return the mean of the middle half, which is nearly as precise as the mean and unmoved by a burst of noise."""
    cut = (len(values) + 1) // 4
    return fmean(sorted(values)[cut : len(values) - cut])
