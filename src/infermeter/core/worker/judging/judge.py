"""Runs one side on real inputs through its task. The baseline's replies are saved, and a candidate's are scored."""

from __future__ import annotations

import os
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy

from infermeter.core.exchange import protocol
from infermeter.core.spec.messages import Answer, Answered, Scored, SetScores
from infermeter.core.spec.quality import OWN
from infermeter.core.text.private import without_words_of
from infermeter.core.worker.judging.models import JudgedModel
from infermeter.core.worker.judging.raw_output import RawOutput
from infermeter.core.worker.judging.whole_set import Pair, read_pairs, score_whole_set
from infermeter.data.encoding import missing_scoring_modules, shown
from infermeter.data.store import Example, arrays_of
from infermeter.data.user_metric import UserMetric
from infermeter.errors import Unsupported, UsageError, install_line
from infermeter.sources.seeding import seed_everything
from infermeter.tasks.interface import BadInput, CannotAnswer, Piece, Prepared, Reply, Score, Task
from infermeter.tasks.raw_outputs import RawOutputs
from infermeter.workloads.interface import Job

#: The baseline stops for the candidates to catch up once its replies take this many bytes.
_MAX_ANSWER_FILE_BYTES = 256 << 20
#: Two answers to one input count as the same if their measure differs by no more than this, for each unit.
_STEADY_TOLERANCE = 1e-3
#: The measures that can show that. The first one that an answer has is used.
_STEADINESS_MEASURES = ("relative_error", "cosine", "kl", "agreement")
#: A metric of the whole set is first tried on this many inputs.
_INPUTS_TO_TRY_A_SET_METRIC = 64
_MAX_MESSAGE_LENGTH = 200
_SECONDS_BETWEEN_ANNOUNCEMENTS = 1


@dataclass
class Response:
    """What one side did with one input."""

    #: It is None if the call failed.
    reply: Reply | None = None
    #: What the call did in place of answering, such as `raised KeyError`.
    failure: str = ""
    #: The raw outputs in brief, and the parts of them that the task does not score.
    raw: RawOutput | None = None
    unscored: RawOutput = field(default_factory=lambda: RawOutput([]))
    #: Which of `NaN`, `infinity` and `minus infinity` the outputs hold.
    non_finite: set[str] = field(default_factory=set)
    #: Whether this side was calibrated on the input.
    was_seen: bool = False
    #: The score from the user's metric; or, where that takes the whole set, what it is to be given.
    for_metric: Any = None


class Judge:
    """Answers the requests of the quality pass for one side."""

    def __init__(self, job: Job, model: JudgedModel, context: Callable[[], AbstractContextManager[Any]]) -> None:
        """`context` is the runner's, in which all calls are made."""
        self._job = job
        self._model = model
        self._context = context
        self._store = model.batches.store
        self._task = self._store.task()
        if job.case.generate_arg:  # The call gives a fixed number of tokens, which are not the task's answer.
            self._task = RawOutputs(self._task.folder, self._task.settings)
        self._metric = UserMetric(job.case.metric) if job.case.metric else None
        self._announced_at = time.monotonic()

    def __call__(self, request: Answer) -> Answered:
        """Run a range of the inputs, as the baseline or as a candidate."""
        if not self._job.live:
            seed_everything(self._job.case.seed or 0)
        self._model.forget()
        try:
            with self._context():
                return self._save_answers(request) if request.is_baseline else self._score_answers(request)
        except CannotAnswer as error:
            raise Unsupported(str(error)) from None

    def check_labels(self) -> None:
        """Raise `UsageError` if the labels, or the user's metric, cannot score this model's answers."""
        missing = missing_scoring_modules(self._task, self._store.index.labelled)
        if missing:
            raise UsageError(f"Judging this model's answers needs {missing[0]}: {install_line('data')}")
        try:
            with self._context():
                _, response = self._respond(0, None)
                if self._metric and self._metric.scores_whole_set:
                    self._try_set_metric(self._metric)
        except CannotAnswer as error:
            raise Unsupported(str(error)) from None
        if self._metric or not response.reply:
            return
        for label, place, _ in self._store.index.labels.values():
            try:
                self._task.check_label(response.reply, label)
            except BadInput as error:
                raise UsageError(f"{os.path.basename(str(self._job.case.data))}, {place}: {error}") from None

    def answer(self, number: int) -> Any:
        """Return this side's answer to one input, or raise `Unsupported` if the model fails on it."""
        with self._context():
            _, response = self._respond(number, None)
        if not response.reply:
            raise Unsupported(f"The measured model {response.failure}.")
        return response.reply.answer

    def _try_set_metric(self, metric: UserMetric) -> None:
        """Raise `UsageError` if a metric of the whole set fails on the first inputs, and on all of them too."""
        outputs: list[Any] = []
        labels = []
        total = self._store.input_count
        for count in (min(_INPUTS_TO_TRY_A_SET_METRIC, total), total):
            for number in range(len(outputs), count):
                example, response = self._respond(number, None)
                if response.failure:
                    return  # The quality pass reports that.
                outputs.append(response.for_metric)
                labels.append(example.raw_label)
            try:
                metric.score(list(outputs), list(labels), f"{count:,} inputs", labels)
                return
            except UsageError:
                if count == total:
                    raise

    def _keep_alive(self) -> None:
        """Tell the controller now and then that work goes on, so that `--timeout` holds for each input."""
        if time.monotonic() > self._announced_at + _SECONDS_BETWEEN_ANNOUNCEMENTS:
            self._job.announce(Answer.phase)
            self._announced_at = time.monotonic()

    def _respond(self, number: int, baseline: Response | None) -> tuple[Example, Response]:
        """Answer one input. If the model raises, the response says so."""
        self._keep_alive()
        row_numbers = self._store.rows_of(number)
        rows = [self._store.row(row_number) for row_number in row_numbers]
        example = rows[0].example
        assert example
        pieces = [Piece(arrays_of(row.inputs), row.length, row.seconds) for row in rows]
        prepared = Prepared(pieces, example.context, example.was_cut, example.is_decoded)
        label = None if self._job.case.generate_arg and self._store.index.layout.kind != "unknown" else example.label
        private = [[row.inputs for row in rows], example.shown]
        self._model.begin(dict(zip(pieces, row_numbers)))
        response = Response(was_seen=self._store.index.hashes[row_numbers[0]] in self._model.batches.calibrated_on)
        try:
            response.reply = self._task.reply(prepared, self._model, label, baseline.reply if baseline else None)
        except CannotAnswer:
            has_returned_nothing = any(not (outputs.arrays or outputs.values) for outputs in self._model.given)
            if baseline is None or not has_returned_nothing:
                raise
            response.failure = "returned nothing"
            return example, response
        except (Unsupported, UsageError):
            raise
        except ModuleNotFoundError as error:
            raise Unsupported(f"it needs {error.name}: {install_line('data')}") from None
        except (Exception, SystemExit) as error:  # The model's own code may raise anything.
            if protocol.OUT_OF_MEMORY.search(repr(error)):  # The other side may have taken the room.
                raise
            response.failure = self._describe_error(error, row_numbers)
            return example, response

        self._note_raw_output(response, response.reply)
        # A metric may well fail on NaN, which is the fault to report.
        if self._metric and not (baseline and _fault_of(baseline, response)):
            response.for_metric = self._metric_input(self._metric, response.reply, prepared)
            if not self._metric.scores_whole_set:
                private.append(example.raw_label)
                response.for_metric = self._metric.score(response.for_metric, example.raw_label, example.place, private)
        return example, response

    def _describe_error(self, error: BaseException, row_numbers: range) -> str:
        """Return what the model raised, without the words of any input that may have shared its batch."""
        batch = self._model.batches.batching.batch
        neighbours = range(max(0, row_numbers[0] - batch + 1), min(len(self._store), row_numbers[-1] + batch))
        rows = [self._store.row(number) for number in neighbours]
        private = [(row.inputs, row.example.shown if row.example else "") for row in rows]
        detail = without_words_of(str(error).partition("\n")[0], private)
        message = f"{type(error).__name__}: {detail}".strip(": ")
        return f"raised {message[:_MAX_MESSAGE_LENGTH]}"

    def _note_raw_output(self, response: Response, reply: Reply) -> None:
        """Keep what shows whether two sides' outputs are numerically equal, and finite.

        An answer that is a vector or a text counts too, as the steps after the model may differ between the sides.
        """
        arrays = [array for outputs in self._model.given for array in outputs.arrays.values()]
        values = [value for outputs in self._model.given for value in outputs.values]
        if isinstance(reply.answer, numpy.ndarray):
            arrays.append(reply.answer)
        elif isinstance(reply.answer, str):
            values.append(reply.answer)
        response.raw = RawOutput.of(arrays, values)
        response.non_finite = self._model.non_finite
        if not self._metric:
            response.unscored = RawOutput.of(*self._task.unscored(reply))

    def _metric_input(self, metric: UserMetric, reply: Reply, prepared: Prepared) -> Any:
        """Return what the user's metric gets of one input: the answer, a transcript, or the model's own outputs."""
        is_transcript = self._task.writes_text and self._task.settings.reads == "audio"
        if is_transcript or (metric.takes_answers and not isinstance(self._task, RawOutputs)):
            return reply.answer
        by_piece = []
        for piece in prepared.pieces:
            outputs = self._model.outputs(piece)
            parts = [numpy.array(array) for array in outputs.arrays.values()] or outputs.values
            by_piece.append(parts[0] if len(parts) == 1 else parts)
        return by_piece[0] if len(by_piece) == 1 else by_piece

    def _labelled_replies(self) -> Iterator[Reply]:
        """Yield this side's replies to the inputs in order, if those have labels."""
        for number in range(self._store.input_count if self._store.index.labelled else 0):
            _, response = self._respond(number, None)
            if response.reply:
                yield response.reply

    @cached_property
    def _studied_task(self) -> Task:
        """The baseline's task, once it has seen as many replies as it wants. It scores both sides."""
        self._task.study(self._labelled_replies())
        self._model.forget()
        return self._task

    def _save_answers(self, request: Answer) -> Answered:
        """Write the baseline's task and its responses to the request's file. It stops early once that is large."""
        number = request.start
        is_steady = True
        nan_places = []
        with open(request.file, "wb") as file:
            pickle.dump(self._studied_task, file)
            while number < request.stop and file.tell() <= _MAX_ANSWER_FILE_BYTES:
                example, response = self._respond(number, None)
                if response.failure:
                    message = f"the baseline {response.failure} on {example.place}. Fix it, or remove that input"
                    raise Unsupported(message)
                if "NaN" in response.non_finite:
                    nan_places.append(example.place)
                pickle.dump(response, file, protocol=5)
                if number == 0:
                    is_steady = self._repeats_first_answer(response)
                number += 1
        return Answered(number, is_steady=is_steady, not_numbers=nan_places)

    def _repeats_first_answer(self, first: Response) -> bool:
        """Run the first input again, and return whether it gets about the same answer as before."""
        self._model.forget()
        _, again = self._respond(0, first)
        if not first.reply or not again.reply:
            return False
        measures = self._task.score(first.reply, again.reply).measures
        for name in _STEADINESS_MEASURES:
            if name in measures:
                first_sum, second_sum, count = measures[name]
                return abs(first_sum - second_sum) <= _STEADY_TOLERANCE * count
        return True

    @cached_property
    def _first_occurrences(self) -> set[int]:
        """The numbers of the inputs that are not copies of earlier ones."""
        index = self._store.index
        _, numbers = numpy.unique(numpy.array(index.hashes)[numpy.array(index.first_rows)], return_index=True)
        return set(numbers.tolist())

    def _score_answers(self, request: Answer) -> Answered:
        """Score a candidate's responses against the baseline's, which are in the request's file."""
        scored = []
        unscored_faults = []
        scores: list[Score] = []
        answers = []
        pairs = []
        with open(request.file, "rb") as file:
            task: Task = pickle.load(file)
            if type(task) is not type(self._task):
                raise Unsupported(
                    f"the baseline does {task.name}, and the candidate {self._task.name}. Give both one --task"
                )
            for number in range(request.start, request.stop):
                baseline: Response = pickle.load(file)
                example, response = self._respond(number, baseline)
                fault = _fault_of(baseline, response)
                texts = _texts_of(task, example, baseline, response)
                # An input that calibrated either side counts only if it shows a fault.
                if not baseline.reply or not response.reply or baseline.was_seen or response.was_seen:
                    if fault:
                        unscored_faults.append(Scored({}, texts, fault=fault))
                    continue
                score = task.score(baseline.reply, response.reply)
                pairs += self._add_own_measure(score, baseline, response, example)
                scores.append(score)
                answers.append((baseline.reply.answer, response.reply.answer) if task.compares_inputs else (None, None))
                scored.append(
                    Scored(
                        score.measures,
                        texts,
                        score.picks,
                        statistics=score.statistics,
                        is_repeat=number not in self._first_occurrences,
                        classes=score.classes,
                        distance=baseline.raw.distance_to(response.raw) if baseline.raw and response.raw else None,
                        unscored_distance=baseline.unscored.distance_to(response.unscored),
                        fault=fault,
                    )
                )
        task.add_set_measures(scores, answers)
        if self._metric and self._metric.scores_whole_set:
            set_scores = self._score_set(self._metric, request, pairs)
            return Answered(request.stop, [*scored, *unscored_faults], has_set_metric=True, set_scores=set_scores)
        return Answered(request.stop, [*scored, *unscored_faults])

    def _add_own_measure(self, score: Score, baseline: Response, response: Response, example: Example) -> list[Pair]:
        """Add the user's measure, or a plug-in task's, to a score. Return the pair for a metric of the whole set."""
        own_measure = score.measures.pop(self._task.metric, None) if self._task.metric else None
        if not self._metric:
            if own_measure:
                score.measures[OWN] = own_measure
            return []
        if baseline.for_metric is None or response.for_metric is None:
            return []
        if not self._metric.scores_whole_set:
            score.add(OWN, baseline.for_metric, response.for_metric)
            return []
        ours, theirs, _ = score.measures.get("agreement", (1, 0, 1))
        score.add(OWN, ours != theirs, 0)  # This only ranks the inputs to show.
        return [Pair(baseline.for_metric, response.for_metric, example.raw_label, is_changed=ours != theirs)]

    def _score_set(self, metric: UserMetric, request: Answer, pairs: list[Pair]) -> SetScores | None:
        """Keep the pairs for a metric of the whole set. At a look, return its scores on all of them so far."""
        with open(request.pairs_file, "ab" if request.start else "wb") as file:
            for pair in pairs:
                pickle.dump(pair, file)
        all_pairs = read_pairs(request.pairs_file) if request.ends_at_look else []
        try:
            return score_whole_set(metric, all_pairs, self._keep_alive) if all_pairs else None
        except UsageError:
            if request.stop < self._store.input_count:  # It may work on more inputs.
                return None
            raise


def _fault_of(baseline: Response, response: Response) -> str:
    """Return what the candidate did on this input that is wrong however rare it is, or an empty text."""
    if response.failure:
        return response.failure
    new_kinds = sorted(response.non_finite - baseline.non_finite)
    return f"gave {' and '.join(new_kinds)}" if new_kinds else ""


def _texts_of(task: Task, example: Example, baseline: Response, response: Response) -> dict[str, str]:
    """Return the input, its label and both answers, as a person reads them."""
    assert baseline.reply
    if baseline.reply.label is not None:
        label = task.show_label(baseline.reply.label)
    else:
        label = "" if baseline.for_metric is None else example.raw_label
    texts = {
        "place": example.place,
        "input": example.shown,
        "label": shown(label),
        "baseline": shown(task.show(baseline.reply.answer)),
        "candidate": shown(task.show(response.reply.answer)) if response.reply else response.failure,
    }
    return {key: text for key, text in texts.items() if text}
