"""The loop of a generation, the same for every runtime."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from time import perf_counter_ns
from typing import Any

from infermeter.runtimes import Runner, Samples, Setup, Wanted
from infermeter.runtimes.decoders import Decoder
from infermeter.workloads.call import has_room

#: How many of each step's highest logits are kept, to judge a token that differs between sides.
KEPT_LOGITS = 16


def generate(decoder: Decoder, count: int) -> tuple[Any, list[int]]:
    """The last logits, and the clock before prefill and after it, and after each pick and step."""
    pick, step, clock = decoder.pick, decoder.step, perf_counter_ns
    marks = [clock()]
    mark = marks.append
    logits = decoder.prefill(False)
    mark(clock())
    for _ in range(count - 1):
        tokens = pick(logits, False)
        mark(clock())
        logits = step(tokens)
        mark(clock())
    pick(logits, False)
    mark(clock())
    return logits, marks


def _sample(decoder: Decoder, count: int, wanted: Wanted) -> Samples:
    wholes: list[float] = []
    parts: dict[str, list[list[float]]] = {"prefill": [], "sampling": [], "steps": []}
    while has_room(wanted, wholes):
        marks = generate(decoder, count)[1]
        spans = [(later - earlier) / 1e9 for earlier, later in zip(marks, marks[1:])]
        for name, own in (("prefill", spans[:1]), ("sampling", spans[1::2]), ("steps", spans[2::2])):
            parts[name].append(own)
        wholes.append((marks[-1] - marks[0]) / 1e9)
    return Samples(wholes, parts, sum(wholes), sum(wholes) / len(wholes))


def _greedy_record(decoder: Decoder, count: int) -> dict[str, Any]:
    """The prompt's logits whole, and of each step the highest. The first of those is the token that was picked."""
    import numpy

    logits = decoder.prefill(True)
    first, tokens, scores = decoder.to_numpy(logits).copy(), [], []
    for position in range(count):
        row = decoder.to_numpy(logits)
        order = numpy.argsort(-row, axis=1, kind="stable")[:, :KEPT_LOGITS]
        tokens.append(order.copy())
        scores.append(numpy.take_along_axis(row, order, 1))
        if position + 1 < count:
            logits = decoder.step(decoder.pick(logits, True))
    return {"logits": first, "tokens": numpy.stack(tokens), "scores": numpy.stack(scores)}


def generating(decoder: Decoder, count: int) -> Runner:
    def review(phase: str) -> Setup:
        told = decoder.runner.review(phase)
        if phase != "first_call":
            return told
        if held := decoder.cache_bytes():
            return told.merged(Setup(readings={"cache_memory": held}))
        return told.merged(Setup(reasons={"cache_memory": "this model's cache does not show its tensors"}))

    return replace(
        decoder.runner,
        call=lambda: decoder.to_numpy(generate(decoder, count)[0]),
        to_host=Runner.to_host,
        review=review,
        sample=partial(_sample, decoder, count),
        evidence=partial(_greedy_record, decoder, count),
    )
