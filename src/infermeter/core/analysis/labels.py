"""Tests whether labels can tell two sides apart. Against labels that fit neither, any candidate loses nothing."""

from __future__ import annotations

import math
from collections import Counter

#: A confusion matrix: how often each class of one list came with each class of another.
Confusion = Counter[tuple[str, str]]
#: Classes count as misnumbered only if more than this share of the inputs shows it.
_MIN_MISNUMBERED_SHARE = 0.05
#: Two classes go together clearly more than they should if the excess is this many standard deviations.
_MIN_EXCESS_DEVIATIONS = 2.5
#: A model that has learnt something goes at least this part of the way from chance to a full score.
_MIN_SKILL = 0.1


def is_guessing(accuracy: float, chance: float, count: float) -> bool:
    """Return whether an accuracy on `count` answers is hardly above `chance`, or within two standard errors of it."""
    standard_error = math.sqrt(chance * (1 - chance) / count)
    return accuracy <= chance + max(_MIN_SKILL * (1 - chance), 2 * standard_error)


def majority_class_share(confusion: Confusion) -> float:
    """Return the accuracy of always answering with the commonest class of the matrix's first list."""
    totals = Counter[str]()
    for (first, _), count in confusion.items():
        totals[first] += count
    return max(totals.values()) / totals.total() if totals else 0.0


def find_misnumbered_pair(confusion: Confusion) -> tuple[str, str] | None:
    """Return the commonest pair of different classes that go together clearly more than either goes with itself.

    It is None where such pairs are rare. A class that is merely hard or rare forms no such pair, since the class that
    it is taken for goes with itself.
    """
    suspects = Counter[tuple[str, str]]()
    for (first, second), count in confusion.items():
        if first == second or not first or not second:
            continue
        agreeing = confusion[first, first] + confusion[second, second]
        if count - agreeing > _MIN_EXCESS_DEVIATIONS * math.sqrt(count + agreeing):
            suspects[first, second] = count
    if suspects.total() <= _MIN_MISNUMBERED_SHARE * confusion.total():
        return None
    commonest_pair, _ = suspects.most_common(1)[0]
    return commonest_pair
