"""A model whose task is not known, such as a user's callable. Its outputs are compared by their form."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy

from infermeter.tasks.common.choices import Choices, score_choices
from infermeter.tasks.common.class_names import answer_key, label_number
from infermeter.tasks.common.distances import relative_error
from infermeter.tasks.common.scores import NO_CHOICE, best_choices
from infermeter.tasks.interface import BadInput, CannotAnswer, Model, Outputs, Prepared, Reply, Score, Task

#: This many inputs show whether a single score is a probability or a logit.
_INPUTS_FOR_THRESHOLD = 64
_OTHER_WAYS = "score them with --metric, or ignore them with --column label=none"


@dataclass
class Form:
    """One input's output, read as far as its form allows: as a text, as integers, as classes, or as one score."""

    arrays: list[Any]
    values: list[Any]
    text: str | None = None
    #: The integers that the model gave, or the best class at each position.
    picked: Any = None
    class_count: int = 0
    #: One score for two classes. The task's threshold turns it into a class.
    single_score: Any = None
    #: The parts of the output beside the answer, such as a second head, which labels do not score.
    unscored: tuple[list[Any], list[Any]] = field(default_factory=lambda: ([], []))

    def class_labels(self, label: Any) -> Any:
        """Return a label as integers in the shape of the answer, or raise `BadInput` with why it does not fit."""
        parts = numpy.array(label, object).ravel()
        numbers = [label_number(part) for part in parts]
        if None in numbers:
            raise BadInput(
                f"the label {str(parts[numbers.index(None)])[:60]!r} is not the number of a class, and the model's "
                f"output has no names for its classes. Number the labels from 0, {_OTHER_WAYS}."
            )
        if len(numbers) != math.prod(self.picked.shape):
            raise BadInput(
                f"it has {len(numbers)} label(s), and the model gives {math.prod(self.picked.shape)} answer(s). "
                f"Give one for each, {_OTHER_WAYS}."
            )
        labels = numpy.array(numbers, "int64").reshape(self.picked.shape)
        if self.single_score is not None and labels.size == 1:  # Such models are also trained on -1 and 1.
            labels = numpy.where(labels == -1, 0, labels)
        if not self.class_count or not labels.size:
            return labels
        # Among the labels of tokens, a negative one marks a token that is not scored.
        if labels.max() >= self.class_count or (labels.size == 1 and labels.max() < 0):
            raise BadInput(
                f"it has the label {labels.max()}, and the model scores {self.class_count} classes. "
                f"Number the labels from 0 to {self.class_count - 1}, {_OTHER_WAYS}."
            )
        return labels


def read_form(outputs: Outputs, is_labelled: bool) -> Form:
    """Read one input's outputs by their form. Only labels make a single float the score of a class."""
    arrays = [numpy.array(array) for array in outputs.arrays.values()]
    values = outputs.values
    if not arrays and not values:
        raise CannotAnswer("the model returns nothing that can be compared. Return arrays, numbers or text")
    floats = [value for value in values if isinstance(value, float)]
    if not arrays and all(isinstance(value, (int, float)) for value in values):
        integers = [value for value in values if isinstance(value, int)]
        is_class_with_score = is_labelled and len(integers) == 1
        arrays, values = ([numpy.array(integers)], floats) if is_class_with_score else ([numpy.array(values)], [])
    form = Form(arrays, values)
    if not arrays:
        exact = [value for value in values if not isinstance(value, float)]  # A score beside a text may be rounded.
        form.text = exact[0] if len(exact) == 1 and isinstance(exact[0], str) else repr(exact)
        form.unscored = _beside_the_answer([], floats)
        return form
    main = arrays[0]
    if main.dtype.kind not in "fc":
        form.picked = main
    elif main.dtype.kind == "f" and main.ndim and main.shape[-1] > 1:
        form.picked, form.class_count = best_choices(main), main.shape[-1]
    elif main.dtype.kind == "f" and is_labelled:
        form.single_score, form.class_count, form.picked = main, 2, numpy.zeros(main.shape, "int64")
    if form.picked is not None:
        form.unscored = _beside_the_answer(arrays[1:], values)
    return form


def _beside_the_answer(arrays: list[Any], values: list[Any]) -> tuple[list[Any], list[Any]]:
    """Return what an output holds beside its answer. One number from 0 to 1 is only that answer's confidence."""
    is_confidence = not arrays and len(values) == 1 and isinstance(values[0], float) and 0 <= values[0] <= 1
    return ([], []) if is_confidence else (arrays, values)


class RawOutputs(Task):
    """Answers with the model's own outputs: one array, or a mapping of them by name."""

    name = "raw-outputs"

    def predicts_answers(self) -> bool:
        """Return False, as `predict` gives the outputs."""
        return False

    def answer(self, prepared: Prepared, model: Model) -> Any:
        """Return the model's outputs."""
        return model.outputs(prepared.pieces[0]).row()

    def reply(self, prepared: Prepared, model: Model, label: Any, baseline: Reply | None) -> Reply:
        """Return the outputs as their form reads. Those of a second piece, and so on, count as further outputs."""
        outputs = Outputs({})
        for number, piece in enumerate(prepared.pieces):
            part = model.outputs(piece)
            outputs.arrays.update({f"{number}.{name}": array for name, array in part.arrays.items()})
            outputs.values += part.values
        return Reply(read_form(outputs, is_labelled=label is not None), label)

    def check_label(self, reply: Reply, label: Any) -> None:
        """Raise `BadInput` if a label cannot score answers of the form that this reply has."""
        if reply.answer.picked is not None:
            reply.answer.class_labels(label)

    def unscored(self, reply: Reply) -> tuple[list[Any], list[Any]]:
        """Return the arrays and the plain values beside the answer, which must be numerically equal."""
        unscored: tuple[list[Any], list[Any]] = reply.answer.unscored
        return unscored

    def study(self, replies: Iterator[Reply]) -> None:
        """Choose the score above which a single score means class 1: one half, or 0 if the labels suggest a logit."""
        first = next(replies, None)
        if first is None or first.answer.single_score is None:
            return
        seen = [first, *islice(replies, _INPUTS_FOR_THRESHOLD - 1)]
        scores = [(reply.answer.single_score, self._labels(reply)) for reply in seen]
        scores = [(score, labels) for score, labels in scores if score is not None and labels is not None]
        if any(((score < 0) | (score > 1)).any() for score, _ in scores):
            right_answers = {
                cut: sum(((score > cut) == labels).sum() for score, labels in scores) for cut in (0.0, 0.5)
            }
            self.settings.options["threshold"] = max(right_answers, key=right_answers.__getitem__)

    def _labels(self, reply: Reply) -> Any:
        """Return a reply's label as integers, or None if it has none that fit. A `--metric` may score those."""
        with suppress(BadInput):
            return None if reply.label is None else reply.answer.class_labels(reply.label)
        return None

    def _picked(self, form: Form) -> Any:
        """Return the flat choices of an output. A single score becomes a class by the threshold."""
        if form.single_score is None:
            return form.picked.ravel()
        is_positive = form.single_score > self.settings.options.get("threshold", 0.5)
        return numpy.where(numpy.isnan(form.single_score), NO_CHOICE, is_positive).ravel()

    def score(self, baseline: Reply, candidate: Reply) -> Score:
        """Score the answers as their form allows, and add the relative error of any floats."""
        ours, theirs = baseline.answer, candidate.answer
        if ours.text is not None:
            score = _score_texts(ours.text, theirs.text, baseline.label)
        elif ours.picked is not None:
            score = self._score_picks(baseline, candidate)
        else:
            score = Score()
        if _has_floats(ours) or _has_floats(theirs):
            error = relative_error(ours.arrays, ours.values, theirs.arrays, theirs.values)
            score.add("relative_error", 0, 1 if error is None else error)
            if error is None:
                score.add("reshaped", 0, 1)
        return score

    def _score_picks(self, baseline: Reply, candidate: Reply) -> Score:
        """Score classes or integers. A candidate's answer of another form is all wrong."""
        ours, theirs = baseline.answer, candidate.answer
        labels = self._labels(baseline)
        our_choices = Choices(self._picked(ours), ours.class_count, labels=None if labels is None else labels.ravel())
        their_choices = replace(our_choices, picked=numpy.zeros(0, "int64"))
        if theirs.picked is not None:
            their_choices = replace(our_choices, picked=self._picked(theirs), class_count=theirs.class_count)
        score = score_choices(our_choices, their_choices)
        if not ours.class_count:
            pairs = [pair for pair in zip(ours.arrays, theirs.arrays) if pair[0].dtype.kind not in "fc"]
            are_equal = all(numpy.array_equal(our.ravel(), their.ravel()) for our, their in pairs)
            score.add_agreement(are_equal and len(ours.arrays) == len(theirs.arrays))
        elif "agreement" not in score.measures:
            score.add("agreement", our_choices.picked.size, 0, our_choices.picked.size)
        return score

    def show(self, answer: Form) -> str:
        """Return a text or a single choice. Larger outputs tell a person nothing."""
        if answer.text is not None:
            return answer.text
        if answer.picked is None or answer.picked.size != 1:
            return ""
        (choice,) = self._picked(answer).tolist()
        return "NaN" if answer.class_count and choice == NO_CHOICE else str(choice)

    def show_label(self, label: Any) -> str:
        """Return the label as it was given. The parts of a list are joined."""
        return " ".join(map(str, numpy.array(label, object).ravel()))


def _score_texts(ours: str, theirs: str | None, label: Any) -> Score:
    """Score two texts, each of which is right or wrong as a whole."""
    truth = answer_key(ours if label is None else label)
    are_right = [answer_key(ours) == truth, answer_key(theirs) == truth]
    score = Score(classes={truth: are_right})
    score.add_agreement(ours == theirs)
    if label is not None:
        score.add("accuracy", *are_right)
        score.add("chance", 0, 0)
    return score


def _has_floats(form: Form) -> bool:
    """Return whether an output holds any floating-point number."""
    has_float_array = any(array.dtype.kind in "fc" for array in form.arrays)
    return has_float_array or any(isinstance(value, float) for value in form.values)
