"""Means, which count every stall. A round gives its seconds and its calls, and rounds are the unit of replication."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

#: Seconds, and the calls that took them.
Total = tuple[float, float]


def mean_of(rounds: Sequence[Total]) -> float:
    return sum(seconds for seconds, _ in rounds) / sum(calls for _, calls in rounds)


def log_means(rounds: Sequence[Total]) -> list[float]:
    """One number a round, whose mean is the logarithm of the pooled mean, and whose spread gives its error.

    The logarithms of the rounds' own means would not do: their mean all but ignores a round with a long stall.
    """
    mean, usual = mean_of(rounds), fmean(seconds for seconds, _ in rounds)
    return [math.log(mean) + (seconds - mean * calls) / usual for seconds, calls in rounds]
