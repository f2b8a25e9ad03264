"""Looking at a comparison several times without raising its error rate, and what a look says."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from infermeter.core.stats.intervals import Estimate

FIRST_LOOK = 5
_LOOK_GROWTH = 1.5


@dataclass(frozen=True)
class Looks:
    """The error that each early look may have, by its number of rounds. The last look has all that is left."""

    alpha: float
    early: dict[int, float]

    @classmethod
    def plan(cls, alpha: float, rounds: int, eager: bool = False) -> Looks:
        """Early looks share half of alpha evenly. Where rounds are dear, the first is `eager` and has a half itself."""
        early, at = [], FIRST_LOOK
        while at <= 0.8 * rounds or (eager and at == FIRST_LOOK < rounds):
            early.append(at)
            at = math.ceil(at * _LOOK_GROWTH)
        if eager and early:
            return cls(alpha, {at: alpha / 2 if at == FIRST_LOOK else alpha / 5 / (len(early) - 1) for at in early})
        return cls(alpha, {at: alpha / 2 / len(early) for at in early})

    def spend(self, rounds: int, last: bool) -> float | None:
        """The error that a look after this many rounds may have, or None where none is planned."""
        if last:
            return self.alpha - sum(share for at, share in self.early.items() if at < rounds)
        return self.early.get(rounds)


def direction(ratio: Estimate, margin: float) -> Literal["same", "below", "above", "open"]:
    if ratio.low is None or ratio.high is None:
        return "open"
    if ratio.low >= 1 - margin and ratio.high <= 1 + margin:
        return "same"
    if ratio.high < 1:
        return "below"
    return "above" if ratio.low > 1 else "open"


def gate_state(ratio: Estimate, threshold: float) -> Literal["passed", "tripped", "undecided"]:
    if ratio.low is not None and ratio.low > 1 + threshold:
        return "tripped"
    if ratio.high is not None and ratio.high <= 1 + threshold:
        return "passed"
    return "undecided"
