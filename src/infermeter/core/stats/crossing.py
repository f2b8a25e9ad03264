"""The load at which a limit is just kept, from trials at loads around it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from infermeter.core.stats.intervals import Estimate, from_logs
from infermeter.core.stats.student import critical_t

#: Trials further from the crossing than this, as a logarithm, only led the search there.
NEAR = 0.6
FEWEST_TRIALS = 5


@dataclass(frozen=True)
class Crossing:
    #: By round: the logarithm of what that round alone shows.
    logs: dict[int, float]
    #: The share by which an interval must widen, for an error that the rounds' spread does not show.
    slack: float = 0.0

    @property
    def value(self) -> float:
        return math.exp(fmean(self.logs.values()))

    def estimate(self, alpha: float) -> Estimate:
        if math.isinf(self.slack):
            return Estimate(self.value)
        return from_logs(list(self.logs.values()), alpha).widened(self.slack)

    def over(self, baseline: Crossing, alpha: float) -> tuple[Estimate, int]:
        """Their ratio, from the rounds that both have; and the number of those."""
        logs = [log - baseline.logs[round] for round, log in self.logs.items() if round in baseline.logs]
        ratio, slack = self.value / baseline.value, math.hypot(self.slack, baseline.slack)
        paired = from_logs(logs, alpha) if logs and slack < math.inf else Estimate(ratio)
        if not (paired.low and paired.high):
            return Estimate(ratio), len(logs)
        return Estimate(ratio, min(ratio, paired.low), max(ratio, paired.high)).widened(slack), len(logs)


def crossing(trials: Mapping[int, tuple[float, float]], alpha: float) -> Crossing:
    """Each round gives its load, and a guess at the crossing that is right where the two are equal.

    A guess may point too far or not far enough. The line through the guesses tells by how much.
    """
    points = {round: (math.log(load), math.log(guess / load)) for round, (load, guess) in trials.items()}
    latest = {round: sum(points[round]) for round in sorted(points)[-2:]}
    found = Crossing(latest, math.inf)
    for _ in range(3):
        near = {round: point for round, point in points.items() if abs(point[0] - math.log(found.value)) <= NEAR}
        found = _fitted(near, alpha) if len(near) > 2 else found
    return found


def _fitted(points: Mapping[int, tuple[float, float]], alpha: float) -> Crossing:
    count = len(points)
    middle, height = (fmean(each) for each in zip(*points.values()))
    squares = sum((x - middle) ** 2 for x, _ in points.values())
    unfitted = Crossing({round: x + y for round, (x, y) in points.items()}, math.inf)
    if squares < 1e-9:
        return unfitted
    fall = -sum((x - middle) * (y - height) for x, y in points.values()) / squares
    noise = math.sqrt(sum((y - height + fall * (x - middle)) ** 2 for x, y in points.values()) / (count - 2))
    reach = critical_t(alpha, count - 2) * noise
    if fall <= reach / math.sqrt(squares):  # no load is sure to be worse than another
        return unfitted
    # Fieller's interval, by its longer arm.
    doubt, away = reach**2 / squares / fall**2, abs(height / fall)
    arm = (away * doubt + reach / fall * math.sqrt((1 - doubt) / count + away**2 / squares)) / (1 - doubt)
    logs = {round: x + y / fall for round, (x, y) in points.items()}
    if count < FEWEST_TRIALS or away > NEAR / 2:
        return Crossing(logs if away <= NEAR else unfitted.logs, math.inf)
    shown = from_logs(list(logs.values()), alpha)
    return Crossing(logs, math.expm1(min(50.0, max(0.0, arm - math.log((shown.high or 0) / shown.value)))))
