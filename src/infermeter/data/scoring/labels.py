"""Labels as people write them, matched to the output of a model whose task is not known."""

from __future__ import annotations

import math
from typing import Any

import numpy

from infermeter.data.encoding.fields import label_number
from infermeter.errors import UsageError

_OTHER_WAYS = "score them with --metric, or ignore them with --column label=none"


def class_numbers(label: Any, shape: tuple[int, ...], classes: int, has_one_score: bool) -> Any:
    """Return the label as integers of this shape. `classes` is 0 where the model answers with integers itself."""
    parts = numpy.array(label, object).ravel()
    numbers = [label_number(part) for part in parts]
    if None in numbers:
        unfit = str(parts[numbers.index(None)])[:60]
        raise UsageError(
            f"the label {unfit!r} is not the number of a class, and the model's output has no names for its classes. "
            f"Number the labels from 0, {_OTHER_WAYS}."
        )
    if len(numbers) != math.prod(shape):
        raise UsageError(
            f"it has {len(numbers)} label(s), and the model gives {math.prod(shape)} answer(s). "
            f"Give one for each, {_OTHER_WAYS}."
        )
    labels = numpy.array(numbers, "int64").reshape(shape)
    if has_one_score and labels.size == 1:  # such models are also trained on -1 and 1
        labels = numpy.where(labels == -1, 0, labels)
    # Among the labels of tokens, a negative one marks a token that is not scored.
    if classes and labels.size and (labels.max() >= classes or (labels.size == 1 and labels.max() < 0)):
        raise UsageError(
            f"it has the label {labels.max()}, and the model scores {classes} classes. "
            f"Number the labels from 0 to {classes - 1}, {_OTHER_WAYS}."
        )
    return labels
