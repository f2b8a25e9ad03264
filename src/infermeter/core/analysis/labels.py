"""Whether labels can tell two sides apart. Against labels that fit neither, any candidate loses nothing."""

from __future__ import annotations

import math
from collections import Counter

#: How often each class of one list came with each class of another.
Confusion = Counter[tuple[int, int]]
_LEAST_MISPLACED = 0.05
#: The least part of the way from chance to a full score that a model must go.
_LEAST_SKILL = 0.1


def is_guessing(accuracy: float, chance: float, count: float) -> bool:
    return accuracy <= chance + max(_LEAST_SKILL * (1 - chance), 2 * math.sqrt(chance * (1 - chance) / count))


def commonest_share(confusion: Confusion) -> float:
    """The accuracy of always giving the commonest class of the first list."""
    totals = Counter[int]()
    for (first, _), count in confusion.items():
        totals[first] += count
    return max(totals.values()) / totals.total() if totals else 0.0


def misnumbered(confusion: Confusion) -> tuple[int, int] | None:
    """The commonest pair of unlike classes that go together clearly more than either goes with itself.

    A class that is merely hard or rare is no such pair, since the class that it is taken for goes with itself.
    """
    suspects = Counter[tuple[int, int]]()
    for (first, second), count in confusion.items():
        alike = confusion[first, first] + confusion[second, second]
        if first != second and min(first, second) >= 0 and count - alike > 2.5 * math.sqrt(count + alike):
            suspects[first, second] = count
    return suspects.most_common(1)[0][0] if suspects.total() > _LEAST_MISPLACED * confusion.total() else None
