"""Detects the end of a warm-up: where a series of call times stops changing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median

#: Levels that differ by less than this share always count as the same.
_MIN_TOLERANCE = 0.05
#: A shorter series is judged by single calls, and not by the medians of its thirds.
_MIN_CALLS_FOR_THIRDS = 6


def final_level(times: Sequence[float]) -> float:
    """Return the level at which a series of call times ends: the median of its last third."""
    return median(times[-max(1, len(times) // 3) :])


def _tolerance(times: Sequence[float]) -> float:
    """Return the share by which the medians of two thirds of a series of call times may differ by chance."""
    third = max(2, len(times) // 3)
    tail = times[-third - 1 :]
    # Steps between neighbours show the noise without the trend.
    noise = median(abs(math.log(later / earlier)) for earlier, later in zip(tail, tail[1:]))
    return max(_MIN_TOLERANCE, 4 * noise / math.sqrt(third))


def is_steady(times: Sequence[float]) -> bool:
    """Return whether call times have stopped changing: the last third runs as fast as the middle third."""
    if len(times) < 2:
        return True
    if len(times) < _MIN_CALLS_FOR_THIRDS:
        return times[-1] > times[-2] * (1 - 2 * _MIN_TOLERANCE)
    third = len(times) // 3
    last_median = final_level(times)
    middle_median = median(times[-2 * third : -third])
    tolerance = _tolerance(times)
    if abs(math.log(last_median / middle_median)) > tolerance:
        return False
    # A step down within the last third leaves its median where it was, so the very end is checked too.
    end_median = median(times[-max(3, third // 4) :])
    return end_median > last_median * (1 - 3 * min(tolerance, 0.1))


def settled_after(times: Sequence[float]) -> int:
    """Return how many calls went by before a series of call times first ran at its final level."""
    if len(times) < _MIN_CALLS_FOR_THIRDS:
        return next(index for index, seconds in enumerate(times) if seconds <= times[-1] * (1 + 3 * _MIN_TOLERANCE))
    final = final_level(times)
    tolerance = _tolerance(times)
    window = max(3, len(times) // 20)
    for start in range(0, len(times) - window, max(1, window // 4)):
        if abs(math.log(median(times[start : start + window]) / final)) <= tolerance:
            return start + window // 2
    return len(times)


def stall_period(times: Sequence[float]) -> float:
    """Return the mean number of calls between stalls, which are calls that take over twice the median.

    Return 0 unless there are two or more stalls, and they take over a tenth of the time.
    """
    typical = median(times)
    delays = [seconds - typical for seconds in times if seconds > 2 * typical]
    if len(delays) > 1 and sum(delays) > sum(times) / 10:
        return len(times) / len(delays)
    return 0.0
