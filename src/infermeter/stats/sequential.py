"""Looking at a comparison several times without raising its error rate, and what a look says."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from infermeter.stats.describe import trimmed
from infermeter.stats.intervals import Estimate
from infermeter.stats.student import critical_t

FIRST_LOOK = 5
_LOOK_GROWTH = 1.5
# For 95% power at one bound. `same` must clear two, and the spread is itself a guess from few rounds.
_POWER_Z = 1.645


@dataclass(frozen=True)
class Looks:
    """Early looks share half of alpha evenly. The last look has all that is left."""

    alpha: float
    early: tuple[int, ...]

    @classmethod
    def plan(cls, alpha: float, rounds: int) -> Looks:
        early, at = [], FIRST_LOOK
        while at <= 0.8 * rounds:
            early.append(at)
            at = math.ceil(at * _LOOK_GROWTH)
        return cls(alpha, tuple(early))

    def spend(self, rounds: int, last: bool) -> float | None:
        """The error that a look after this many rounds may have, or None where none is planned."""
        share = self.alpha / 2 / len(self.early) if self.early else 0.0
        if last:
            return self.alpha - share * sum(at < rounds for at in self.early)
        return share if rounds in self.early else None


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


def room_for_verdict(ratio: float, margin: float) -> float:
    """How far, in logarithms, an interval around this ratio may reach and still give a verdict."""
    distance = abs(math.log(ratio))
    return max(distance, math.log1p(margin) - distance)


def rounds_to_settle(logs: Sequence[float], room: float, alpha: float) -> int:
    """How many rounds like these will probably bring the interval within `room`."""
    spread, rounds = trimmed(logs)[1] * math.sqrt(len(logs)), len(logs) + 1
    while (critical_t(alpha, rounds - 1) + _POWER_Z) * spread / math.sqrt(rounds) > room and rounds < 1e6:
        rounds = math.ceil(rounds * 1.2)
    return rounds
