"""The loop of a generation, the same for every runtime."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from time import perf_counter_ns
from typing import Any

from infermeter.runtimes import Runner, Samples, Setup, Wanted
from infermeter.runtimes.decoders import Decoder
from infermeter.workloads.call import has_room

#: How many of each step's highest logits are kept, to judge a token that differs between sides.
KEPT_LOGITS = 16
_BRIEF_STEPS = 4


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


def _as_samples(generations: list[list[float]]) -> Samples:
    """Each has the seconds of its prefill, and then of each pick and step in turn."""
    parts = {
        name: [spans[place] for spans in generations]
        for name, place in (("prefill", slice(1)), ("sampling", slice(1, None, 2)), ("steps", slice(2, None, 2)))
    }
    wholes = list(map(sum, generations))
    return Samples(wholes, parts, sum(wholes), sum(wholes) / len(wholes))


def _sample(decoder: Decoder, count: int, wanted: Wanted) -> Samples:
    generations: list[list[float]] = []
    while has_room(wanted, list(map(sum, generations))):
        marks = generate(decoder, count)[1]
        generations.append([(later - earlier) / 1e9 for earlier, later in zip(marks, marks[1:])])
    return _as_samples(generations)


def _stepwise(decoder: Decoder, count: int, spans: list[float], greedy: bool = False) -> Iterator[Any]:
    """The logits of each position. What the caller does between them is in none of the `spans`."""
    clock, start = perf_counter_ns, perf_counter_ns()
    logits = decoder.prefill(greedy)
    spans.append((clock() - start) / 1e9)
    for left in reversed(range(count)):
        yield logits
        start = clock()
        tokens = decoder.pick(logits, greedy)
        picked = clock()
        if not left:
            spans.append((picked - start) / 1e9)
            return
        logits = decoder.step(tokens)
        stepped = clock()
        spans += (picked - start) / 1e9, (stepped - picked) / 1e9


class _Evidence:
    """Of a greedy generation: the prompt's logits whole, and each step's highest. The first of those was picked."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._first = decoder, None
        self.tokens: list[Any] = []
        self._scores: list[Any] = []

    def add(self, logits: Any) -> None:
        import numpy

        row = self._decoder.to_numpy(logits)
        self._first = self._first if self.tokens else row.copy()
        kept = min(KEPT_LOGITS, row.shape[1])
        highest = numpy.sort(numpy.argpartition(-row, kept - 1, axis=1)[:, :kept], axis=1)
        order = numpy.argsort(-numpy.take_along_axis(row, highest, 1), axis=1, kind="stable")
        self.tokens.append(numpy.take_along_axis(highest, order, 1))
        self._scores.append(numpy.take_along_axis(row, self.tokens[-1], 1))

    def record(self) -> dict[str, Any]:
        import numpy

        return {"logits": self._first, "tokens": numpy.stack(self.tokens), "scores": numpy.stack(self._scores)}


class _Generations:
    def __init__(self, decoder: Decoder, count: int, is_greedy: bool) -> None:
        self._decoder, self._count, self._is_greedy = decoder, count, is_greedy
        self._evidence = _Evidence(decoder)
        self._was_brief = False

    def steps(self, keeps_evidence: bool) -> Generator[None, None, Samples]:
        spans: list[float] = []
        keeps = keeps_evidence and self._is_greedy and not self._evidence.tokens
        for logits in _stepwise(self._decoder, self._count, spans):
            if keeps:
                self._evidence.add(logits)
            yield
        return _as_samples([spans])

    def brief(self, longest: float) -> tuple[Any, float | None]:
        spans: list[float] = []
        whole = None
        for position, logits in enumerate(_stepwise(self._decoder, self._count, spans)):  # noqa: B007
            if position == _BRIEF_STEPS and self._count > 2 * _BRIEF_STEPS:
                # The first steps may compile, or touch the weights for the first time.
                rest = min(sum(spans[-2:]), sum(spans[-4:-2])) * (self._count - 1 - position)
                if rest > longest:
                    whole, self._was_brief = sum(spans) + rest, True
                    break
        return self._decoder.to_numpy(logits), whole

    def evidence(self) -> dict[str, Any]:
        if not self._evidence.tokens:
            for logits in _stepwise(self._decoder, self._count, [], greedy=True):
                self._evidence.add(logits)
        return self._evidence.record()

    def review(self, phase: str) -> Setup:
        setup = self._decoder.runner.review(phase)
        if self._was_brief and phase == "first_call":
            return setup.merged(Setup({"first_call_tokens": _BRIEF_STEPS + 1}))
        if phase != ("timed" if self._was_brief else "first_call"):  # when a whole generation has just ended
            return setup
        if held := self._decoder.cache_bytes():
            return setup.merged(Setup(readings={"cache_memory": held}))
        return setup.merged(Setup(reasons={"cache_memory": "this model's cache does not show its tensors"}))


def generating(decoder: Decoder, count: int, is_greedy: bool = False) -> Runner:
    generations = _Generations(decoder, count, is_greedy)
    return replace(
        decoder.runner,
        call=lambda: decoder.to_numpy(generate(decoder, count)[0]),
        to_host=Runner.to_host,
        review=generations.review,
        sample=partial(_sample, decoder, count),
        steps=generations.steps,
        # On a GPU, a kernel may be chosen anew for each length, so a few steps would not warm the rest.
        brief=None if decoder.runner.device_uuid else generations.brief,
        evidence=generations.evidence,
    )
