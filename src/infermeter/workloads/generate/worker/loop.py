"""The loop of a generation, the same for every runtime."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from time import perf_counter_ns
from typing import Any

from infermeter.core.spec.messages import TOKENS, Samples, TakeTurn, Wanted
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.calls import Calls
from infermeter.core.worker.sampler import (
    FirstResult,
    Sampler,
    has_room,
    samples_with_parts,
)
from infermeter.runtimes.decoder import Decoder
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Inputs
from infermeter.workloads.interface import Prepared

#: How many of each step's highest logits are kept, to judge a token that differs between sides.
KEPT_LOGITS = 16
_BRIEF_STEPS = 4
#: A first generation that would last longer than this is cut short.
_LONG_GENERATION_SECONDS = 0.5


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
    return samples_with_parts(list(map(sum, generations)), parts)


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


class GenerationSampler(Sampler):
    """Times generations of one length, token by token."""

    def __init__(
        self, decoder: Decoder, count: int, is_greedy: bool, decoder_on: Callable[[Inputs], Decoder] | None = None
    ) -> None:
        """`decoder_on` gives the decoder of another prompt, where the prompts are real ones."""
        self._decoder, self._count, self._is_greedy = decoder, count, is_greedy
        self._decoder_on = decoder_on
        self._evidence = _Evidence(decoder)
        self._was_brief = False
        self._unfinished: Generator[None, None, Samples] | None = None
        # On a GPU, a kernel may be chosen anew for each length, so a few steps would not warm the rest.
        self._can_be_brief = not decoder.runner.device.uuid

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Generate from each prompt that is wanted, or else from the usual one for as long as the block has room."""
        if wanted.inputs:
            return _as_samples([self._spans(self._decoder_at(calls, place)) for place in wanted.inputs])
        generations: list[list[float]] = []
        while has_room(wanted, list(map(sum, generations))):
            generations.append(self._spans(self._decoder))
        return _as_samples(generations)

    def _spans(self, decoder: Decoder) -> list[float]:
        """Generate once, and return the seconds of the prefill and of each pick and step."""
        marks = generate(decoder, self._count)[1]
        return [(later - earlier) / 1e9 for earlier, later in zip(marks, marks[1:])]

    def _decoder_at(self, calls: Calls, place: int | None) -> Decoder:
        """Return the decoder of the prompt at this place in the sequence, or that of the usual prompt."""
        if place is None or self._decoder_on is None:
            return self._decoder
        return self._decoder_on(calls.sequence[place])

    def first_call(self, calls: Calls, may_be_brief: bool) -> FirstResult:
        """Generate once, or only for a few steps if the whole would take long."""
        if may_be_brief and self._can_be_brief:
            return FirstResult(*self.brief(_LONG_GENERATION_SECONDS))
        return super().first_call(calls, may_be_brief)

    def sample_briefly(self, calls: Calls, wanted: Wanted) -> Samples:
        """Generate for a few steps, and estimate the whole from them."""
        start = perf_counter_ns()
        _, whole_seconds = self.brief(0.0)
        return Samples([(perf_counter_ns() - start) / 1e9], least=whole_seconds)

    def turns(self, calls: Calls) -> str:
        """Return `TOKENS`, as a generation can be held after any step."""
        return TOKENS

    def take_turn(self, calls: Calls, request: TakeTurn) -> Samples | None:
        """Begin a generation, whose prefill is a turn of its own, or go on with one for some steps."""
        steps = request.steps
        if not self._unfinished:
            self._unfinished = self.steps(self._decoder_at(calls, request.input), request.keeps_evidence)
            steps = 1
        try:
            for _ in range(steps):
                next(self._unfinished)
        except StopIteration as end:
            self._unfinished = None
            samples: Samples = end.value
            return samples
        return None

    def steps(self, decoder: Decoder, keeps_evidence: bool) -> Generator[None, None, Samples]:
        spans: list[float] = []
        keeps = keeps_evidence and self._is_greedy and decoder is self._decoder and not self._evidence.tokens
        for logits in _stepwise(decoder, self._count, spans):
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


def generating(
    decoder: Decoder, count: int, is_greedy: bool = False, decoder_on: Callable[[Inputs], Decoder] | None = None
) -> Prepared:
    """Return what times generations of `count` tokens on this decoder."""
    sampler = GenerationSampler(decoder, count, is_greedy, decoder_on)
    runner = replace(
        decoder.runner,
        call=lambda: decoder.to_numpy(generate(decoder, count)[0]),
        to_host=Runner.to_host,
        review=sampler.review,
    )
    return Prepared(runner, runner.setup, sampler=sampler, evidence=sampler.evidence)
