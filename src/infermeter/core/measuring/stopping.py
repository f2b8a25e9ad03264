"""After each round: which candidates are decided, and whether to go on."""

from __future__ import annotations

from infermeter.core.analysis.metrics import latency_estimate
from infermeter.core.analysis.pairing import Pair, pair_up
from infermeter.core.analysis.series import judged, series_of
from infermeter.core.analysis.settling import forecast, is_blunt, open_pairs
from infermeter.core.analysis.totals import calls_timed
from infermeter.core.measuring.schedule import Schedule
from infermeter.core.spec.gates import threshold_of
from infermeter.core.spec.settings import DEFAULT_UNCERTAINTY, Rules, SamplingSettings
from infermeter.core.spec.trace import Trace
from infermeter.core.stats.sequential import FIRST_LOOK, Looks, gate_state

_HOPELESS = 0.1
# A gate whose estimate is this many times its limit does not stay undecided with fewer rounds than this.
_LARGE_EXCESS = 2.0
_ROUNDS_FOR_LARGE_EXCESS = 15


class Stopping:
    def __init__(
        self, schedule: Schedule, effort: SamplingSettings, rules: Rules, alpha: float, least_rounds: int
    ) -> None:
        """`least_rounds` are taken even if they exceed the time budget, unless the user fixed the sample count."""
        self._schedule, self._effort, self._rules = schedule, effort, rules
        self._least_rounds = least_rounds
        self._looks = Looks.plan(alpha, schedule.rounds, schedule.is_dear)
        #: The error that an interval may have at the latest look.
        self.alpha = alpha

    def is_last(self, done: int, spent: float, projected: float) -> bool:
        """`projected` is what would be spent after another round like the last."""
        schedule = self._schedule
        if schedule.samples:
            return done >= schedule.rounds or (projected > schedule.budget and self._effort.time is not None)
        if done < self._least_rounds:
            return False
        # A default budget is stretched a little, rather than miss the first look.
        is_short = not self._effort.time and done < min(FIRST_LOOK, schedule.rounds) and spent < schedule.budget
        return projected > schedule.budget and not is_short

    def extend_for_regression(self, baseline: Trace, candidates: list[Trace], done: int) -> bool:
        """Add rounds if the time ran out on an undecided gate that is far over its limit, and return whether it did.

        That adds one look. A gate trips on one side of a two-sided interval, so it has the error rate to spare.
        """
        if self._schedule.samples or done >= _ROUNDS_FOR_LARGE_EXCESS:
            return False
        alpha = self._looks.spend(done, last=True)
        assert alpha is not None
        for candidate in candidates:
            for name, pair in pair_up(baseline, candidate, alpha, self._rules).items():
                threshold = threshold_of(name, self._rules)
                if threshold is None or gate_state(pair.ratio, threshold) != "undecided":
                    continue
                if pair.ratio.value > _LARGE_EXCESS * (1 + threshold):
                    self._least_rounds = _ROUNDS_FOR_LARGE_EXCESS
                    return True
        return False

    def is_precise(self, trace: Trace, done: int) -> bool:
        """Of a side that is measured alone."""
        if self._schedule.samples or done < FIRST_LOOK:
            return False
        series = series_of(trace.blocks)
        estimates = (latency_estimate(series[name], self._rules.confidence) for name in judged(series))
        return all(each.half_width <= (self._effort.uncertainty or DEFAULT_UNCERTAINTY) for each in estimates)

    def look(self, baseline: Trace, candidates: list[Trace], done: int, is_last: bool) -> None:
        """Where a look is planned, each candidate that needs no more rounds gets its `alpha`."""
        alpha = None if self._schedule.samples else self._looks.spend(done, is_last)
        if alpha is None:
            return
        self.alpha = alpha
        for candidate in candidates:
            if is_last or self._is_settled(baseline, candidate, alpha, done):
                candidate.alpha = alpha

    def _is_settled(self, baseline: Trace, candidate: Trace, alpha: float, done: int) -> bool:
        pairs = pair_up(baseline, candidate, alpha, self._rules)
        names = open_pairs(pairs, self._rules, self._effort.uncertainty, calls_timed(candidate.blocks))
        return all(self._is_hopeless(name, pairs[name], alpha, done) for name in names)

    def _is_hopeless(self, name: str, pair: Pair, alpha: float, done: int) -> bool:
        """Whoever sets a time, a precision or a gate wants the whole budget tried."""
        if self._effort.time or self._effort.uncertainty or self._rules.has_gate:
            return False
        if self._schedule.is_dear and is_blunt(pair.ratio):  # among so few calls, one disturbed pair does that
            return False
        rounds = self._schedule.rounds
        found = forecast(name, pair, self._rules) if pair.replicates == pair.rounds else None
        at_the_end = pair.alpha / alpha * (self._looks.spend(rounds, True) or alpha)
        return found is not None and found.going_on(max(rounds, done), at_the_end) < _HOPELESS
