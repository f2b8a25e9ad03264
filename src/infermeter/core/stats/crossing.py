"""Estimates the load at which a latency limit is just met, from trials at loads around it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from infermeter.core.stats.intervals import Estimate, from_logs
from infermeter.core.stats.student import critical_t

#: Trials further from the crossing than this, as a logarithm, only led the search there. They are not fitted.
_MAX_LOG_DISTANCE = 0.6
_MIN_TRIALS_FOR_INTERVAL = 5
#: How often the nearby trials are chosen again, around the latest estimate.
_REFITS = 3
#: Keeps an exponential within what a float holds.
_MAX_EXPONENT = 50.0


@dataclass(frozen=True)
class Crossing:
    """The load at which a limit is just met, as each round estimates it."""

    #: Maps a round to the logarithm of the load that this round alone suggests.
    logs: dict[int, float]
    #: The share by which an interval must widen, for an error that the rounds' spread does not show.
    #: It is infinite where there can be no interval.
    slack: float = 0.0

    @property
    def value(self) -> float:
        """Return the geometric mean of the rounds' estimates of the load."""
        return math.exp(fmean(self.logs.values()))

    def estimate(self, alpha: float) -> Estimate:
        """Return the load with its confidence interval, or without one if the trials cannot bound it."""
        if math.isinf(self.slack):
            return Estimate(self.value)
        return from_logs(list(self.logs.values()), alpha).widened(self.slack)

    def over(self, baseline: Crossing, alpha: float) -> tuple[Estimate, int]:
        """Return this load's ratio to the baseline's, and the number of shared rounds that give its interval."""
        log_ratios = [log - baseline.logs[round] for round, log in self.logs.items() if round in baseline.logs]
        rounds = len(log_ratios)
        ratio = self.value / baseline.value
        slack = math.hypot(self.slack, baseline.slack)
        if log_ratios and slack < math.inf:
            paired = from_logs(log_ratios, alpha)
            if paired.low and paired.high:
                return Estimate(ratio, min(ratio, paired.low), max(ratio, paired.high)).widened(slack), rounds
        return Estimate(ratio), rounds


def crossing(trials: Mapping[int, tuple[float, float]], alpha: float) -> Crossing:
    """Estimate the load at which a limit is just met, by fitting a line through the trials near it.

    `trials` maps a round to its load and its guess at the crossing, which is right where the two are equal.
    A guess may point too far or not far enough. The line through the guesses shows by how much.
    """
    points = {round: (math.log(load), math.log(guess / load)) for round, (load, guess) in trials.items()}
    latest_guesses = {round: sum(points[round]) for round in sorted(points)[-2:]}
    estimate = Crossing(latest_guesses, slack=math.inf)
    for _ in range(_REFITS):
        nearby = {
            round: (log_load, log_step)
            for round, (log_load, log_step) in points.items()
            if abs(log_load - math.log(estimate.value)) <= _MAX_LOG_DISTANCE
        }
        if len(nearby) > 2:
            estimate = _fit_crossing(nearby, alpha)
    return estimate


def _fit_crossing(points: Mapping[int, tuple[float, float]], alpha: float) -> Crossing:
    """Return the load at which the least-squares line through each round's point crosses zero.

    A point's x is the logarithm of the load, and its y is the logarithm of the guess over the load.
    """
    count = len(points)
    mean_x = fmean([x for x, _ in points.values()])
    mean_y = fmean([y for _, y in points.values()])
    squares = sum((x - mean_x) ** 2 for x, _ in points.values())
    unfitted = Crossing({round: x + y for round, (x, y) in points.items()}, slack=math.inf)
    if squares < 1e-9:  # all the trials had the same load
        return unfitted
    decline = -sum((x - mean_x) * (y - mean_y) for x, y in points.values()) / squares
    noise = math.sqrt(sum((y - mean_y + decline * (x - mean_x)) ** 2 for x, y in points.values()) / (count - 2))
    margin = critical_t(alpha, count - 2) * noise
    if decline <= margin / math.sqrt(squares):  # no load is sure to be worse than another
        return unfitted

    distance = abs(mean_y / decline)  # from the middle of the trials to the crossing
    if distance > _MAX_LOG_DISTANCE:
        return unfitted
    logs = {round: x + y / decline for round, (x, y) in points.items()}
    if count < _MIN_TRIALS_FOR_INTERVAL or distance > _MAX_LOG_DISTANCE / 2:
        return Crossing(logs, slack=math.inf)

    # The longer arm of Fieller's interval, where g is the squared relative margin of the slope.
    g = margin**2 / squares / decline**2
    arm = (distance * g + margin / decline * math.sqrt((1 - g) / count + distance**2 / squares)) / (1 - g)
    across_rounds = from_logs(list(logs.values()), alpha)
    shortfall = arm - math.log((across_rounds.high or 0) / across_rounds.value)
    return Crossing(logs, slack=math.expm1(min(_MAX_EXPONENT, max(0.0, shortfall))))
