"""A batch's output, as one answer for each of its inputs."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy

from infermeter.core.exchange.sketches import Sketch
from infermeter.core.exchange.tensors import as_tensor, is_tensor, is_torch_tensor, leaves, output_parts
from infermeter.core.spec.messages import UNLIKE
from infermeter.data.scoring.labels import class_numbers
from infermeter.data.store import Encoded, Layout
from infermeter.errors import Unsupported, UsageError

#: About the share of tokens that BERT learnt to fill in.
_HIDDEN_EVERY = 7
#: The log-probability that stands for NaN, and for anything lower.
LEAST_LOG = -100.0
_SKETCHED_ELEMENTS = 8192


@dataclass(frozen=True)
class RawOutput:
    """One input's output in brief, to tell how far another side's lies from it."""

    arrays: list[Sketch]
    #: None if there are no plain values. An export has none, so they count only where both sides have them.
    values: Sketch | None = None

    @classmethod
    def of(cls, arrays: list[Any], values: list[Any]) -> RawOutput:
        """Sketch these arrays and plain values."""
        sketches = [Sketch.of(array.squeeze(), _SKETCHED_ELEMENTS) for array in arrays]
        return cls(sketches, Sketch.of(values) if values else None)

    def distance_to(self, other: RawOutput) -> float:
        """Return the relative error of the part that differs most."""
        if len(self.arrays) != len(other.arrays):
            return UNLIKE
        distances = list(map(Sketch.distance_to, self.arrays, other.arrays))
        if self.values and other.values:
            distances.append(self.values.distance_to(other.values))
        return max(distances, default=0.0)


@dataclass
class Reply:
    """What a side answered to one input. Each kind of output fills in its own fields."""

    kind: str
    #: The output's arrays and its plain values, for a kind that is compared number by number.
    arrays: list[Any] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)
    #: The class or the token that was picked at each position; -1 where the scores are NaN.
    choices: Any = None
    label: Any = None
    #: How many there are to pick from, and their names.
    classes: int = 0
    names: list[str] = field(default_factory=list)
    vector: Any = None
    text: str | None = None
    #: Of a model that answers for each token: those that it was fed.
    tokens: list[int] | None = None
    #: Of a language model: the log-probabilities at each position, and the position of the first row; the surprise of
    #: each next token, and the characters at which that token begins and ends.
    logs: Any = None
    first: int = 0
    surprises: Any = None
    ends: list[int] | None = None
    own_score: float | None = None
    #: Whether this side was calibrated on the input.
    seen: bool = False
    #: Of a model with one score for two classes: that score, and the one above which the class is 1.
    score: Any = None
    threshold: float | None = None
    #: The raw output in brief, and which of `NaN`, `infinity` and `minus infinity` it holds.
    raw: RawOutput | None = None
    non_finite: set[str] = field(default_factory=set)
    #: The parts of the output beside the answer, such as a second head, which labels do not score.
    unscored: RawOutput | None = None
    #: What the call did in place of answering, such as `raised KeyError`.
    failure: str = ""


def to_array(value: Any) -> Any:
    """It may share the runtime's memory."""
    if is_torch_tensor(value):
        return as_tensor(value.float() if value.is_floating_point() and value.itemsize < 4 else value).numpy()
    array = numpy.asarray(value)
    return array.astype("float32") if array.dtype.name in ("bfloat16", "float16") else array


def non_finite_kinds(arrays: list[Any]) -> set[str]:
    """Return which of `NaN`, `infinity` and `minus infinity` these arrays hold."""
    kinds = set()
    for array in arrays:
        if array.dtype.kind in "fc" and not numpy.isfinite(array).all():
            tests: dict[str, Any] = {"NaN": numpy.isnan, "infinity": numpy.isposinf, "minus infinity": numpy.isneginf}
            kinds |= {kind for kind, test in tests.items() if test(array.real).any()}
    return kinds


def note_raw_output(reply: Reply, arrays: list[Any], values: list[Any]) -> None:
    """Keep what shows whether two sides' outputs are numerically equal, and finite."""
    floats = [value for _, value in leaves(values) if isinstance(value, float)]
    reply.raw = RawOutput.of(arrays, values)
    reply.non_finite = non_finite_kinds([*arrays, numpy.array(floats)])


def picked(scores: Any) -> Any:
    best = scores.argmax(-1)  # a NaN counts as the greatest
    return numpy.where(numpy.isnan(numpy.take_along_axis(scores, best[..., None], -1)[..., 0]), -1, best)


def log_probabilities(logits: Any) -> Any:
    """Position by position, which stays in the processor's cache."""
    logs = numpy.empty(logits.shape, "float32")
    with numpy.errstate(all="ignore"):
        for given, own in zip(logits, logs):
            numpy.subtract(given, given.max(), out=own)
            own -= numpy.log(numpy.exp(own).sum())
            if not own.min() >= LEAST_LOG:
                numpy.fmax(own, LEAST_LOG, out=own)
    return logs


def language_reply(logits: Any, row: Encoded, first: int = 0) -> Reply:
    """`logits` are those of the positions from `first` on."""
    logs, fed = log_probabilities(logits), row.inputs[1]
    tokens = fed["decoder_input_ids" if "decoder_input_ids" in fed else "input_ids"][0].tolist()
    reply = Reply("language model", choices=picked(logits), logs=logs, tokens=tokens, first=first)
    if row.label is not None:
        following: list[int] = row.label[first : first + len(logs)]
        reply.surprises = -logs[numpy.arange(len(following)), following].astype("float64")
        reply.ends = row.ends[first : first + len(following) + 1] if row.ends else None
    return reply


def with_hidden_tokens(row: Encoded, mask: int) -> Encoded:
    """A masked model merely copies a text that has no mask. The tokens that are hidden become its labels."""
    ids = row.inputs[1]["input_ids"].copy()
    if mask in ids or row.length < 3:
        return row
    places = slice(1 + row.length % min(_HIDDEN_EVERY, row.length - 2), -1, _HIDDEN_EVERY)
    label = ids[0, places].tolist()
    ids[0, places] = mask
    return replace(row, inputs=((), {**row.inputs[1], "input_ids": ids}), label=label)


def _pooled(states: Any, pooling: str) -> Any:
    if states.ndim == 1:
        return states
    if states.ndim > 2:  # channels over an image
        return states.reshape(len(states), -1).mean(1)
    if pooling == "weightedmean":
        return numpy.average(states, 0, numpy.arange(1, len(states) + 1))
    ways = {"cls": states[0], "lasttoken": states[-1]}
    return ways[pooling] if pooling in ways else states.max(0) if pooling == "max" else states.mean(0)


def rows_of(output: Any, rows: list[Encoded], layout: Layout, padded: int) -> list[tuple[list[Any], list[Any]]]:
    """For each input, its part of each array, without padding; and the output's plain values."""
    found = [value for _, value in output_parts(output)]
    if isinstance(output, list) and not output:  # as where a detector finds nothing
        found = [numpy.zeros(0, "int64")]
    elif isinstance(output, list) and {type(each) for each in output} == {int, float}:  # scores, and no class
        found = list(map(float, output))
    is_array = [is_tensor(each) and getattr(each.dtype, "kind", "f") not in "OUSMm" for each in found]
    arrays = [to_array(each) for each, wanted in zip(found, is_array) if wanted]
    others = (each.tolist() if is_tensor(each) else each for each, wanted in zip(found, is_array) if not wanted)
    values = [each for each in others if isinstance(each, (str, bytes, int, float, list))]
    parts = []
    for at, row in enumerate(rows):
        is_batched = [not layout.whole_calls and each.shape[:1] == (len(rows),) for each in arrays]
        own = [each[at] if batched else each for each, batched in zip(arrays, is_batched)]
        if layout.unit == "tokens" and layout.kind != "classes" and not layout.whole_calls:
            real = slice(-row.length, None) if layout.pad_left else slice(row.length)
            least = 1 if layout.kind == "spans" else 2
            if "decoder_input_ids" in row.inputs[1]:
                own[0] = own[0][: row.inputs[1]["decoder_input_ids"].shape[1]]
            else:
                own = [each[real] if each.ndim >= least and len(each) == padded else each for each in own]
        parts.append((own, values[at : at + 1] if len(values) == len(rows) > 1 else values))
    return parts


def reply_of(kind: str, arrays: list[Any], values: list[Any], row: Encoded, reading: dict[str, Any]) -> Reply:
    if not arrays and not values:
        raise Unsupported("the model returns nothing that can be compared. Return arrays, numbers or text")
    main = arrays[0] if arrays else None
    if main is None or kind in ("numbers", "unknown"):
        return _by_its_form(kind, [each.copy() for each in arrays], values, row.raw_label)
    if kind == "language model":
        return language_reply(main, row)
    if kind == "embeddings":
        return Reply(kind, vector=numpy.array(_pooled(main, reading.get("pooling", "mean")), "float32"))
    if kind == "transcripts":
        letters = (
            reading["letters"][token] for token, _ in groupby(main.argmax(-1)) if token < len(reading["letters"])
        )
        return Reply(kind, text=" ".join("".join(letters).split()), label=row.label)
    if kind == "spans":
        return Reply(kind, choices=numpy.array([picked(each) for each in arrays[:2]]))
    reply = Reply(kind, label=row.label, classes=main.shape[-1], names=reading.get("names", []))
    if kind == "token classes":
        ids = row.inputs[1]["input_ids"][0]
        reply.tokens, main = ids.tolist(), main if reading.get("mask") is None else main[ids == reading["mask"]]
    elif not reply.names:  # a model from the Hub names its classes, and its other outputs are internal states
        reply.unscored = RawOutput.of(arrays[1:], values)
    reply.choices = picked(main)
    return reply


def _beside_a_label(arrays: list[Any], values: list[Any]) -> RawOutput | None:
    """Return what an output holds beside its label. One share is the label's confidence, and no answer of its own."""
    is_confidence = not arrays and len(values) == 1 and isinstance(values[0], float) and 0 <= values[0] <= 1
    return None if is_confidence else RawOutput.of(arrays, values)


def _by_its_form(kind: str, arrays: list[Any], values: list[Any], label: Any) -> Reply:
    """Read the output of a model whose task is not known: scores along a last axis, one score, integers or a text."""
    if not arrays and all(isinstance(each, (int, float)) for each in values):
        integers = [each for each in values if isinstance(each, int)]
        if label is not None and len(integers) == 1:  # a class, perhaps with its score
            arrays, values = [numpy.array(integers)], [each for each in values if isinstance(each, float)]
        else:
            arrays, values = [numpy.array(values)], []
    reply = Reply("numbers", arrays, values)
    if kind != "unknown" and label is None:
        return reply
    if not arrays:
        exact = [each for each in values if not isinstance(each, float)]  # a score beside a text may be rounded
        reply.text = exact[0] if len(exact) == 1 and isinstance(exact[0], str) else repr(exact)
        reply.label = None if label is None else str(label)
        reply.unscored = _beside_a_label([], [each for each in values if isinstance(each, float)])
        return reply
    main = arrays[0]
    if main.dtype.kind != "f":
        reply.choices = main
    elif main.ndim and main.shape[-1] > 1:
        reply.choices, reply.classes = picked(main), main.shape[-1]
    elif label is not None:
        reply.score, reply.classes, reply.choices = main, 2, numpy.zeros(main.shape, "int64")
    if reply.choices is not None:
        reply.unscored = _beside_a_label(arrays[1:], values)
    if label is not None:
        with suppress(UsageError):  # then a --metric scores it, or else it was refused before measuring
            reply.label = label_for(reply, label)
    return reply


def label_for(reply: Reply, label: Any) -> Any:
    """Return a label in the form of this reply's choices, or raise `UsageError` with why it does not fit."""
    return class_numbers(label, reply.choices.shape, reply.classes, has_one_score=reply.score is not None)


def apply_threshold(reply: Reply, threshold: float) -> None:
    """Turn a single score into one of two classes."""
    reply.threshold = threshold
    reply.choices = numpy.where(numpy.isnan(reply.score), -1, reply.score > threshold)


def choose_threshold(replies: list[Reply]) -> float:
    """Return 0.5 for probabilities. Other scores are logits or regress on the label, and the labels tell which."""
    scores = numpy.concatenate([reply.score.ravel() for reply in replies])
    if not ((scores < 0) | (scores > 1)).any():
        return 0.5
    labelled = [reply for reply in replies if reply.label is not None]
    return max((0.0, 0.5), key=lambda cut: sum(((each.score > cut) == each.label).sum() for each in labelled))
