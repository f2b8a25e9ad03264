"""Scores answers that are right or wrong: one class for an input, or one for each of its positions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy

from infermeter.tasks.common.class_names import class_key
from infermeter.tasks.common.scores import NO_CHOICE
from infermeter.tasks.common.types import CannotAnswer
from infermeter.tasks.interface import Score

#: An output with more distinct integers than this holds tokens or indices, and no classes.
_MAX_CLASSES_IN_AN_INPUT = 32


@dataclass(frozen=True)
class Choices:
    """What one side chose for one input. The arrays are flat."""

    picked: Any
    #: How many classes there are. It is 0 where the model answers with integers of its own.
    class_count: int
    names: Sequence[str] = ()
    #: The right choices, in this side's numbers. Among classes, a negative one marks a position that is not scored.
    labels: Any = None

    def name(self, number: int) -> str:
        """Return the name of a class, or an empty text for a number that is no class."""
        if number < 0 and self.class_count:
            return ""
        return self.names[number] if self.names else str(int(number))


def score_choices(baseline: Choices, candidate: Choices) -> Score:
    """Return the sides' agreement, their accuracy if there are labels, and how each did in each class."""
    score = Score()
    renumbered = _in_baseline_numbers(baseline, candidate)
    if renumbered is not None and renumbered.size == baseline.picked.size:
        is_same = baseline.picked == renumbered
        if baseline.class_count:
            is_same &= baseline.picked != NO_CHOICE
        score.add("agreement", is_same.size, is_same.sum(), is_same.size)

    if baseline.labels is None:
        stand_in = replace(baseline, labels=baseline.picked)
        score.classes = _by_class(baseline, *_against_labels(stand_in, replace(candidate, labels=None)))
        return score
    labels, ours, theirs = _against_labels(baseline, candidate)
    score.add("accuracy", (ours == labels).sum(), (theirs == labels).sum(), labels.size)
    score.add("chance", labels.size / baseline.class_count if baseline.class_count else 0, 0, labels.size)
    score.classes = _by_class(baseline, labels, ours, theirs)
    if baseline.class_count:
        score.picks = [list(map(baseline.name, numbers)) for numbers in zip(labels, ours, theirs)]
    return score


def _in_baseline_numbers(baseline: Choices, candidate: Choices) -> Any:
    """Return the candidate's choices as the baseline numbers its classes, or None if those cannot be matched."""
    has_same_count = baseline.class_count == candidate.class_count
    if baseline.names == candidate.names or not baseline.names or not candidate.names:
        return candidate.picked if has_same_count else None
    ours = list(map(class_key, baseline.names))
    theirs = list(map(class_key, candidate.names))
    if ours != theirs and (set(ours) <= set(theirs) or set(theirs) <= set(ours)):
        our_numbers = [ours.index(name) if name in ours else NO_CHOICE for name in theirs]
        return numpy.array([*our_numbers, NO_CHOICE])[candidate.picked]  # The index -1 picks the last entry.
    has_moved_class = any(our_name != their_name and our_name in theirs for our_name, their_name in zip(ours, theirs))
    return candidate.picked if has_same_count and not has_moved_class else None


def _against_labels(baseline: Choices, candidate: Choices) -> tuple[Any, Any, Any]:
    """Return the labels and each side's choices at the scored positions, in the baseline's numbers.

    All three are empty where the candidate's choices cannot be held against the labels.
    """
    is_scored = baseline.labels >= 0 if baseline.class_count else numpy.ones(baseline.labels.shape, bool)
    labels = baseline.labels[is_scored]
    ours = baseline.picked[is_scored]
    all_wrong = -1 - numpy.abs(labels.astype("int64"))
    renumbered = _in_baseline_numbers(baseline, candidate)
    if candidate.picked.size != baseline.picked.size:
        return labels, ours, all_wrong
    if renumbered is not None:
        return labels, ours, renumbered[is_scored]
    if candidate.labels is None:
        return labels[:0], ours[:0], ours[:0]
    _check_labels_mean_the_same(baseline, candidate)
    is_right = (candidate.picked == candidate.labels)[is_scored]
    return labels, ours, numpy.where(is_right, labels, all_wrong)


def _check_labels_mean_the_same(baseline: Choices, candidate: Choices) -> None:
    """Raise `CannotAnswer` if a label's number means one class to the baseline, and another to the candidate."""
    shared_names = set(map(class_key, baseline.names)) & set(map(class_key, candidate.names))
    if not shared_names:
        return
    ours = {class_key(baseline.names[number]) for number in baseline.labels}
    theirs = {class_key(candidate.names[number]) for number in candidate.labels}
    if ours & shared_names != theirs & shared_names:
        raise CannotAnswer(
            f"one label is {', '.join(sorted(ours))} to the baseline, and {', '.join(sorted(theirs))} to the "
            "candidate. Give the labels as names"
        )


def _by_class(baseline: Choices, labels: Any, ours: Any, theirs: Any) -> dict[str, list[bool]]:
    """Return, for each class among an input's labels, whether each side got all of its positions right."""
    classes = numpy.unique(labels)
    if len(classes) > _MAX_CLASSES_IN_AN_INPUT:
        return {}
    return {
        baseline.name(number): [bool((picked[labels == number] == number).all()) for picked in (ours, theirs)]
        for number in classes
    }
