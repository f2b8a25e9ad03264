"""Where a series of runs moved to another level."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from statistics import median

from infermeter.core.stats.student import critical_t

_ALPHA = 0.01
_LEAST_STEP = 0.05
# One odd run is no level.
_SHORTEST = 2


def change_points(values: Sequence[float]) -> list[int]:
    """The index of the first value at each new level, by binary segmentation of the logarithms.

    A split must pass Student's test, with the error shared over all that were tried, and move the median by 5%.
    """
    logs, found, pending = [math.log(each) for each in values], [], [(0, len(values))]
    while pending:
        start, end = pending.pop()
        if (split := _split(logs[start:end])) is not None:
            found.append(start + split)
            pending += [(start, start + split), (start + split, end)]
    return sorted(found)


def _split(logs: list[float]) -> int | None:
    count, sums = len(logs), [0.0, *accumulate(logs)]
    splits = range(_SHORTEST, count - _SHORTEST + 1)
    if count < 2 * _SHORTEST + 1:
        return None

    def contrast(at: int) -> float:
        return abs(sums[at] / at - (sums[-1] - sums[at]) / (count - at)) * math.sqrt(at * (count - at) / count)

    best = max(splits, key=contrast)
    # Steps between neighbours show the noise, whatever other levels lie on either side. The largest are such levels.
    steps = sorted((later - earlier) ** 2 for earlier, later in zip(logs, logs[1:]))
    kept = steps[: len(steps) - 1 - len(steps) // 10]
    noise = math.sqrt(sum(kept) / len(kept))  # not halved, which makes up for those that were left out
    moved = abs(median(logs[best:]) - median(logs[:best])) >= math.log1p(_LEAST_STEP)
    limit = critical_t(_ALPHA / len(splits), max(2, 2 * len(kept) // 3))
    return best if moved and contrast(best) > limit * noise else None
