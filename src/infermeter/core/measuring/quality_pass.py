"""The quality pass. After timing, each side answers the same real inputs until the verdicts are known."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from infermeter.core.analysis.quality import early_verdict, has_suspect_class
from infermeter.core.analysis.scores import Scores
from infermeter.core.measuring.kept_answers import KeptAnswers
from infermeter.core.measuring.loop import Progress
from infermeter.core.measuring.workers import Failure, Worker, Workers
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.findings import BASELINE_FAULT, WEIGHTS_DRAWN
from infermeter.core.spec.messages import Answer, Answered, Scored
from infermeter.core.spec.quality import DATA
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.spec.trace import Outcome
from infermeter.core.stats.drops import plan_looks
from infermeter.errors import UsageError

#: The first look at the scores comes after this many inputs, or fewer where each input holds many tokens.
_INPUTS_BEFORE_FIRST_LOOK = 100
_LONG_INPUTS_BEFORE_FIRST_LOOK = 25
_KINDS_WITH_LONG_INPUTS = ("text-generation", "text-to-text", "speech")
_KINDS_WITHOUT_A_TASK = ("unknown", "raw-outputs")
_MAX_INPUTS_PER_REQUEST = 1000
#: After an early verdict, the other inputs are still run if that takes no longer than this.
_QUICK_REMAINDER_SECONDS = 20.0
#: They are also run unless this many inputs of the rarest class have probably been seen.
_MIN_INPUTS_OF_A_CLASS = 20


class QualityPass:
    """Runs real inputs through the baseline and the candidates, a range at a time, and scores the candidates.

    With `kept_answers`, the baseline answers no range that it has answered in an earlier pass.
    """

    def __init__(
        self,
        cases: Sequence[Case],
        outcome: Outcome,
        workers: Workers,
        progress: Progress,
        kept_answers: KeptAnswers | None = None,
    ) -> None:
        self._kept_answers = kept_answers
        self._workers = workers
        self._progress = progress
        self._cases = list(map(registry.as_plain_calls, cases))
        self._traces = outcome.traces
        #: For each side that has not failed: what it reported about its real inputs, if it has any.
        self._data_facts = {side: trace.facts.get(DATA) for side, trace in enumerate(outcome.traces) if not trace.error}
        self._is_alternating = outcome.method == "alternating"
        self._open_workers: dict[int, Worker] = {}
        self._answers_file = workers.scratch / "answers"

    def run(
        self, sampling_settings: SamplingSettings, rules: Rules, alpha: float, every_input: bool = False
    ) -> dict[int, Scores]:
        """Return each candidate's scores, by side. `alpha` is the chance with which each verdict may be wrong.

        With `every_input`, a side that may still be correct is run on all the inputs, even once its verdict is known.
        """
        if not self._data_facts:
            return {}
        baseline, *candidates = self._data_facts
        baseline_data = self._data_facts[baseline]
        if not baseline_data:
            return {}
        scores = {
            side: self._empty_scores(baseline, side, sampling_settings.same_model)
            for side in candidates
            if self._data_facts[side]
        }
        input_count = min(facts["inputs"] for facts in self._data_facts.values() if facts)
        looks = (
            [(input_count, alpha)]
            if sampling_settings.all_inputs
            else _plan_looks(baseline_data["kind"], input_count, alpha)
        )
        undecided = {side: side_scores for side, side_scores in scores.items() if not side_scores.reason}
        start = 0
        began = self._workers.clock()
        try:
            for stop, look_alpha in looks:
                while undecided and start < stop:
                    self._progress("judging quality", start / input_count)
                    start = self._answer_range(baseline, undecided, start, stop)
                    undecided = {side: scores[side] for side in undecided if not scores[side].reason}
                remaining_seconds = (self._workers.clock() - began) * (input_count - stop) / stop
                rarest_class_seen = baseline_data.get("rarest_class", input_count) * stop / input_count
                wants_all_inputs = (
                    every_input
                    or remaining_seconds <= _QUICK_REMAINDER_SECONDS
                    or rarest_class_seen < _MIN_INPUTS_OF_A_CLASS
                )
                for side in list(undecided):
                    if _judge_so_far(scores[side], rules, look_alpha, stop == input_count, wants_all_inputs):
                        del undecided[side]
                        self._close_worker(side)
            if every_input:
                self._run_baseline_alone(baseline, start, input_count)
        finally:
            for side in list(self._open_workers):
                self._close_worker(side)
            for file in (self._answers_file, *map(self._pairs_file, scores)):
                file.unlink(missing_ok=True)
        return scores

    def _pairs_file(self, side: int) -> Path:
        """Return the file in which a candidate keeps the outputs for a metric of the whole set."""
        return self._workers.scratch / f"pairs-{side}"

    def _run_baseline_alone(self, baseline: int, start: int, input_count: int) -> None:
        """Run the baseline on the inputs that no candidate needed, until the end or until it fails on one."""
        while start < input_count and BASELINE_FAULT not in self._traces[baseline].findings:
            self._progress("running every input", start / input_count)
            start = self._answer_range(baseline, {}, start, input_count)

    def _empty_scores(self, baseline: int, side: int, same_model: bool) -> Scores:
        """Return a candidate's scores before any input. They hold a reason if it cannot be judged at all."""
        baseline_case = self._cases[baseline]
        candidate_case = self._cases[side]
        baseline_data = self._data_facts[baseline] or {}
        candidate_data = self._data_facts[side] or {}
        reason = ""
        if baseline_data["digest"] != candidate_data["digest"]:
            reason = "the sides got different inputs. Give both the same --data and --seed"
        elif baseline_case.random_weights or candidate_case.random_weights:
            reason = "random weights say nothing of how the trained model answers. Leave out --random-weights"
        elif any(WEIGHTS_DRAWN in self._traces[judged].findings for judged in (baseline, side)):
            reason = "the checkpoint lacks some of the model's weights, so those are random. Check --task"
        return Scores(
            available=min(facts["inputs"] - facts.get("set_aside", 0) for facts in (baseline_data, candidate_data)),
            own_name=(baseline_case.metric or "").rpartition(":")[2] or baseline_data.get("metric", ""),
            knows_task=baseline_data.get("kind") not in _KINDS_WITHOUT_A_TASK and not baseline_case.generate_arg,
            two_models=baseline_case.model != candidate_case.model and not same_model,
            is_labelled=bool(baseline_data.get("labelled")),
            reason=reason,
        )

    def _answer_range(self, baseline: int, scores: dict[int, Scores], start: int, stop: int) -> int:
        """Have the baseline answer inputs from `start` towards `stop`, and score these candidates on the same ones.

        Return the first input that was not reached.
        """
        look = stop
        stop = min(stop, start + _MAX_INPUTS_PER_REQUEST)
        try:
            answered, answers_file = self._baseline_answers(baseline, start, stop)
        except (Failure, UsageError) as error:
            reason = str(error).rstrip(".")
            self._traces[baseline].findings[BASELINE_FAULT] = f"It could not answer all the inputs: {reason}."
            for side_scores in scores.values():
                side_scores.reason = reason
            return stop
        if answered.not_numbers:
            message = f"It gives NaN on {answered.not_numbers[0]}. Check that input, or try a wider --dtype."
            self._traces[baseline].findings.setdefault(BASELINE_FAULT, message)
        for side, side_scores in scores.items():
            side_scores.is_steady &= answered.is_steady
            files = {"file": str(answers_file), "pairs_file": str(self._pairs_file(side))}
            ends_at_look = answered.stop == look and not side_scores.is_settled
            request = Answer(start, answered.stop, is_baseline=False, ends_at_look=ends_at_look, **files)
            self._score_candidate(side, side_scores, request)
        return answered.stop

    def _baseline_answers(self, baseline: int, start: int, stop: int) -> tuple[Answered, Path]:
        """Return the baseline's reply for a range of inputs, with the file that holds its answers."""
        case = self._cases[baseline]
        if self._kept_answers and (earlier := self._kept_answers.find(case, start, stop)):
            return earlier
        answered = self._ask(baseline, Answer(start, stop, str(self._answers_file), is_baseline=True))
        if not self._kept_answers:
            return answered, self._answers_file
        return answered, self._kept_answers.keep(case, start, stop, answered, self._answers_file)

    def _score_candidate(self, side: int, scores: Scores, request: Answer) -> None:
        """Add a candidate's scores on a range of inputs that the baseline has answered, or else why it failed."""
        try:
            answered = self._ask(side, request)
            scores.add(answered.scored)
            scores.has_set_metric = answered.has_set_metric
            if request.ends_at_look:
                scores.set_scores = answered.set_scores
        except (Failure, UsageError) as error:
            scores.reason = str(error).rstrip(".")
            if isinstance(error, Failure) and error.error.kind == "crash" and error.error.phase == Answer.phase:
                scores.add([Scored({}, {"place": "a real input"}, fault=f"crashed ({scores.reason})")])
            self._close_worker(side)

    def _ask(self, side: int, request: Answer) -> Answered:
        """Send a request to a side's worker, which is started if need be, and paused or ended afterwards."""
        if side not in self._open_workers:
            if self._is_alternating:
                self._workers.keep([self._cases[side]])
            self._open_workers[side] = self._workers.open(self._cases[side], fingerprint=False).worker
        worker = self._open_workers[side]
        worker.resume()
        reply = worker.ask(request)
        if self._is_alternating:
            self._close_worker(side)
        else:
            worker.pause()
        return reply

    def _close_worker(self, side: int) -> None:
        """End a side's worker, if it has one."""
        if worker := self._open_workers.pop(side, None):
            worker.close()


def _plan_looks(kind: str, input_count: int, alpha: float) -> Sequence[tuple[int, float]]:
    """Return after how many inputs each look at the scores comes, with the error that it may have."""
    first_look = _LONG_INPUTS_BEFORE_FIRST_LOOK if kind in _KINDS_WITH_LONG_INPUTS else _INPUTS_BEFORE_FIRST_LOOK
    return plan_looks(input_count, first_look, alpha)


def _judge_so_far(scores: Scores, rules: Rules, alpha: float, is_last_look: bool, wants_all_inputs: bool) -> bool:
    """Judge one candidate on its scores so far, and return whether it needs no more inputs."""
    # The lower bound has half of the error of a false `lost`, so the other half is left for the classes.
    scores.class_alpha = alpha / 2
    if not scores.is_settled:
        scores.alpha = alpha
        if is_last_look:
            scores.available = scores.inputs
    verdict = early_verdict(scores, rules)
    if verdict != "kept":
        return verdict is not None
    scores.is_settled = True
    return not (wants_all_inputs or has_suspect_class(scores, rules))
