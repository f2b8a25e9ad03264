"""The stopping rule. After each round it says which candidates are decided, and whether to go on."""

from __future__ import annotations

import math
from dataclasses import dataclass

from infermeter.core.analysis.metrics import latency_estimate
from infermeter.core.analysis.pairing import Pair, pair_up
from infermeter.core.analysis.series import judged_series, series_of
from infermeter.core.analysis.settling import forecast, is_blunt, open_pairs
from infermeter.core.analysis.totals import calls_timed
from infermeter.core.measuring.schedule import Schedule
from infermeter.core.spec.gates import threshold_of
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.settings import DEFAULT_UNCERTAINTY, Rules, SamplingSettings
from infermeter.core.spec.trace import Trace
from infermeter.core.stats.intervals import Estimate
from infermeter.core.stats.sequential import FIRST_LOOK, Looks, gate_state

#: Sampling stops once the rest of the default budget has less than this chance of settling a comparison.
_MIN_CHANCE_TO_SETTLE = 0.1
#: The same for a test that looks unchanged, among the many of a suite.
_MIN_CHANCE_IN_A_SUITE = 0.5
#: A gate whose estimate is this many times its limit does not stay undecided with fewer rounds than this.
_LARGE_EXCESS = 2.0
_ROUNDS_FOR_LARGE_EXCESS = 15
#: Where a schedule allows overtime, this share of the error rate is kept for its looks.
_OVERTIME_ALPHA_SHARE = 0.25
#: A test is no suspect while its estimate is under this share of its gate's limit.
_UNSUSPICIOUS_SHARE = 0.5


@dataclass(frozen=True)
class _Gate:
    """The ratio of one gated metric, with the share by which it may exceed 1."""

    metric: str
    ratio: Estimate
    threshold: float

    @property
    def state(self) -> str:
        """Whether the gate has passed, has tripped or is undecided."""
        return gate_state(self.ratio, self.threshold)

    @property
    def excess(self) -> float:
        """The estimate as a multiple of the largest allowed ratio."""
        return self.ratio.value / (1 + self.threshold)


class StoppingRule:
    """Decides when sampling ends, and shares the error rate among the looks that are taken until then.

    `min_rounds` are taken even if they exceed the time budget, unless the user fixed the sample count.
    """

    def __init__(
        self, schedule: Schedule, settings: SamplingSettings, rules: Rules, alpha: float, min_rounds: int
    ) -> None:
        self._schedule = schedule
        self._settings = settings
        self._rules = rules
        self._min_rounds = min_rounds
        allows_overtime = schedule.overtime > 1 and rules.has_gate
        self._overtime_alpha = _OVERTIME_ALPHA_SHARE * alpha if allows_overtime else 0.0
        self._is_in_overtime = False
        self._looks = Looks.plan(alpha - self._overtime_alpha, schedule.rounds, schedule.has_long_calls)
        #: The error that an interval may have at the latest look.
        self.alpha = alpha

    def is_last_round(self, rounds_done: int, spent_seconds: float, projected_seconds: float) -> bool:
        """Return whether the schedule allows no more rounds. `projected_seconds` would be spent after one more."""
        schedule = self._schedule
        would_exceed_budget = projected_seconds > schedule.budget
        if schedule.samples:
            return rounds_done >= schedule.rounds or (would_exceed_budget and self._settings.time is not None)
        if rounds_done < self._min_rounds:
            return False
        # A default budget is stretched a little, rather than miss the first look.
        is_before_first_look = rounds_done < min(FIRST_LOOK, schedule.rounds)
        may_stretch = not self._settings.time and is_before_first_look and spent_seconds < schedule.budget
        return would_exceed_budget and not may_stretch

    def extend_for_regression(self, baseline: Trace, candidates: list[Trace], rounds_done: int) -> bool:
        """Add rounds if the time ran out on an undecided gate that looks tripped, and return whether it did.

        Overtime has an error rate of its own. Without it, only a gate that is far over its limit gets one more look:
        a gate trips on one side of a two-sided interval, so it has the error rate to spare.
        """
        if self._schedule.samples or self._is_in_overtime or not self._rules.has_gate:
            return False
        gates = self._gates_at_last_look(baseline, candidates, rounds_done)
        undecided = [gate for gate in gates if gate.state == "undecided"]
        has_tripped = any(gate.state == "tripped" for gate in gates)
        if self._overtime_alpha and not has_tripped and any(self._deserves_overtime(gate) for gate in undecided):
            self._is_in_overtime = True
            self._min_rounds = self._schedule.overtime * rounds_done
            self._looks = Looks.plan(self._overtime_alpha, self._min_rounds, after=rounds_done)
            return True
        if any(gate.excess > _LARGE_EXCESS for gate in undecided) and rounds_done < _ROUNDS_FOR_LARGE_EXCESS:
            self._min_rounds = _ROUNDS_FOR_LARGE_EXCESS
            return True
        return False

    def _deserves_overtime(self, gate: _Gate) -> bool:
        """Return whether an undecided gate is suspicious enough for overtime.

        A few stalls of a busy machine often push a mean over its limit. So a mean must be over it by at least half
        of what the narrower interval at the end of overtime would need to trip the gate.
        """
        if gate.metric != MEAN or not gate.ratio.low:
            return gate.excess > 1
        final_reach = math.log(gate.ratio.value / gate.ratio.low) / math.sqrt(self._schedule.overtime)
        return math.log(gate.excess) > final_reach / 2

    def _gates_at_last_look(self, baseline: Trace, candidates: list[Trace], rounds_done: int) -> list[_Gate]:
        """Return each gate as it would stand if sampling ended now."""
        alpha = self._looks.spend(rounds_done, last=True)
        assert alpha is not None
        gates = []
        for candidate in candidates:
            gates += self._gates_of(pair_up(baseline, candidate, alpha, self._rules))
        return gates

    def _gates_of(self, pairs: dict[str, Pair]) -> list[_Gate]:
        """Return the gate of each of a candidate's metrics that has one."""
        gates = []
        for metric, pair in pairs.items():
            threshold = threshold_of(metric, self._rules)
            if threshold is not None:
                gates.append(_Gate(metric, pair.ratio, threshold))
        return gates

    def is_precise(self, trace: Trace, rounds_done: int) -> bool:
        """Return whether the intervals of a side that is measured alone are as narrow as the user wants them."""
        if self._schedule.samples or rounds_done < FIRST_LOOK:
            return False
        series = series_of(trace.blocks)
        max_half_width = self._settings.uncertainty or DEFAULT_UNCERTAINTY
        estimates = (latency_estimate(series[metric], self._rules.confidence) for metric in judged_series(series))
        return all(estimate.half_width <= max_half_width for estimate in estimates)

    def mark_decided(self, baseline: Trace, candidates: list[Trace], rounds_done: int, is_last: bool) -> None:
        """If a look is planned after this round, set the `alpha` of each candidate that needs no more rounds."""
        if self._schedule.samples:
            return
        alpha = self._looks.spend(rounds_done, is_last)
        if alpha is None:
            return
        self.alpha = alpha
        for candidate in candidates:
            if is_last or self._is_settled(baseline, candidate, alpha, rounds_done):
                candidate.alpha = alpha

    def _is_settled(self, baseline: Trace, candidate: Trace, alpha: float, rounds_done: int) -> bool:
        """Return whether each of a candidate's metrics is decided, or is unlikely ever to be."""
        pairs = pair_up(baseline, candidate, alpha, self._rules)
        if self._overtime_alpha and any(gate.state == "tripped" for gate in self._gates_of(pairs)):
            return True
        undecided = open_pairs(pairs, self._rules, self._settings.uncertainty, calls_timed(candidate.blocks))
        return all(self._is_hopeless(metric, pairs[metric], alpha, rounds_done) for metric in undecided)

    def _may_give_up(self, metric: str, pair: Pair, rounds_done: int) -> bool:
        """Return whether sampling may end on this metric while it is undecided, before the budget does.

        Whoever sets a time, an uncertainty or a gate wants the whole budget tried. But in a suite, whose suspects get
        overtime, a test may be left once half of its rounds show nothing suspicious.
        """
        if self._settings.time or self._settings.uncertainty or self._rules.fail_if_undecided:
            return False
        if not self._rules.has_gate:
            return True
        if not self._overtime_alpha or rounds_done < self._schedule.rounds / 2:
            return False
        return pair.ratio.value < 1 + _UNSUSPICIOUS_SHARE * (threshold_of(metric, self._rules) or 0.0)

    def _is_hopeless(self, metric: str, pair: Pair, alpha: float, rounds_done: int) -> bool:
        """Return whether the rest of the default budget is unlikely to decide this metric's comparison."""
        if not self._may_give_up(metric, pair, rounds_done):
            return False
        if self._schedule.has_long_calls and is_blunt(pair.ratio):
            return False  # among so few calls, one disturbed pair makes an interval that wide
        rounds = self._min_rounds if self._is_in_overtime else self._schedule.rounds
        outlook = forecast(metric, pair, self._rules) if pair.replicates == pair.rounds else None
        last_look_alpha = self._looks.spend(rounds, True) or alpha
        final_alpha = pair.alpha / alpha * last_look_alpha
        min_chance = _MIN_CHANCE_IN_A_SUITE if self._overtime_alpha else _MIN_CHANCE_TO_SETTLE
        return outlook is not None and outlook.going_on(max(rounds, rounds_done), final_alpha) < min_chance
