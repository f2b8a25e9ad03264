"""The quality pass. After timing, each side answers the same real inputs until the verdicts are known."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from infermeter.core.analysis.quality import Scores, early_verdict, has_suspect_class
from infermeter.core.measuring.workers import Failure, Worker, Workers
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.findings import BASELINE_FAULT
from infermeter.core.spec.messages import Answer, Answered, Scored
from infermeter.core.spec.quality import DATA
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.spec.trace import Outcome
from infermeter.core.stats.drops import plan_looks
from infermeter.errors import UsageError

#: After how many inputs the first look comes. One of the dear kinds holds many tokens.
_FIRST_LOOK, _FIRST_OF_DEAR = 100, 25
_LONGEST_STRETCH = 1000
#: After an early verdict, the other inputs are still run if that takes no longer than this many seconds.
_QUICK_REST = 20.0
#: They are also run unless this many inputs of the rarest class have probably been seen.
_ENOUGH_OF_A_CLASS = 20
_DEAR = ("language model", "transcripts")


class QualityPass:
    def __init__(
        self, cases: Sequence[Case], outcome: Outcome, workers: Workers, progress: Callable[[str, float], None]
    ) -> None:
        self._workers, self._progress = workers, progress
        self._cases = list(map(registry.as_plain_calls, cases))
        self._about = {side: each.facts.get(DATA) for side, each in enumerate(outcome.traces) if not each.error}
        self._traces = outcome.traces
        self._in_turn = outcome.method == "alternating"
        self._open: dict[int, Worker] = {}
        self._file = workers.scratch / "answers"

    def run(self, effort: SamplingSettings, rules: Rules, alpha: float, every_input: bool = False) -> dict[int, Scores]:
        """Return each candidate's scores, by side. `alpha` is the chance with which each verdict may be wrong.

        With `every_input`, a side that may still be correct is run on all the inputs, even once its verdict is known.
        """
        base, *others = self._about or [0]
        if not (ours := self._about.get(base)):
            return {}
        scores = {side: self._blank(base, side, effort.same_model) for side in others if self._about[side]}
        count = min(about["inputs"] for about in self._about.values() if about)
        first = _FIRST_OF_DEAR if ours["kind"] in _DEAR else _FIRST_LOOK
        waiting, start, began = [side for side in scores if not scores[side].reason], 0, self._workers.clock()
        try:
            for stop, error in [(count, alpha)] if effort.all_inputs else plan_looks(count, first, alpha):
                while waiting and start < stop:
                    self._progress("judging quality", start / count)
                    open_sides = {side: scores[side] for side in waiting}
                    start = self._stretch(base, open_sides, start, min(stop, start + _LONGEST_STRETCH))
                    waiting = [side for side in waiting if not scores[side].reason]
                is_quick = (self._workers.clock() - began) * (count - stop) / stop <= _QUICK_REST
                may_hide_a_class = ours.get("rarest_class", count) * stop / count < _ENOUGH_OF_A_CLASS
                for side in list(waiting):
                    if self._look(
                        scores[side], rules, error, stop == count, every_input or is_quick or may_hide_a_class
                    ):
                        waiting.remove(side)
                        self._close(side)
            while every_input and start < count and BASELINE_FAULT not in self._traces[base].findings:
                self._progress("running every input", start / count)
                start = self._stretch(base, {}, start, min(count, start + _LONGEST_STRETCH))
        finally:
            for side in list(self._open):
                self._close(side)
            self._file.unlink(missing_ok=True)
        return scores

    @staticmethod
    def _look(scores: Scores, rules: Rules, alpha: float, is_last: bool, goes_on: bool) -> bool:
        """Judge one candidate so far, and return whether it needs no more inputs."""
        # Each end of the interval has half of the error, so the other half of a false `lost` is left for the classes.
        scores.class_alpha = alpha / 2
        if not scores.is_settled:
            scores.alpha = alpha
            scores.available = scores.inputs if is_last else scores.available
        verdict = early_verdict(scores, rules)
        if verdict != "kept":
            return verdict is not None
        scores.is_settled = True
        return not (goes_on or has_suspect_class(scores, rules))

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
            own_name=(ours.metric or "").rpartition(":")[2],
            two_models=ours.model != theirs.model and not same_model,
            is_labelled=bool(about[0].get("labelled")),
            reason=reason,
        )

    def _stretch(self, base: int, scores: dict[int, Scores], start: int, stop: int) -> int:
        """How far the baseline got."""
        try:
            answered = self._ask(base, Answer(start, stop, str(self._file), True))
        except (Failure, UsageError) as error:
            reason = str(error).rstrip(".")
            self._traces[base].findings[BASELINE_FAULT] = f"It could not answer all the inputs: {reason}."
            for each in scores.values():
                each.reason = reason
            return stop
        if answered.not_numbers:
            message = f"It gives NaN on {answered.not_numbers[0]}. Check that input, or try a wider --dtype."
            self._traces[base].findings.setdefault(BASELINE_FAULT, message)
        for side, each in scores.items():
            each.is_steady &= answered.is_steady
            try:
                each.add(self._ask(side, Answer(start, answered.stop, str(self._file), False)).scored)
            except (Failure, UsageError) as error:
                each.reason = str(error).rstrip(".")
                if isinstance(error, Failure) and (error.error.kind, error.error.phase) == ("crash", Answer.phase):
                    each.add([Scored({}, {"place": "a real input"}, fault=f"crashed ({each.reason})")])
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
