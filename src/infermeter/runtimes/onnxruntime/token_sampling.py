"""Picking tokens with NumPy, for a runtime that has no sampler of its own."""

from __future__ import annotations

from typing import Any

import numpy

from infermeter.core.spec.case import Case


def sample(logits: Any, case: Case, generator: Any) -> Any:
    """One token a row, as a column."""
    scores = logits.astype("float32") / (case.temperature or 1.0)
    tokens = numpy.broadcast_to(numpy.arange(scores.shape[1]), scores.shape)
    if case.top_k and case.top_k < scores.shape[1]:
        tokens = numpy.argpartition(scores, -case.top_k)[:, -case.top_k :]
        scores = numpy.take_along_axis(scores, tokens, 1)
    if case.top_p:
        order = numpy.argsort(-scores)
        tokens, scores = numpy.take_along_axis(tokens, order, 1), numpy.take_along_axis(scores, order, 1)
    chances = numpy.exp(scores - scores.max(1, keepdims=True))
    sums = chances.cumsum(1, dtype="float64")
    kept = sums[:, -1:]
    if case.top_p:
        kept = numpy.take_along_axis(sums, (sums < case.top_p * kept).sum(1, keepdims=True), 1)
    drawn = (sums < kept * generator.random(kept.shape)).sum(1, keepdims=True)
    return numpy.take_along_axis(tokens, drawn, 1)
