"""The quality pass. After timing, each side answers the same real inputs until the verdicts are known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from infermeter.analysis.quality import Scores, is_decided
from infermeter.engine.measuring.workers import Failure, Worker, Workers
from infermeter.errors import UsageError
from infermeter.spec import registry
from infermeter.spec.case import Case
from infermeter.spec.effort import Effort, Rules
from infermeter.spec.messages import Answer, Answered
from infermeter.spec.quality import DATA
from infermeter.spec.trace import Outcome
from infermeter.stats.drops import plan_looks

#: After how many inputs the first look comes. One of the dear kinds holds many tokens.
_FIRST_LOOK, _FIRST_OF_DEAR = 100, 25
_LONGEST_STRETCH = 1000
_DEAR = ("language model", "transcripts")


class QualityPass:
    def __init__(
        self, cases: Sequence[Case], outcome: Outcome, workers: Workers, progress: Callable[[str, float], None]
    ) -> None:
        self._workers, self._progress = workers, progress
        self._cases = [
            replace(case, workload=registry.workload(case.workload).judged_as or case.workload) for case in cases
        ]
        self._about = {side: each.facts.get(DATA) for side, each in enumerate(outcome.traces) if not each.error}
        self._in_turn = outcome.method == "alternating"
        self._open: dict[int, Worker] = {}
        self._file = workers.scratch / "answers"

    def run(self, effort: Effort, rules: Rules, alpha: float) -> dict[int, Scores]:
        """By side. `alpha` is the chance with which each verdict may be wrong."""
        base, *others = self._about or [0]
        if not (ours := self._about.get(base)):
            return {}
        scores = {side: self._blank(base, side, effort.same_model) for side in others if self._about[side]}
        count = min(about["inputs"] for about in self._about.values() if about)
        first = _FIRST_OF_DEAR if ours["kind"] in _DEAR else _FIRST_LOOK
        waiting, start = [side for side in scores if not scores[side].reason], 0
        try:
            for stop, error in [(count, alpha)] if effort.all_inputs else plan_looks(count, first, alpha):
                while waiting and start < stop:
                    self._progress("judging quality", start / count)
                    open_sides = {side: scores[side] for side in waiting}
                    start = self._stretch(base, open_sides, start, min(stop, start + _LONGEST_STRETCH))
                    waiting = [side for side in waiting if not scores[side].reason]
                for side in list(waiting):
                    scores[side].alpha = error
                    scores[side].available = scores[side].inputs if stop == count else scores[side].available
                    if is_decided(scores[side], rules):
                        waiting.remove(side)
                        self._close(side)
        finally:
            for side in list(self._open):
                self._close(side)
            self._file.unlink(missing_ok=True)
        return scores

    def _blank(self, base: int, side: int, same_model: bool) -> Scores:
        ours, theirs = self._cases[base], self._cases[side]
        about = [self._about[base] or {}, self._about[side] or {}]
        reason = ""
        if about[0]["digest"] != about[1]["digest"]:
            reason = "the sides got different inputs. Give both the same --data and --seed"
        elif ours.random_weights or theirs.random_weights:
            reason = "random weights say nothing of how the trained model answers. Leave out --random-weights"
        return Scores(
            available=min(each["inputs"] - each.get("set_aside", 0) for each in about),
            own_name=str(ours.metric).rpartition(":")[2],
            two_models=ours.model != theirs.model and not same_model,
            is_labelled=bool(about[0].get("labelled")),
            reason=reason,
        )

    def _stretch(self, base: int, scores: dict[int, Scores], start: int, stop: int) -> int:
        """How far the baseline got."""
        try:
            answered = self._ask(base, Answer(start, stop, str(self._file), True))
        except (Failure, UsageError) as error:
            for each in scores.values():
                each.reason = str(error).rstrip(".")
            return stop
        for side, each in scores.items():
            each.is_steady &= answered.is_steady
            try:
                each.add(self._ask(side, Answer(start, answered.stop, str(self._file), False)).scored)
            except (Failure, UsageError) as error:
                each.reason = str(error).rstrip(".")
                self._close(side)
        return answered.stop

    def _ask(self, side: int, request: Answer) -> Answered:
        if side not in self._open:
            if self._in_turn:
                self._workers.keep([self._cases[side]])
            self._open[side] = self._workers.open(self._cases[side], fingerprint=False).worker
        worker = self._open[side]
        worker.resume()
        reply = worker.ask(request)
        self._close(side) if self._in_turn else worker.pause()
        return reply

    def _close(self, side: int) -> None:
        if worker := self._open.pop(side, None):
            worker.close()
