"""Where a series of call times stops changing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median

_LEAST_TOLERANCE = 0.05
_FEWEST_TO_JUDGE = 6


def level(times: Sequence[float]) -> float:
    """The median of the last third."""
    return median(times[-max(1, len(times) // 3) :])


def _tolerance(times: Sequence[float]) -> float:
    """How far two medians of a third of these may lie apart by chance, as a share."""
    third = max(2, len(times) // 3)
    tail = times[-third - 1 :]
    # Steps between neighbours show the noise without the trend.
    noise = median(abs(math.log(b / a)) for a, b in zip(tail, tail[1:]))
    return max(_LEAST_TOLERANCE, 4 * noise / math.sqrt(third))


def is_steady(times: Sequence[float]) -> bool:
    """Whether the last third runs as fast as the middle third."""
    if len(times) < _FEWEST_TO_JUDGE:
        return len(times) < 2 or times[-1] > times[-2] * (1 - 2 * _LEAST_TOLERANCE)
    third = len(times) // 3
    last = level(times)
    # A step down within the last third leaves its median where it was.
    end = median(times[-max(3, third // 4) :])
    change = abs(math.log(last / median(times[-2 * third : -third])))
    return change <= _tolerance(times) and end > last * (1 - 3 * min(_tolerance(times), 0.1))


def settled_after(times: Sequence[float]) -> int:
    """How many calls went by before the series first ran at its final level."""
    if len(times) < _FEWEST_TO_JUDGE:
        return next(at for at, each in enumerate(times) if each <= times[-1] * (1 + 3 * _LEAST_TOLERANCE))
    final, tolerance = level(times), _tolerance(times)
    window = max(3, len(times) // 20)
    for start in range(0, len(times) - window, max(1, window // 4)):
        if abs(math.log(median(times[start : start + window]) / final)) <= tolerance:
            return start + window // 2
    return len(times)


def stall_period(times: Sequence[float]) -> float:
    """How many calls lie between stalls, where two or more take a tenth of the time; or else 0."""
    typical = median(times)
    stalls = [each - typical for each in times if each > 2 * typical]
    return len(times) / len(stalls) if len(stalls) > 1 and sum(stalls) > sum(times) / 10 else 0.0
