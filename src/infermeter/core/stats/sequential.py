"""Sequential testing: looking at a comparison several times without raising its error rate, and what a look says."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from infermeter.core.stats.intervals import Estimate

#: The number of rounds after which a comparison is first tested.
FIRST_LOOK = 5
#: The factor between the numbers of rounds of one look and the next.
_LOOK_GROWTH = 1.5
#: Early looks are planned only within this share of the rounds.
_EARLY_ROUNDS_SHARE = 0.8


@dataclass(frozen=True)
class Looks:
    """A plan for spending one error rate over several looks at a comparison. The last look has all that is left."""

    alpha: float
    #: Maps the number of rounds of each early look to the error rate that it may spend.
    early: dict[int, float]

    @classmethod
    def plan(cls, alpha: float, rounds: int, eager: bool = False, after: int = 0) -> Looks:
        """Plan the early looks of a run of up to `rounds` rounds, which share half of alpha evenly.

        `eager` is for slow rounds. The first look then has half of alpha itself, and the other early ones a fifth.
        `after` is the number of rounds that have been looked at already, under another plan.
        """
        early_rounds = []
        look = max(FIRST_LOOK, 2 * after)
        while look <= _EARLY_ROUNDS_SHARE * rounds:
            early_rounds.append(look)
            look = math.ceil(look * _LOOK_GROWTH)
        if eager and rounds > FIRST_LOOK:
            later_rounds = early_rounds[1:]
            later_alphas = {look: alpha / 5 / len(later_rounds) for look in later_rounds}
            return cls(alpha, {FIRST_LOOK: alpha / 2, **later_alphas})
        return cls(alpha, {look: alpha / 2 / len(early_rounds) for look in early_rounds})

    def spend(self, rounds: int, last: bool) -> float | None:
        """Return the error rate that a look after this many rounds may spend, or None where no look is planned."""
        if last:
            return self.alpha - sum(spent for look, spent in self.early.items() if look < rounds)
        return self.early.get(rounds)


def direction(ratio: Estimate, margin: float) -> Literal["same", "below", "above", "open"]:
    """Return whether a ratio's interval lies within the margin of 1, below 1 or above 1; `open` means undecided."""
    if ratio.low is None or ratio.high is None:
        return "open"
    if ratio.low >= 1 - margin and ratio.high <= 1 + margin:
        return "same"
    if ratio.high < 1:
        return "below"
    if ratio.low > 1:
        return "above"
    return "open"


def gate_state(ratio: Estimate, threshold: float) -> Literal["passed", "tripped", "undecided"]:
    """Return whether a ratio's interval lies above 1 + `threshold` (tripped), within it (passed), or across it."""
    if ratio.low is not None and ratio.low > 1 + threshold:
        return "tripped"
    if ratio.high is not None and ratio.high <= 1 + threshold:
        return "passed"
    return "undecided"
