"""Answers that are right or wrong: classes, whole numbers and texts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy

from infermeter.core.spec.quality import CHANCE
from infermeter.data.encoding.fields import answer_key, class_key
from infermeter.data.scoring.answers import Reply
from infermeter.errors import Unsupported

#: An output with more distinct integers than this holds tokens or indices, and no classes.
_MOST_CLASSES_AN_INPUT = 32
Measures = Iterator[tuple[str, list[float]]]


def agreement(ours: Any, theirs: Any) -> tuple[str, list[float]]:
    return "agreement", [ours.size, ((ours == theirs) & (ours >= 0)).sum(), ours.size]


def _renumbered(base: Reply, other: Reply) -> Any:
    """The candidate's choices as the baseline numbers them. None where the classes cannot be matched."""
    choices = other.choices.ravel()
    if base.names == other.names or not base.names or not other.names:
        return choices if base.classes == other.classes else None
    ours, theirs = (list(map(class_key, each.names)) for each in (base, other))
    if ours != theirs and ({*ours} <= {*theirs} or {*theirs} <= {*ours}):
        return numpy.array([*(ours.index(name) if name in ours else -1 for name in theirs), -1])[choices]
    is_moved = any(a != b and a in theirs for a, b in zip(ours, theirs))
    return None if is_moved or base.classes != other.classes else choices


def _labelled(reply: Reply, choices: Any, label: Any) -> tuple[Any, Any]:
    """Those choices that have a label, and their labels. Whole numbers that are no classes may be negative."""
    label = numpy.ravel(label)
    return (choices[label >= 0], label[label >= 0]) if reply.classes else (choices, label)


def _wrong(labels: Any) -> Any:
    """Answers that are no class, and differ from each label."""
    return -1 - numpy.abs(labels.astype("int64"))


def _check_meaning(base: Reply, other: Reply) -> None:
    shared = {*map(class_key, base.names)} & {*map(class_key, other.names)}
    ours, theirs = ({class_key(e.names[n]) for n in numpy.ravel(e.label) if shared and n >= 0} for e in (base, other))
    if ours & shared != theirs & shared:
        raise Unsupported(
            f"one label is {', '.join(sorted(ours))} to the baseline, and {', '.join(sorted(theirs))} to the "
            "candidate. Give the labels as names"
        )


def _against_labels(base: Reply, other: Reply) -> tuple[Any, Any, Any] | None:
    """The labels, and each side's answers to them, in the baseline's numbers."""
    if base.label is None or base.choices is None or other.choices is None:
        return None
    ours, labels = _labelled(base, base.choices.ravel(), base.label)
    theirs = _renumbered(base, other)
    if other.label is None:
        if base.tokens != other.tokens or theirs is None:
            return None
        if theirs.size != base.choices.size:
            return labels, ours, _wrong(labels)
        return labels, ours, _labelled(base, theirs, base.label)[0]
    if base.tokens != other.tokens and not base.names:  # each tokenizer had other words hidden
        return None
    own, own_labels = _labelled(other, other.choices.ravel() if theirs is None else theirs, other.label)
    if own.size != ours.size:  # one side's text was cut sooner
        return None
    if theirs is None:
        _check_meaning(base, other)
        own = numpy.where(own == own_labels, labels, _wrong(labels))
    return labels, ours, own


def picks(base: Reply, other: Reply) -> list[list[int]]:
    """As `Scored` holds them."""
    found = (base.classes and _against_labels(base, other)) or ()
    return [[*map(int, key), count] for key, count in Counter(zip(*(each.tolist() for each in found))).items()]


def by_class(base: Reply, other: Reply) -> dict[str, list[bool]]:
    """Return, for each class of this input, whether each side got it right. Without a label, the baseline is right."""
    if base.text is not None and base.kind == "numbers":
        truth = answer_key(base.text if base.label is None else base.label)
        return {truth: [answer_key(side.text) == truth for side in (base, other)]}
    is_hidden_word = base.kind == "token classes" and not base.names
    if base.kind not in ("classes", "token classes", "numbers") or base.choices is None or is_hidden_word:
        return {}
    if base.label is None:
        base, other = replace(base, label=base.choices), replace(other, label=None)
    answers = _against_labels(base, other)
    if not answers:
        return {}
    labels, ours, theirs = answers
    classes = numpy.unique(labels)
    if len(classes) > _MOST_CLASSES_AN_INPUT:
        return {}
    return {
        base.names[number] if base.names else str(int(number)): [
            bool((side[labels == number] == number).all()) for side in (ours, theirs)
        ]
        for number in classes
    }


def _agreement(base: Reply, other: Reply) -> Measures:
    if not base.classes:
        whole = (pair for pair in zip(base.arrays, other.arrays) if pair[0].dtype.kind not in "fc")
        is_same = all(numpy.array_equal(ours.ravel(), theirs.ravel()) for ours, theirs in whole)
        yield "agreement", [1, is_same and len(base.arrays) == len(other.arrays), 1]
    elif other.choices is not None and base.tokens == other.tokens:
        ours, theirs = base.choices.ravel(), _renumbered(base, other)
        if theirs is not None and theirs.size == ours.size:
            yield agreement(ours, theirs)
        elif base.arrays:
            yield "agreement", [ours.size, 0, ours.size]


def choices(base: Reply, other: Reply) -> Measures:
    if base.text is not None:
        yield "agreement", [1, base.text == other.text, 1]
        if base.label is not None:
            yield "accuracy", [*(answer_key(each.text) == answer_key(base.label) for each in (base, other)), 1]
            yield CHANCE, [0, 0, 1]
    elif base.choices is not None:
        yield from _agreement(base, other)
        if found := _against_labels(base, other):
            labels, *sides = found
            yield "accuracy", [*((each == labels).sum() for each in sides), labels.size]
            yield CHANCE, [labels.size / base.classes if base.classes else 0, 0, labels.size]
