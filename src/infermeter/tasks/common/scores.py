"""Turns a model's scores into probabilities and choices."""

from __future__ import annotations

from typing import Any

import numpy

#: The choice that stands for scores which hold NaN.
NO_CHOICE = -1


def log_softmax(logits: Any) -> Any:
    """Return log-probabilities along the last axis, in float32."""
    with numpy.errstate(all="ignore"):
        shifted = numpy.asarray(logits, "float32") - numpy.max(logits, axis=-1, keepdims=True)
        return shifted - numpy.log(numpy.exp(shifted).sum(-1, keepdims=True))


def softmax(logits: Any) -> Any:
    """Return probabilities that add up to 1 along the last axis."""
    return numpy.exp(log_softmax(logits))


def sigmoid(logits: Any) -> Any:
    """Return the probability that each logit stands for on its own."""
    with numpy.errstate(over="ignore"):
        return 1 / (1 + numpy.exp(-numpy.asarray(logits, "float32")))


def logistic(logit: float) -> float:
    """Return the sigmoid of one number. It is computed in float64, so that large logits keep their order."""
    with numpy.errstate(over="ignore"):
        return float(1 / (1 + numpy.exp(-numpy.float64(logit))))


def best_choices(scores: Any) -> Any:
    """Return the position of the highest score along the last axis, or `NO_CHOICE` where a score is NaN."""
    best = scores.argmax(-1)  # NumPy takes NaN for the greatest.
    best_scores = numpy.take_along_axis(scores, best[..., None], -1)[..., 0]
    return numpy.where(numpy.isnan(best_scores), NO_CHOICE, best)
