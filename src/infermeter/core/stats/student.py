"""Student's t distribution.

SciPy has it, but importing that takes longer than a small measurement, and starts a thread pool in the
process that must stay idle. The tests hold these functions to SciPy's.
"""

from __future__ import annotations

import math
from functools import lru_cache

# Beyond this the quantile barely moves, and using fewer degrees of freedom errs on the wide side.
_MOST_DEGREES = 1000


def _inside(angle: float, degrees: int) -> float:
    """P(|T| < t) for t = sqrt(degrees) * tan(angle): a finite series for whole degrees of freedom."""
    cosine = math.cos(angle)
    odd = degrees % 2
    term = cosine if odd else 1.0
    total = 0.0
    for power in range(odd, degrees - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return (angle + series) * 2 / math.pi if odd else series


@lru_cache(maxsize=4096)
def critical_t(alpha: float, degrees: int) -> float:
    """The t that |T| exceeds with probability alpha."""
    degrees = min(degrees, _MOST_DEGREES)
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        if _inside(middle, degrees) < 1 - alpha:
            low = middle
        else:
            high = middle
    return math.sqrt(degrees) * math.tan(high)
