"""The worker's half of the quality pass. The baseline writes its answers down, and a candidate scores its own."""

from __future__ import annotations

import math
import os
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Optional

import numpy

from infermeter.core.building.feeding import Feed, longest_transcript, with_decoder_length
from infermeter.core.exchange import protocol
from infermeter.core.exchange.tensors import leaves
from infermeter.core.spec.messages import Answer, Answered, Scored
from infermeter.core.text.private import without_words_of
from infermeter.data.batches import Batches
from infermeter.data.encoding import shown
from infermeter.data.scoring import scores
from infermeter.data.scoring.answers import (
    RawOutput,
    Reply,
    apply_threshold,
    choose_threshold,
    label_for,
    note_raw_output,
    reply_of,
    rows_of,
    to_array,
    with_hidden_tokens,
)
from infermeter.data.scoring.choices import by_class, picks
from infermeter.data.store import Encoded, arrays_of
from infermeter.errors import Unsupported, UsageError
from infermeter.runtimes.runner import Runner
from infermeter.sources.seeding import seed_everything
from infermeter.workloads.interface import Job

#: The baseline stops for the candidates to catch up once its answers take this many bytes.
_MAX_ANSWER_FILE_BYTES = 256 << 20
#: Two answers to one input count as the same if their measure differs by no more than this, for each unit.
_STEADY_TOLERANCE = 1e-3
#: The measures that can show that. The first one that an answer has is used.
_STEADINESS_MEASURES = ("relative_error", "cosine", "kl_divergence", "agreement")
#: How many inputs show whether a single score is a probability or a logit.
_INPUTS_FOR_THRESHOLD = 64
_MAX_MESSAGE_LENGTH = 200
_SECONDS_BETWEEN_ANNOUNCEMENTS = 1
#: Answers one batch, given its row numbers, its rows, and the baseline's answers as far as they are known.
Respond = Callable[[list[int], list[Encoded], list[Optional[Reply]]], list[Reply]]


@dataclass
class Judge:
    """Runs one side on real inputs. The baseline's answers are saved, and a candidate's are scored against those."""

    job: Job
    batches: Batches
    #: The row numbers of each call.
    groups: list[list[int]]
    respond: Respond
    #: The runner's context, in which all calls are made.
    context: Callable[[], AbstractContextManager[Any]]

    def __call__(self, request: Answer) -> Answered:
        """Run a range of the inputs, as the baseline or as a candidate."""
        if not self.job.live:
            seed_everything(self.job.case.seed or 0)
        with self.context():
            return self._save_answers(request) if request.is_baseline else self._score_answers(request)

    def check_labels(self) -> None:
        """Raise `UsageError` if the labels, or the user's metric, cannot score this model's answers."""
        case = self.job.case
        rows = self._rows(self.groups[0])
        with self.context():
            reply = self.respond(self.groups[0], rows, [None] * len(rows))[0]
        if case.metric or reply.kind != "numbers" or reply.choices is None:
            return
        for label, place, _ in self.batches.index.labels.values():
            try:
                label_for(reply, label)
            except UsageError as error:
                raise UsageError(f"{os.path.basename(str(case.data))}, {place}: {error}") from None

    def _rows(self, group: list[int]) -> list[Encoded]:
        """Return the inputs with these row numbers."""
        return [self.batches.store.row(number) for number in group]

    @cached_property
    def _threshold(self) -> float:
        """The baseline's choice of the score above which a single score means class 1."""
        replies = []
        for group in self.groups[: math.ceil(_INPUTS_FOR_THRESHOLD / len(self.groups[0]))]:
            replies += self.respond(group, self._rows(group), [None] * len(group))
        return choose_threshold([reply for reply in replies if reply.score is not None])

    @cached_property
    def _is_first_occurrence(self) -> Any:
        """An array that says for each row whether no earlier one holds the same input."""
        hashes = numpy.array(self.batches.index.hashes)
        _, first_rows = numpy.unique(hashes, return_index=True)
        return numpy.bincount(first_rows, minlength=len(hashes)) > 0

    def _answer_batch(self, group: list[int], rows: list[Encoded], baselines: list[Reply | None]) -> list[Reply]:
        """Return this side's answer to each row of one batch. If the model raises, each answer says so."""
        try:
            replies = self.respond(group, rows, baselines)
        except (Unsupported, UsageError):
            raise
        except (Exception, SystemExit) as error:  # the model's own
            if protocol.OUT_OF_MEMORY.search(repr(error)):  # the other side may have taken the room
                raise
            detail = without_words_of(str(error).partition("\n")[0], [(row.inputs, row.shown) for row in rows])
            message = f"{type(error).__name__}: {detail}".strip(": ")[:_MAX_MESSAGE_LENGTH]
            return [Reply("", failure=f"raised {message}") for _ in rows]
        for reply, baseline in zip(replies, baselines):
            if reply.score is None:
                continue
            if baseline is None or baseline.threshold is None:
                apply_threshold(reply, self._threshold)
            else:
                apply_threshold(reply, baseline.threshold)
        return replies

    def _answer_range(
        self, request: Answer, next_baseline: Callable[[], Reply | None]
    ) -> Iterator[tuple[int, Encoded, Any, Reply]]:
        """Yield each requested input's row number, its row, the baseline's answer and this side's answer.

        `next_baseline` gives the baseline's answers in order. Batches are run whole, even at the ends of the range.
        """
        batch_size = len(self.groups[0])
        calibration_hashes = self.batches.calibrated_on
        announced_at = time.monotonic()
        for batch in range(request.start // batch_size, math.ceil(request.stop / batch_size)):
            group = self.groups[batch]
            positions = range(batch * batch_size, (batch + 1) * batch_size)
            in_range = [request.start <= position < request.stop for position in positions]
            rows = self._rows(group)
            baselines = [next_baseline() if is_requested else None for is_requested in in_range]
            replies = self._answer_batch(group, rows, baselines)
            for number, row, baseline, reply, is_requested in zip(group, rows, baselines, replies, in_range):
                if is_requested:
                    reply.seen = self.batches.index.hashes[number] in calibration_hashes
                    yield number, row, baseline, reply
            # Each announcement restarts --timeout, which then holds for a batch and not for them all.
            if time.monotonic() > announced_at + _SECONDS_BETWEEN_ANNOUNCEMENTS:
                self.job.announce(request.phase)
                announced_at = time.monotonic()

    def _save_answers(self, request: Answer) -> Answered:
        """Write the baseline's answers to the request's file. It stops early, between batches, once that is large."""
        position = request.start
        is_steady = True
        nan_places = []
        with open(request.file, "wb") as file:
            for _, row, _, reply in self._answer_range(request, lambda: None):
                if reply.failure:
                    raise Unsupported(f"the baseline {reply.failure} on {row.place}. Fix it, or remove that input")
                if "NaN" in reply.non_finite:
                    nan_places.append(row.place)
                pickle.dump(reply, file, protocol=5)
                if position == 0:
                    is_steady = self._repeats_first_answer(reply)
                position += 1
                if file.tell() > _MAX_ANSWER_FILE_BYTES and position % len(self.groups[0]) == 0:
                    break
        return Answered(position, is_steady=is_steady, not_numbers=nan_places)

    def _repeats_first_answer(self, first: Reply) -> bool:
        """Run the first batch again, and return whether its first input gets about the same answer as before."""
        rows = self._rows(self.groups[0])
        again = self._answer_batch(self.groups[0], rows, [first] * len(rows))[0]
        if again.failure:
            return False
        measures = scores.measures_of(first, again)
        for name in _STEADINESS_MEASURES:
            if name in measures:
                first_sum, second_sum, count = measures[name]
                return abs(first_sum - second_sum) <= _STEADY_TOLERANCE * count
        return True

    def _score_answers(self, request: Answer) -> Answered:
        """Score a candidate's answers against the baseline's, which are in the request's file."""
        scored = []
        unscored_faults = []
        vector_pairs = []
        with open(request.file, "rb") as file:
            for number, row, baseline, reply in self._answer_range(request, lambda: pickle.load(file)):
                fault = _fault_of(baseline, reply)
                texts = _texts_of(row, baseline, reply)
                # An input that calibrated either side counts only if it shows a fault.
                if reply.failure or baseline.seen or reply.seen:
                    if fault:
                        unscored_faults.append(Scored({}, texts, fault=fault))
                    continue
                scored.append(
                    Scored(
                        scores.measures_of(baseline, reply),
                        texts,
                        picks(baseline, reply),
                        is_repeat=not self._is_first_occurrence[number],
                        classes=by_class(baseline, reply),
                        distance=baseline.raw.distance_to(reply.raw) if baseline.raw and reply.raw else None,
                        unscored_distance=_unscored_distance(baseline, reply),
                        fault=fault,
                    )
                )
                if baseline.vector is not None:
                    vector_pairs.append((baseline.vector, reply.vector))
        _add_neighbour_measures(scored, vector_pairs)
        return Answered(request.stop, [*scored, *unscored_faults])


def _add_neighbour_measures(scored: list[Scored], vector_pairs: list[tuple[Any, Any]]) -> None:
    """Add to each input's measures the share of its embedding's nearest neighbours that the candidate keeps."""
    for start in range(0, len(vector_pairs), scores.GALLERY):
        baseline_vectors, candidate_vectors = map(list, zip(*vector_pairs[start : start + scores.GALLERY]))
        for scored_input, share in zip(scored[start:], scores.neighbours_kept(baseline_vectors, candidate_vectors)):
            scored_input.measures["neighbours"] = [1.0, share, 1.0]


def _unscored_distance(baseline: Reply, reply: Reply) -> float:
    """Return how far apart the parts of two outputs lie that neither a label nor the user's metric scores."""
    if baseline.unscored is None or baseline.own_score is not None:
        return 0.0
    return baseline.unscored.distance_to(reply.unscored or RawOutput([]))


def _fault_of(baseline: Reply, reply: Reply) -> str:
    """Return what the candidate did on this input that is wrong however rare it is, or an empty text."""
    if reply.failure:
        return reply.failure
    new_kinds = sorted(reply.non_finite - baseline.non_finite)
    return f"gave {' and '.join(new_kinds)}" if new_kinds else ""


def _texts_of(row: Encoded, baseline: Reply, reply: Reply) -> dict[str, str]:
    """Return the input, its label and both answers, as a person reads them."""
    is_hidden_word = baseline.kind == "token classes" and not baseline.names
    if baseline.names and isinstance(baseline.label, int):
        label = baseline.names[baseline.label]
    elif baseline.own_score is None and (baseline.label is None or is_hidden_word):
        label = ""
    else:
        label = shown(row.raw_label)
    texts = {"place": row.place, "input": row.shown, "label": label, "baseline": scores.answer_text(baseline)}
    texts["candidate"] = reply.failure or scores.answer_text(reply)
    return {key: text for key, text in texts.items() if text}


def _user_metric_score(metric: str, output: Any, row: Encoded) -> float:
    """Return what the user's `--metric` gives one output. Raise `UsageError` unless that is a finite number."""
    from infermeter.sources.data.items import user_function

    name = metric.rpartition(":")[2]
    try:
        score = user_function(metric)(output, row.raw_label)
        score = float(score.item() if hasattr(score, "item") else score)
    except Exception as error:  # the user's own code
        detail = without_words_of(str(error), [row.inputs, row.shown, row.raw_label])
        cause = f"{type(error).__name__}: {detail}".strip(": ")
        raise UsageError(f"{name}(output, label) gave no number for {row.place}: {cause}. Fix it.") from None
    if not math.isfinite(score):
        raise UsageError(f"{name} gave {score} for {row.place}. Make it return a finite number.")
    return score


def judge_calls(job: Job, runner: Runner, feed: Feed) -> Judge:
    """Return the judge for a model that answers a batch in one call, or transcribes it in a few."""
    return Judge(job, feed.batches, feed.batches.in_order(), _CallResponder(job, runner, feed).respond, runner.context)


class _CallResponder:
    """Turns batches of real inputs into calls of a runner, and their outputs into answers."""

    def __init__(self, job: Job, runner: Runner, feed: Feed) -> None:
        assert runner.call_on
        self._case = job.case
        self._call_on = runner.call_on
        self._to_host = runner.to_host
        self._feed = feed
        self._layout = feed.batches.layout
        self._reading = feed.batches.store.reading()
        self._kind = "unknown" if job.case.generate_arg else self._layout.kind
        self._transcriber: Any = None
        if "start" in self._reading:
            from infermeter.data.scoring.speech import Transcriber

            self._transcriber = Transcriber(self._reading, longest_transcript(self._layout))

    def respond(self, group: list[int], rows: list[Encoded], baselines: list[Reply | None]) -> list[Reply]:
        """Return this side's answer to each row of a batch, with the score of the user's metric if there is one."""
        metric = self._case.metric
        if self._reading.get("mask") is not None and not metric:
            rows = [with_hidden_tokens(row, self._reading["mask"]) for row in rows]
        inputs = self._feed.batches.collated(rows, self._feed.batches.shapes(group))
        if self._kind == "transcripts" and self._transcriber is not None:
            replies = self._transcribe(inputs, rows, baselines)
            outputs: list[Any] = [reply.text for reply in replies]
        else:
            replies, outputs = self._call_once(inputs, rows, baselines)
        if metric:
            for reply, output, row, baseline in zip(replies, outputs, rows, baselines):
                # A metric may well fail on NaN, which is the fault to report.
                if not (baseline and _fault_of(baseline, reply)):
                    reply.own_score = _user_metric_score(str(metric), output, row)
        return replies

    def _call_once(
        self, inputs: Any, rows: list[Encoded], baselines: list[Reply | None]
    ) -> tuple[list[Reply], list[Any]]:
        """Make one call on a batch. Return each row's answer, and each row's output as the user's metric gets it."""
        output = self._to_host(self._call_on(self._feed.fit(inputs))())
        padded_arrays = (array for name, array in arrays_of(inputs).items() if name in self._layout.pads)
        padded_length = max((array.shape[1] for array in padded_arrays if array.ndim == 2), default=0)
        replies = []
        outputs = []
        for (arrays, values), row, baseline in zip(rows_of(output, rows, self._layout, padded_length), rows, baselines):
            if baseline is not None and not arrays and not values:
                reply = Reply("", failure="returned nothing")
            else:
                reply = reply_of(self._kind, arrays, values, row, self._reading)
                note_raw_output(reply, arrays, values)
            replies.append(reply)
            outputs.append(_output_for_metric(reply, arrays or values))
        return replies, outputs

    def _transcribe(self, inputs: Any, rows: list[Encoded], baselines: list[Reply | None]) -> list[Reply]:
        """Return the greedy transcript of each clip in a batch, using only the model's forward pass.

        One pass confirms a guessed transcript as far as it is right, so a good guess saves most passes. The guess is
        the baseline's transcript, or else the label.
        """
        encoder_cache: dict[str, Any] = {}

        def forward(tokens: list[list[int]]) -> Any:
            length = max(map(len, tokens)) if self._feed.batches.batching.multiple else longest_transcript(self._layout)
            args, kwargs = self._feed.fit(with_decoder_length(inputs, length, tokens))
            output = self._call_on((args, {**kwargs, **encoder_cache}))()
            if self._case.runtime in (None, "torch") and hasattr(output, "encoder_last_hidden_state"):
                encoder_cache["encoder_outputs"] = (output.encoder_last_hidden_state,)
            _, logits = next(leaves(self._to_host(output)))
            return to_array(logits)

        guesses = []
        for baseline, row in zip(baselines, rows):
            if baseline and baseline.tokens:
                guesses.append(list(baseline.tokens))
            else:
                guesses.append(row.inputs[1]["decoder_input_ids"][0].tolist())
        transcripts = self._transcriber.by_passes(forward, guesses)
        return [self._transcriber.reply(tokens, row) for tokens, row in zip(transcripts, rows)]


def _output_for_metric(reply: Reply, parts: list[Any]) -> Any:
    """Return one row's output as the user's metric gets it: a transcript's text, its only part, or all its parts."""
    if reply.kind == "transcripts":
        return reply.text
    return parts[0] if len(parts) == 1 else parts
