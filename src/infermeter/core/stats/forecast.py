"""The chance that more rounds decide a comparison, over all the true ratios that the rounds so far allow."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist

from infermeter.core.stats.student import critical_t

#: Advice aims above the four times in five that it promises, as the spread is itself a guess.
_TARGET_CHANCE = 0.88
_MAX_ROUNDS = 10**6
#: The factor between the numbers of rounds that are tried for advice.
_ADVICE_GROWTH = 1.2


@dataclass(frozen=True)
class Forecast:
    """An undecided comparison, from which the effect of more rounds can be predicted."""

    #: The logarithm of the ratio and its standard error, from this many rounds.
    centre: float
    error: float
    rounds: int
    #: The verdict's margin, if the verdict is undecided.
    margin: float | None
    #: The gate's threshold, if a gate is undecided.
    threshold: float | None

    def _chance_of_deciding(self, spread: float, rounds: int, alpha: float) -> float:
        """Return the chance that an estimate from `rounds` rounds, about `spread` from this one, is decisive."""
        half_width = critical_t(alpha, rounds - 1) * self.error * math.sqrt(self.rounds / rounds)
        cdf = NormalDist(self.centre, max(spread, 1e-12)).cdf
        undecided = 0.0
        if self.margin is not None:
            # An estimate nearer to 0 than `same_within` is the same. One beyond `half_width` is a difference.
            same_within = max(0.0, math.log1p(self.margin) - half_width)
            if same_within < half_width:
                undecided += cdf(half_width) - cdf(same_within) + cdf(-same_within) - cdf(-half_width)
        if self.threshold is not None:
            log_threshold = math.log1p(self.threshold)
            undecided += cdf(log_threshold + half_width) - cdf(log_threshold - half_width)
        return max(0.0, 1 - undecided)

    def going_on(self, rounds: int, alpha: float) -> float:
        """Return the chance of deciding the comparison if this run continues until it has `rounds` in all."""
        spread = self.error * math.sqrt(max(0.0, 1 - self.rounds / rounds))
        return self._chance_of_deciding(spread, rounds, alpha)

    def rounds_needed(self, alpha: float) -> int:
        """Return how many rounds a new run needs in order to probably decide the comparison."""
        rounds = self.rounds + 1
        while rounds < _MAX_ROUNDS:
            spread = self.error * math.sqrt(1 + self.rounds / rounds)
            if self._chance_of_deciding(spread, rounds, alpha) >= _TARGET_CHANCE:
                break
            rounds = math.ceil(rounds * _ADVICE_GROWTH)
        return rounds
