"""Samples tokens with NumPy, for a runtime that has no sampler of its own."""

from __future__ import annotations

from typing import Any

import numpy

from infermeter.core.spec.case import Case


def sample(logits: Any, case: Case, generator: Any) -> Any:
    """Draw one token for each row of logits by the case's temperature, top-k and top-p, and return them as a column."""
    scores = logits.astype("float32") / (case.temperature or 1.0)
    tokens = numpy.broadcast_to(numpy.arange(scores.shape[1]), scores.shape)
    if case.top_k and case.top_k < scores.shape[1]:
        tokens = numpy.argpartition(scores, -case.top_k)[:, -case.top_k :]
        scores = numpy.take_along_axis(scores, tokens, 1)
    if case.top_p:
        order = numpy.argsort(-scores)
        tokens = numpy.take_along_axis(tokens, order, 1)
        scores = numpy.take_along_axis(scores, order, 1)
    weights = numpy.exp(scores - scores.max(1, keepdims=True))
    cumulative = weights.cumsum(1, dtype="float64")
    kept_weight = cumulative[:, -1:]
    if case.top_p:
        last_kept = (cumulative < case.top_p * kept_weight).sum(1, keepdims=True)
        kept_weight = numpy.take_along_axis(cumulative, last_kept, 1)
    drawn_rank = (cumulative < kept_weight * generator.random(kept_weight.shape)).sum(1, keepdims=True)
    return numpy.take_along_axis(tokens, drawn_rank, 1)
