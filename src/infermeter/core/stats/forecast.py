"""The chance that more rounds settle a question, over all the true ratios that the rounds so far allow."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist

from infermeter.core.stats.student import critical_t

#: Advice aims above the four times in five that it promises, as the spread is itself a guess.
_WANTED = 0.88
_MOST_ROUNDS = 10**6


@dataclass(frozen=True)
class Forecast:
    #: The logarithm of the ratio and its standard error, from this many rounds.
    centre: float
    error: float
    rounds: int
    #: What is open: the verdict, with its margin; and a gate, with its threshold.
    margin: float | None
    threshold: float | None

    def _chance(self, spread: float, rounds: int, alpha: float) -> float:
        """That an estimate from `rounds` rounds, which lies about `spread` from this one, settles it."""
        reach = critical_t(alpha, rounds - 1) * self.error * math.sqrt(self.rounds / rounds)
        below, still_open = NormalDist(self.centre, max(spread, 1e-12)).cdf, 0.0
        if self.margin is not None:
            same = max(0.0, math.log1p(self.margin) - reach)
            if same < reach:
                still_open += below(reach) - below(same) + below(-same) - below(-reach)
        if self.threshold is not None:
            still_open += below(math.log1p(self.threshold) + reach) - below(math.log1p(self.threshold) - reach)
        return max(0.0, 1 - still_open)

    def going_on(self, rounds: int, alpha: float) -> float:
        """The chance if this run goes on until it has `rounds` in all."""
        return self._chance(self.error * math.sqrt(max(0.0, 1 - self.rounds / rounds)), rounds, alpha)

    def rounds_needed(self, alpha: float) -> int:
        """For a new run that will probably settle it."""
        rounds = self.rounds + 1
        while rounds < _MOST_ROUNDS:
            if self._chance(self.error * math.sqrt(1 + self.rounds / rounds), rounds, alpha) >= _WANTED:
                break
            rounds = math.ceil(rounds * 1.2)
        return rounds
