"""The search: screen the candidates, judge the leaders, adjust them, race the best, and confirm one."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count, groupby

from infermeter.core.planning.request import Point
from infermeter.core.spec import registry
from infermeter.core.spec.load import limits_of
from infermeter.core.spec.record import Result
from infermeter.core.stats.queueing import statistic
from infermeter.report.ranking import as_clause
from infermeter.search.tuning.report import in_words, times_better
from infermeter.search.tuning.space import Entry, Space
from infermeter.search.tuning.steps import NO_TIME, Outcome, Steps
from infermeter.search.tuning.trials import SAME, Trial, times

#: A simpler candidate wins if it is within this of the fastest.
_TIE = 0.03
#: Candidates within this of the leader get their settings tried, and enter the race.
_CLOSE = 0.15
_MOST_ADJUSTED, _MOST_RACED = 2, 3
#: So many leaders may fail the confirming run in turn, even once the budget is spent.
_LEAST_CONFIRMED = 3
#: A quantised candidate is repaired if it drops under this many limits, and is this much faster than the leader.
_JUST_FAILS, _WORTH_REPAIR = 8.0, 1.15
#: The shares of its layers that then stay in float, one try after the other.
_KEPT_SHARES = (0.15, 0.4)
_FOR_REPAIRS = 0.2
#: The share of the budget that is kept back for confirming, and for the settings and the race before that.
_FOR_THE_END, _FOR_SETTINGS = 0.15, 0.2
_DEAR = 20.0
_NOT_JUDGED = "It was not run on all the real inputs, as it did not lead."


def _sizes_the_inputs(option: str) -> bool:
    return "question" in registry.options()[option].changes


class Search:
    def __init__(self, space: Space, steps: Steps, budget: float, tell: Callable[[str], None]) -> None:
        self._space, self._steps, self._budget, self._tell = space, steps, budget, tell
        self._goal, self._margin = space.situation.goal, space.request.rules.margin
        self.baseline = Trial({}, "right")
        self.trials = [self.baseline]
        self.ties: list[Trial] = []
        #: The run that the answer rests on.
        self.confirmation: Outcome | None = None
        self._start = self.baseline
        self._judging = 0.0

    def leader(self) -> Trial:
        """Of those that are known to be right."""
        right = [each for each in self.trials if each.may_win and (each.form or each).state == "right"]
        return min(right or [self.baseline], key=lambda each: each.ratio.value)

    def untried(self, winner: Trial) -> list[str]:
        """Return the candidates that there was no time to measure, or to judge though they look better."""
        unjudged = (each for each in self._contenders() if (each.form or each).state == "unjudged")
        hopeful = [each for each in unjudged if each.ratio.value * (1 + _TIE) < winner.ratio.value]
        is_spent = self._spare() <= 0
        return [each.change for each in self.trials if each.is_untried or (is_spent and each in hopeful)]

    def _contenders(self) -> list[Trial]:
        return sorted((each for each in self.trials if each.may_win), key=lambda each: each.ratio.value)

    def _spare(self, more: float = 0.0) -> float:
        """The seconds that can be spent before the final run."""
        return self._steps.left - (_FOR_THE_END + more) * self._budget - min(self._judging, 0.2 * self._budget)

    def run(self, baseline: Result) -> Trial:
        space = self._space
        self.baseline.result = baseline
        self._check_baseline(baseline)
        self._screen(self.baseline, space.listed())
        start = self._judged_leader()
        if (batched := space.batched(start.point)) != start.point:
            self._screen(start, [Entry(batched)], is_setting=True)
            start = self.trials[-1] if self.trials[-1].may_win else start
        self._start = start
        self._try_forms(space.forms(start.point))
        self._repair()
        best = self._judged_leader().ratio.value
        close = [each for each in self._contenders() if each.ratio.value <= best * (1 + _CLOSE)]
        for each in sorted(close, key=lambda each: each.state != "right")[:_MOST_ADJUSTED]:
            self._adjust(each)
        return self._confirmed()

    def _try_forms(self, entries: list[Entry]) -> None:
        lossy = [each for each in entries if self._space.is_lossy(each.point) and not each.obstacle]
        total = sum(1 / place for place in range(1, len(lossy) + 1))
        # The cheapest get most. A false `kept` needs only one of an interval's two ends to be wrong, hence the 2.
        shares = {e.change: min(1.0, 2 * (1 - _FOR_REPAIRS) / total / at) for at, e in enumerate(lossy, 1)}
        is_spread = bool(self._space.request.effort.cluster)
        for _, same in groupby(entries, lambda each: (each.seconds > _DEAR) if is_spread else id(each)):
            self._screen(self._start, [self._unless_hopeless(each) for each in same], shares=shares)

    def _unless_hopeless(self, entry: Entry) -> Entry:
        if entry.obstacle or entry.seconds <= _DEAR * 0.5:
            return entry
        if self._space.is_lossy(entry.point) and not self._space.situation.has_data and entry.seconds > _DEAR:
            return replace(entry, obstacle="it cannot win without --data")
        exact = (
            min(each.ratio.value for each in self.trials if each.may_win and not each.is_lossy)
            if self._start.may_win
            else 1
        )
        hope = exact / entry.most_gain
        if any(each.ratio.value < hope for each in self._contenders()) and self._judged_leader().ratio.value < hope:
            return replace(entry, obstacle="it takes long to build, and could hardly win")
        return entry

    def _screen(
        self,
        reference: Trial,
        entries: Sequence[Entry],
        is_setting: bool = False,
        shares: dict[str, float] | None = None,
    ) -> list[Trial]:
        known, made = {each.change for each in self.trials}, list[Trial]()
        entries = [each for each in entries if each.change not in known]
        size = len(entries) if self._space.request.effort.cluster else 1
        for together in (entries[at : at + size] for at in range(0, len(entries), max(1, size))):
            spare, wanted = self._spare(0.0 if is_setting else _FOR_SETTINGS), []
            for entry in together:
                if entry.obstacle:
                    self.trials.append(Trial(entry.point, "skipped", entry.obstacle))
                elif entry.seconds >= spare:
                    self.trials.append(Trial(entry.point, "skipped", NO_TIME, is_untried=True))
                else:
                    wanted.append(entry)
            self._steps.note = f"Best so far: {self._words(self.leader())}"
            outcomes = self._steps.screen(reference.point, [each.point for each in wanted], spare) if wanted else []
            for entry, outcome in zip(wanted, outcomes):
                share = (shares or {}).get(entry.change) or (reference.share if is_setting else 1 / len(entries))
                made.append(self._trial(entry.point, reference, outcome, is_setting, share))
                self.trials.append(made[-1])
                self._tell(f"{self._words(made[-1])}{made[-1].reason and ': ' + made[-1].reason}")
        return made

    def _words(self, trial: Trial) -> str:
        is_measured = trial.point and trial.state not in ("failed", "skipped")
        return in_words(trial.change) + (
            f", about {times_better(trial.ratio.value, self._goal)}" if is_measured else ""
        )

    def _trial(self, point: Point, reference: Trial, outcome: Outcome, is_setting: bool, share: float) -> Trial:
        trial = Trial(point, "right", result=outcome.result, is_lossy=self._space.is_lossy(point))
        trial.share = share if trial.is_lossy else Trial.share
        if not (ratio := outcome.ratio(self._goal)):
            trial.fail(replace(outcome, fault=outcome.fault or f"its {self._goal} could not be measured"))
            return trial
        trial.ratio = times(reference.ratio, ratio)
        self._take_screening(trial, reference, outcome, is_setting)
        if trial.may_win and outcome.result and (broken := self._broken_limit(outcome.result)):
            trial.state, trial.reason = "over_limit", broken
        if reference is self.baseline and outcome.base:
            self._check_baseline(outcome.base)
        return trial

    def _take_screening(self, trial: Trial, reference: Trial, outcome: Outcome, is_setting: bool) -> None:
        """Decide whether a candidate stays in the search. Only the confirming run can make it the winner."""
        lead = outcome.lead
        if self._space.situation.has_data:
            self._take_screening_on_data(trial, reference, outcome, is_setting)
        elif self._changes_inputs(trial.point, reference.point):
            # Another batch has other outputs, so what holds for the same candidate on the reference's batch holds.
            alike = {axis: value for axis, value in trial.point.items() if not _sizes_the_inputs(axis[0])}
            alike.update({axis: value for axis, value in reference.point.items() if _sizes_the_inputs(axis[0])})
            twin = next((each for each in self.trials if each.point == alike), None)
            trial.note(lead)
            if twin:
                trial.inherit(twin)
            elif not self._space.request.effort.allow_different_outputs:
                trial.state, trial.reason = "open", "its outputs were not compared at this batch size"
        else:
            trial.take_verdict(outcome)

    def _take_screening_on_data(self, trial: Trial, reference: Trial, outcome: Outcome, is_setting: bool) -> None:
        """A screening runs too few of the real inputs to judge. It shows only an error where none is expected."""
        lead, request = outcome.lead, self._space.request
        expects_error = trial.is_lossy or request.rules.limits_quality or request.effort.allow_different_outputs
        has_fault = lead.output_check and lead.output_check.is_fault
        if has_fault or (lead.correct == "no" and not expects_error):
            trial.take_verdict(outcome)
            return
        trial.outputs, trial.correct, trial.correct_reason = lead.outputs, "unknown", _NOT_JUDGED
        if trial.is_lossy or lead.correct == "no":
            trial.state, trial.form = "unjudged", (reference.form or reference) if is_setting else None

    def _changes_inputs(self, point: Point, reference: Point) -> bool:
        axes = point.keys() | reference.keys()
        return any(_sizes_the_inputs(axis[0]) and point.get(axis) != reference.get(axis) for axis in axes)

    def _check_baseline(self, result: Result) -> None:
        broken = self._broken_limit(result)
        self.baseline.state, self.baseline.reason = "over_limit" if broken else "right", broken

    def _broken_limit(self, result: Result) -> str:
        """By the estimate, as a screening has too few requests to be sure."""
        values = [value for block in result.samples if block.phase == "timed" for value in block.values]
        limits = limits_of(self._space.base.limit)
        return next(
            (f"it breaks the limit on {e.name}" for e in limits if statistic(values, e.percent) > e.seconds), ""
        )

    def _judge(self, trial: Trial) -> None:
        began = time.monotonic()
        # The quickest that gives the baseline's outputs stands in for it, until the final run.
        alike = (each.point for each in self._contenders() if not each.is_lossy and each.outputs == "match")
        reference = next(alike, {} if self._start.is_lossy else self._start.point)
        trial.take_verdict(self._steps.judge(reference, trial.point, trial.share))
        self._judging = max(self._judging, time.monotonic() - began)
        verdict = as_clause(trial.correct_reason) or trial.reason
        self._tell(f"{in_words(trial.change)}: {verdict}")

    def _judged_leader(self) -> Trial:
        """Judging is dear, so only a candidate that would lead gets it."""
        while (contenders := self._contenders()) and (first := contenders[0].form or contenders[0]).state == "unjudged":
            if self._spare() <= 0 and self._judging:
                break
            self._judge(first)
        return self.leader()

    def _just_fails(self, trial: Trial) -> bool:
        if trial.state not in ("lost", "open") or not (trial.quality and self._space.case(trial.point).quantize):
            return False
        shows_layers = bool(registry.runtime(self._space.runtime(trial.point)).layer_tap)
        return shows_layers and 0 < trial.quality.drop < _JUST_FAILS * (trial.quality.limit or 0.0)

    def _repair(self) -> None:
        """Keep in float the layers that lose most, of the fastest quantised candidate that just fails."""
        best = self._judged_leader().ratio.value
        failed = [each for each in self.trials if self._just_fails(each) and each.ratio.value * _WORTH_REPAIR < best]
        if not failed or self._spare(_FOR_SETTINGS) <= 2 * self._judging:
            return
        worst = self._steps.worst_layers((fastest := min(failed, key=lambda each: each.ratio.value)).point)
        for layers in sorted({math.ceil(share * len(worst)) for share in _KEPT_SHARES} - {0, len(worst)}):
            if entry := self._space.with_float_layers(fastest.point, worst[:layers]):
                made = self._screen(self._start, [entry], shares={entry.change: 2 * _FOR_REPAIRS / len(_KEPT_SHARES)})
                if not made or made[0].ratio.value >= best or self._judged_leader() is made[0]:
                    return

    def _adjust(self, trial: Trial) -> None:
        """One setting after the other, each from the best so far."""
        for changes in self._space.settings():
            tried = self._screen(trial, self._space.varied(trial.point, changes), is_setting=True)
            trial = min([trial, *(each for each in tried if each.may_win)], key=lambda each: each.ratio.value)

    def _raced(self) -> Trial:
        """The simplest of those that are about as fast as the fastest."""
        leader = self._judged_leader()
        near = [
            each for each in self._contenders()
            if each is not leader and (each.form or each).state == "right"
            and min(each.ratio.value / (1 + _CLOSE), each.ratio.low or 0.0) <= leader.ratio.value
        ][:_MOST_RACED]  # fmt: skip
        if near and self._spare() > 0 and leader is not self.baseline:
            rivals = [each for each in near if each is not self.baseline]
            outcomes = self._steps.race(leader.point, [each.point for each in rivals], self._spare()) if rivals else []
            for each, ratio in zip(rivals, (outcome.ratio(self._goal) for outcome in outcomes)):
                each.ratio = times(replace(SAME, value=leader.ratio.value), ratio) if ratio else each.ratio
        fastest = min((leader, *near), key=lambda each: each.ratio.value).ratio.value
        picked = min((e for e in (leader, *near) if e.ratio.value <= fastest * (1 + _TIE)), key=lambda e: e.simplicity)
        lows = {each: each.ratio.value if each is leader else each.ratio.low or 0.0 for each in (leader, *near)}
        self.ties = [each for each in lows if each is not picked and lows[each] <= picked.ratio.value * (1 + _TIE)]
        return picked

    def _confirmed(self) -> Trial:
        """A search flatters its winner, so that is measured again. Only a fault of its own gives another a try."""
        for tries in count():
            if (trial := self._raced()) is self.baseline:
                break
            if tries >= _LEAST_CONFIRMED and self._steps.left <= 0:
                trial.is_untried = True
                break
            self._steps.note = f"Confirming {in_words(trial.change)}"
            self.confirmation = outcome = self._steps.confirm(trial.point, trial.share, self._space.is_saved)
            # Without real inputs, outputs cannot be compared across batch sizes. Its screening then stands.
            is_comparable = self._space.situation.has_data or not self._changes_inputs(trial.point, {})
            if is_comparable or not outcome.comparisons:
                trial.take_verdict(outcome)
            if trial.may_win and not outcome.ratio(self._goal):
                trial.fail(replace(outcome, fault=f"its {self._goal} could not be measured"))
            if not (trial.may_win and outcome.result and (ratio := outcome.ratio(self._goal))):
                continue
            trial.ratio, trial.result, self.baseline.result = ratio, outcome.result, outcome.base
            if broken := self._broken_limit(outcome.result):
                trial.state, trial.reason = "over_limit", broken
                continue
            self._check_baseline(self.baseline.result or outcome.result)
            if self._goal == "latency" and (outcome.comparisons or {})["mean_latency"].verdict == "slower":
                trial.state, trial.reason = "stalls", "some of its calls stall, so that it is slower in total"
                continue
            if ((ratio.high or math.inf) < 1 and ratio.value < 1 - self._margin) or not self.baseline.may_win:
                return trial
            self.ties = [trial] * ((ratio.low or 0.0) <= 1)
            if ratio.value < 1 - _CLOSE:
                trial.reason = "the final run was too noisy to show it. Give a longer --time"
            return self.baseline
        self.ties = [each for each in self.ties if each.may_win]
        return self.baseline
