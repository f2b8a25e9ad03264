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
_MOST_WRITTEN = 256 << 20
_STEADY = 1e-3
#: How many inputs show whether a single score is a probability or a logit.
_INPUTS_FOR_THRESHOLD = 64
_LONGEST_MESSAGE = 200
#: A batch's rows by number, those rows, and the baseline's answers where they are known, to this side's answers.
Respond = Callable[[list[int], list[Encoded], list[Optional[Reply]]], list[Reply]]


@dataclass
class Judge:
    job: Job
    batches: Batches
    #: The rows of each call.
    groups: list[list[int]]
    respond: Respond
    context: Callable[[], AbstractContextManager[Any]]

    def __call__(self, request: Answer) -> Answered:
        if not self.job.live:
            seed_everything(self.job.case.seed or 0)
        with self.context():
            return self._write(request) if request.is_baseline else self._score(request)

    def check_labels(self) -> None:
        """Raise `UsageError` if the labels, or the user's metric, cannot score this model's answers."""
        case, rows = self.job.case, list(map(self.batches.store.row, self.groups[0]))
        with self.context():
            reply = self.respond(self.groups[0], rows, [None] * len(rows))[0]
        if case.metric or reply.kind != "numbers" or reply.choices is None:
            return
        for label, place, _ in self.batches.index.labels.values():
            try:
                label_for(reply, label)
            except UsageError as error:
                raise UsageError(f"{os.path.basename(str(case.data))}, {place}: {error}") from None

    @cached_property
    def _threshold(self) -> float:
        """The baseline's choice of the score above which a single score means class 1."""
        replies = []
        for group in self.groups[: math.ceil(_INPUTS_FOR_THRESHOLD / len(self.groups[0]))]:
            replies += self.respond(group, list(map(self.batches.store.row, group)), [None] * len(group))
        return choose_threshold([reply for reply in replies if reply.score is not None])

    def _answer(self, group: list[int], rows: list[Encoded], bases: list[Reply | None]) -> list[Reply]:
        """Answer one batch. If the model raises, each reply says so."""
        try:
            replies = self.respond(group, rows, bases)
        except (Unsupported, UsageError):
            raise
        except (Exception, SystemExit) as error:  # the model's own
            if protocol.OUT_OF_MEMORY.search(repr(error)):  # the other side may have taken the room
                raise
            detail = without_words_of(str(error).partition("\n")[0], [(row.inputs, row.shown) for row in rows])
            message = f"{type(error).__name__}: {detail}".strip(": ")[:_LONGEST_MESSAGE]
            return [Reply("", failure=f"raised {message}") for _ in rows]
        for reply, base in zip(replies, bases):
            if reply.score is not None:
                apply_threshold(reply, self._threshold if base is None or base.threshold is None else base.threshold)
        return replies

    @cached_property
    def _is_first(self) -> Any:
        """By row: whether no earlier one holds the same input."""
        hashes = numpy.array(self.batches.index.hashes)
        return numpy.bincount(numpy.unique(hashes, return_index=True)[1], minlength=len(hashes)) > 0

    def _replies(self, request: Answer, known: Callable[[], Reply | None]) -> Iterator[tuple[int, Encoded, Any, Reply]]:
        size, seen, told = len(self.groups[0]), self.batches.calibrated_on, time.monotonic()
        for at in range(request.start // size, math.ceil(request.stop / size)):
            group = self.groups[at]
            wanted = [request.start <= at * size + place < request.stop for place in range(size)]
            rows, bases = list(map(self.batches.store.row, group)), [known() if each else None for each in wanted]
            for number, row, base, reply, is_wanted in zip(
                group, rows, bases, self._answer(group, rows, bases), wanted
            ):
                if is_wanted:
                    reply.seen = self.batches.index.hashes[number] in seen
                    yield number, row, base, reply
            if time.monotonic() > told + 1:  # so that --timeout holds for a batch, and not for them all
                self.job.announce(request.phase)
                told = time.monotonic()

    def _write(self, request: Answer) -> Answered:
        stop, is_steady, not_numbers = request.start, True, []
        with open(request.file, "wb") as file:
            for _, row, _, reply in self._replies(request, lambda: None):
                if reply.failure:
                    raise Unsupported(f"the baseline {reply.failure} on {row.place}. Fix it, or remove that input")
                if "NaN" in reply.non_finite:
                    not_numbers.append(row.place)
                pickle.dump(reply, file, 5)
                if stop == 0:
                    rows = list(map(self.batches.store.row, self.groups[0]))
                    is_steady = _is_same(reply, self._answer(self.groups[0], rows, [reply] * len(rows))[0])
                stop += 1
                if file.tell() > _MOST_WRITTEN and stop % len(self.groups[0]) == 0:
                    break
        return Answered(stop, is_steady=is_steady, not_numbers=not_numbers)

    def _score(self, request: Answer) -> Answered:
        scored, vectors, faults = [], [], []
        with open(request.file, "rb") as file:
            for number, row, base, reply in self._replies(request, lambda: pickle.load(file)):
                fault, texts = _fault_of(base, reply), _texts_of(row, base, reply)
                if reply.failure or base.seen or reply.seen:  # an input that calibrated a side counts only as a fault
                    faults += [Scored({}, texts, fault=fault)] if fault else []
                    continue
                scored.append(
                    Scored(
                        scores.measures_of(base, reply),
                        texts,
                        picks(base, reply),
                        is_repeat=not self._is_first[number],
                        classes=by_class(base, reply),
                        distance=base.raw.distance_to(reply.raw) if base.raw and reply.raw else None,
                        unscored_distance=_unscored_distance(base, reply),
                        fault=fault,
                    )
                )
                vectors += [] if base.vector is None else [(base.vector, reply.vector)]
        for at in range(0, len(vectors), scores.GALLERY):
            ours, theirs = map(list, zip(*vectors[at : at + scores.GALLERY]))
            for each, share in zip(scored[at:], scores.neighbours_kept(ours, theirs)):
                each.measures["neighbours"] = [1.0, share, 1.0]
        return Answered(request.stop, [*scored, *faults])


def _unscored_distance(base: Reply, reply: Reply) -> float:
    """Return how far apart the parts of two outputs lie that neither a label nor the user's metric scores."""
    if base.unscored is None or base.own_score is not None:
        return 0.0
    return base.unscored.distance_to(reply.unscored or RawOutput([]))


def _fault_of(base: Reply, reply: Reply) -> str:
    """Return what the candidate did on this input that is wrong however rare it is."""
    if reply.failure:
        return reply.failure
    new_kinds = sorted(reply.non_finite - base.non_finite)
    return f"gave {' and '.join(new_kinds)}" if new_kinds else ""


def _texts_of(row: Encoded, base: Reply, reply: Reply) -> dict[str, str]:
    """Return the input and both answers, as a person reads them."""
    is_hidden_word = base.kind == "token classes" and not base.names
    if base.names and isinstance(base.label, int):
        label = base.names[base.label]
    elif base.own_score is None and (base.label is None or is_hidden_word):
        label = ""
    else:
        label = shown(row.raw_label)
    texts = {"place": row.place, "input": row.shown, "label": label, "baseline": scores.answer_text(base)}
    texts["candidate"] = reply.failure or scores.answer_text(reply)
    return {key: text for key, text in texts.items() if text}


def _is_same(first: Reply, again: Reply) -> bool:
    if again.failure:
        return False
    found = scores.measures_of(first, again)
    sums = (found[name] for name in ("relative_error", "cosine", "kl_divergence", "agreement") if name in found)
    ours, theirs, count = next(sums, (0, 0, 0))
    return abs(ours - theirs) <= _STEADY * count


def _own_score(job: Job, output: Any, row: Encoded) -> float:
    from infermeter.sources.data.items import user_function

    name = str(job.case.metric).rpartition(":")[2]
    try:
        score = user_function(str(job.case.metric))(output, row.raw_label)
        score = float(score.item() if hasattr(score, "item") else score)
    except Exception as error:  # the user's own code
        detail = without_words_of(str(error), [row.inputs, row.shown, row.raw_label])
        cause = f"{type(error).__name__}: {detail}".strip(": ")
        raise UsageError(f"{name}(output, label) gave no number for {row.place}: {cause}. Fix it.") from None
    if not math.isfinite(score):
        raise UsageError(f"{name} gave {score} for {row.place}. Make it return a finite number.")
    return score


def judge_calls(job: Job, runner: Runner, feed: Feed) -> Judge:
    """Of a model that answers in one call."""
    batches, call_on = feed.batches, runner.call_on
    layout, reading = batches.layout, batches.store.reading()
    kind = "unknown" if job.case.generate_arg else layout.kind
    assert call_on

    def read(arrays: list[Any], values: list[Any], row: Encoded, base: Reply | None) -> Reply:
        if base is not None and not arrays and not values:
            return Reply("", failure="returned nothing")
        reply = reply_of(kind, arrays, values, row, reading)
        note_raw_output(reply, arrays, values)
        return reply

    def respond(group: list[int], rows: list[Encoded], bases: list[Reply | None]) -> list[Reply]:
        if reading.get("mask") is not None and not job.case.metric:
            rows = [with_hidden_tokens(row, reading["mask"]) for row in rows]
        inputs = batches.collated(rows, batches.shapes(group))
        if kind == "transcripts" and "start" in reading:
            replies = _transcribed(job, runner, feed, inputs, rows, bases, transcriber)
            outputs: list[Any] = [each.text for each in replies]
        else:
            output = runner.to_host(call_on(feed.fit(inputs))())
            padded = max(
                (each.shape[1] for name, each in arrays_of(inputs).items() if name in layout.pads and each.ndim == 2),
                default=0,
            )
            parts = rows_of(output, rows, layout, padded)
            replies = [read(*own, row, base) for own, row, base in zip(parts, rows, bases)]
            whole = (arrays or values for arrays, values in parts)
            outputs = [
                each.text if each.kind == "transcripts" else own[0] if len(own) == 1 else own
                for each, own in zip(replies, whole)
            ]
        for reply, output, row, base in zip(replies, outputs, rows, bases) if job.case.metric else ():
            if not (base and _fault_of(base, reply)):  # a metric may well fail on NaN, which is the fault to report
                reply.own_score = _own_score(job, output, row)
        return replies

    if "start" in reading:
        from infermeter.data.scoring.speech import Transcriber

        transcriber = Transcriber(reading, longest_transcript(layout))
    return Judge(job, batches, batches.in_order(), respond, runner.context)


def _transcribed(
    job: Job, runner: Runner, feed: Feed, inputs: Any, rows: list[Encoded], bases: list[Reply | None], transcriber: Any
) -> list[Reply]:
    """The baseline's transcript, or else the label, is the first guess."""
    encoded: dict[str, Any] = {}

    def forward(tokens: list[list[int]]) -> Any:
        assert runner.call_on
        length = max(map(len, tokens)) if feed.batches.batching.multiple else longest_transcript(feed.batches.layout)
        args, kwargs = feed.fit(with_decoder_length(inputs, length, tokens))
        output = runner.call_on((args, {**kwargs, **encoded}))()
        if job.case.runtime in (None, "torch") and hasattr(output, "encoder_last_hidden_state"):
            encoded["encoder_outputs"] = (output.encoder_last_hidden_state,)
        return to_array(next(leaves(runner.to_host(output)))[1])

    guesses = [
        list((base and base.tokens) or row.inputs[1]["decoder_input_ids"][0].tolist()) for base, row in zip(bases, rows)
    ]
    return [transcriber.reply(tokens, row) for tokens, row in zip(transcriber.by_passes(forward, guesses), rows)]
