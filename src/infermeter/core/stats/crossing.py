"""Estimates the load at which a latency limit is just met, from trials at loads around it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from operator import mul
from statistics import fmean

from infermeter.core.stats.intervals import Estimate, from_logs
from infermeter.core.stats.student import critical_t

#: Trials further from the crossing than this, as a logarithm, only led the search there. They are not fitted.
_MAX_LOG_DISTANCE = 0.9
_MIN_TRIALS_FOR_INTERVAL = 5
#: How often the nearby trials are chosen again, around the latest estimate.
_REFITS = 3
#: A line through this many trials leaves a residual to judge their noise by.
_MIN_TRIALS_FOR_NOISE = 3
#: Trials say little about a load that is more than twice as high or as low as any of theirs.
_MAX_LOG_EXTRAPOLATION = math.log(2)
_LOG_TOLERANCE = 1e-3
#: The headroom's slope is taken over this distance to either side of the estimate, and counts as at least the minimum.
_SLOPE_LOG_STEP = 0.15
_MIN_DECLINE = 0.1


@dataclass(frozen=True)
class Trial:
    """A load that was tried, and what it suggests about other loads."""

    log_load: float
    #: Maps the logarithm of a load to its headroom: the logarithm of how many times slower the machine could be, and
    #: still keep to the limit. It falls as the load rises, and is negative where the limit is broken.
    headroom: Callable[[float], float]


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


def zero_of(falling: Callable[[float], float], low: float, high: float) -> float:
    """Return where a falling function reaches zero. That is minus or plus infinity if it is outside the bounds."""
    start, end = low, high
    while high - low > _LOG_TOLERANCE:
        middle = (low + high) / 2
        if falling(middle) > 0:
            low = middle
        else:
            high = middle
    if low == start:
        return -math.inf
    if high == end:
        return math.inf
    return (low + high) / 2


def crossing(trials: Mapping[int, Trial], ceiling: Crossing, alpha: float) -> Crossing:
    """Estimate the load at which the mean headroom of the trials near it is zero, or the ceiling if that is lower.

    `trials` maps a round to its trial. The ceiling is a load that is known not to be exceeded, whatever the headroom.
    """
    fit = _Fit(trials, ceiling, alpha)
    for _ in range(_REFITS):
        nearby = {
            round: trial for round, trial in trials.items() if abs(trial.log_load - fit.log_load) <= _MAX_LOG_DISTANCE
        }
        if len(nearby) < _MIN_TRIALS_FOR_NOISE or nearby.keys() == fit.trials.keys():
            break
        fit = _Fit(nearby, ceiling, alpha)
    return fit.crossing()


class _Fit:
    """The mean headroom of some trials, corrected for how it depends on the load at which they were measured.

    A trial's headroom assumes that requests take as long at any load as they did at its own. Where more load slows them
    down, trials at higher loads show less headroom at one and the same load. A least-squares line measures that.
    """

    def __init__(self, trials: Mapping[int, Trial], ceiling: Crossing, alpha: float) -> None:
        self.trials = trials
        self._ceiling = ceiling
        self._alpha = alpha
        log_loads = [trial.log_load for trial in trials.values()]
        self._centre = fmean(log_loads)
        self._lowest = min(log_loads) - _MAX_LOG_EXTRAPOLATION
        self._highest = max(log_loads) + _MAX_LOG_EXTRAPOLATION

        offsets = [log_load - self._centre for log_load in log_loads]
        mean_headroom = self._headroom(self._centre, slowdown=0.0)
        excesses = [trial.headroom(self._centre) - mean_headroom for trial in trials.values()]
        squares = sum(offset**2 for offset in offsets)
        have_different_loads = squares > _LOG_TOLERANCE**2
        slowdown = -sum(map(mul, offsets, excesses)) / squares if have_different_loads else 0.0
        self._residuals = [excess + slowdown * offset for excess, offset in zip(excesses, offsets)]

        #: The margins of error of the mean headroom and of the slowdown.
        self._margin = slowdown_margin = math.inf
        if have_different_loads and len(trials) >= _MIN_TRIALS_FOR_NOISE:
            degrees = len(trials) - 2
            noise = math.sqrt(sum(residual**2 for residual in self._residuals) / degrees)
            self._margin = critical_t(alpha, degrees) * noise / math.sqrt(len(trials))
            slowdown_margin = critical_t(alpha, degrees) * noise / math.sqrt(squares)
        # More load is not taken to speed requests up. Where it seems sure to, only the interval allows for that.
        self._most_slowdown = max(slowdown + slowdown_margin, 0.0)
        self._least_slowdown = slowdown - slowdown_margin
        if self._most_slowdown > 0:
            self._least_slowdown = max(self._least_slowdown, 0.0)
        slowdown = max(slowdown, 0.0)

        zero = zero_of(lambda log_load: self._headroom(log_load, slowdown), self._lowest, self._highest)
        #: The logarithm of the estimate.
        self.log_load = min(max(zero, self._lowest), self._highest, math.log(ceiling.value))

    def _headroom(self, log_load: float, slowdown: float) -> float:
        """Return the trials' mean headroom at a load, if it loses `slowdown` for each unit above their mean load."""
        mean_headroom = fmean([trial.headroom(log_load) for trial in self.trials.values()])
        return mean_headroom - slowdown * (log_load - self._centre)

    def crossing(self) -> Crossing:
        """Return the estimate by round, with the slack that makes its interval reach both bounds."""
        estimate = Crossing(self._logs_by_round(), slack=math.inf)
        is_among_trials = abs(self.log_load - self._centre) <= _MAX_LOG_DISTANCE / 2
        if len(self.trials) < _MIN_TRIALS_FOR_INTERVAL or math.isinf(self._margin) or not is_among_trials:
            return estimate
        across_rounds = from_logs(list(estimate.logs.values()), self._alpha)
        if not across_rounds.high:
            return estimate
        low, high = self._bounds()
        longer_arm = max(self.log_load - low, high - self.log_load)
        shortfall = longer_arm - math.log(across_rounds.high / across_rounds.value)
        return replace(estimate, slack=math.expm1(max(0.0, shortfall)))

    def _logs_by_round(self) -> dict[int, float]:
        """Return the logarithm of the load that each round alone suggests. Their mean is the estimate."""
        if self.log_load == math.log(self._ceiling.value):
            return self._ceiling.logs
        below = self._headroom(self.log_load - _SLOPE_LOG_STEP, self._least_slowdown)
        above = self._headroom(self.log_load + _SLOPE_LOG_STEP, self._least_slowdown)
        decline = max((below - above) / (2 * _SLOPE_LOG_STEP), _MIN_DECLINE)
        return {round: self.log_load + residual / decline for round, residual in zip(self.trials, self._residuals)}

    def _bounds(self) -> tuple[float, float]:
        """Return the logarithms of the loads between which the headroom may be zero, as Fieller's interval does."""
        slowdowns = (self._least_slowdown, self._most_slowdown)

        def least_headroom(log_load: float) -> float:
            """Return the lower bound of the headroom at a load."""
            return min(self._headroom(log_load, slowdown) for slowdown in slowdowns) - self._margin

        def most_headroom(log_load: float) -> float:
            """Return the upper bound of the headroom at a load."""
            return max(self._headroom(log_load, slowdown) for slowdown in slowdowns) + self._margin

        low = zero_of(least_headroom, self._lowest, self._highest)
        high = zero_of(most_headroom, self._lowest, self._highest)
        ceiling = self._ceiling.estimate(self._alpha)
        if ceiling.low and ceiling.high:
            return min(low, math.log(ceiling.low)), min(high, math.log(ceiling.high))
        return low, high
