"""Change-point detection: where a series of runs moved to another level."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from statistics import median

from infermeter.core.stats.student import critical_t

_ALPHA = 0.01
#: The least share by which the median must move.
_MIN_CHANGE = 0.05
#: The fewest runs at one level. A single odd run is an outlier.
_MIN_SEGMENT_LENGTH = 2


def change_points(values: Sequence[float]) -> list[int]:
    """Return the index of the first value at each new level, found by binary segmentation of the logarithms.

    A split must pass Student's test, with the error shared over all that were tried, and move the median by 5%.
    """
    logs = [math.log(value) for value in values]
    indices = []
    segments = [(0, len(values))]
    while segments:
        start, end = segments.pop()
        split = _significant_split(logs[start:end])
        if split is not None:
            indices.append(start + split)
            segments += [(start, start + split), (start + split, end)]
    return sorted(indices)


def _significant_split(logs: list[float]) -> int | None:
    """Return the index that best splits a series into two levels, or None if they do not differ significantly."""
    count = len(logs)
    if count < 2 * _MIN_SEGMENT_LENGTH + 1:
        return None
    sums = [0.0, *accumulate(logs)]

    def contrast(index: int) -> float:
        """Return the difference of the means before and after an index, scaled to the noise of one value."""
        mean_before = sums[index] / index
        mean_after = (sums[-1] - sums[index]) / (count - index)
        return abs(mean_before - mean_after) * math.sqrt(index * (count - index) / count)

    splits = range(_MIN_SEGMENT_LENGTH, count - _MIN_SEGMENT_LENGTH + 1)
    best = max(splits, key=contrast)
    # Steps between neighbours show the noise, whatever other levels lie on either side.
    # The largest steps are left out, as they are changes of level.
    squared_steps = sorted((later - earlier) ** 2 for earlier, later in zip(logs, logs[1:]))
    noise_steps = squared_steps[: len(squared_steps) - 1 - len(squared_steps) // 10]
    noise = math.sqrt(sum(noise_steps) / len(noise_steps))  # not halved, which makes up for those that were left out
    has_moved = abs(median(logs[best:]) - median(logs[:best])) >= math.log1p(_MIN_CHANGE)
    critical = critical_t(_ALPHA / len(splits), max(2, 2 * len(noise_steps) // 3))
    if has_moved and contrast(best) > critical * noise:
        return best
    return None
