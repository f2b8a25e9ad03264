"""Student's t distribution.

SciPy has it, but importing that takes longer than a small measurement, and starts a thread pool in the
process that must stay idle. The tests hold these functions to SciPy's.
"""

from __future__ import annotations

import math
from functools import lru_cache

#: Beyond this the quantile barely moves, and using fewer degrees of freedom errs on the wide side.
_MAX_DEGREES = 1000
_BISECTION_STEPS = 50


def _central_probability(angle: float, degrees: int) -> float:
    """Return P(|T| < t) for t = sqrt(degrees) * tan(angle), by the finite series for whole degrees of freedom."""
    cosine = math.cos(angle)
    is_odd = degrees % 2 == 1
    term = cosine if is_odd else 1.0
    total = 0.0
    for power in range(degrees % 2, degrees - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return (angle + series) * 2 / math.pi if is_odd else series


@lru_cache(maxsize=4096)
def critical_t(alpha: float, degrees: int) -> float:
    """Return the two-sided critical value of Student's t: the t that |T| exceeds with probability `alpha`."""
    degrees = min(degrees, _MAX_DEGREES)
    low, high = 0.0, math.pi / 2
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        if _central_probability(middle, degrees) < 1 - alpha:
            low = middle
        else:
            high = middle
    return math.sqrt(degrees) * math.tan(high)
