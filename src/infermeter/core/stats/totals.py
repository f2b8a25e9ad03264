"""Means, which count every stall. A round gives its seconds and its calls, and rounds are the unit of replication."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

#: The seconds of one round, and the number of calls that took them.
Total = tuple[float, float]


def mean_of(rounds: Sequence[Total]) -> float:
    """Return the mean seconds a call over all the rounds."""
    return sum(seconds for seconds, _ in rounds) / sum(calls for _, calls in rounds)


def log_means(rounds: Sequence[Total]) -> list[float]:
    """Return one number a round, whose mean is the logarithm of the pooled mean and whose spread gives its error.

    The logarithms of the rounds' own means would not do: their mean all but ignores a round with a long stall.
    """
    mean = mean_of(rounds)
    mean_round_seconds = fmean(seconds for seconds, _ in rounds)
    return [math.log(mean) + (seconds - mean * calls) / mean_round_seconds for seconds, calls in rounds]
