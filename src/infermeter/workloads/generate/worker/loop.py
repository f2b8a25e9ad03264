"""The loop of a generation, which drives a decoder step by step and is the same for every runtime."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from time import perf_counter_ns
from typing import Any

from infermeter.core.spec.messages import TOKENS, Samples, TakeTurn, Wanted
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.calls import Calls
from infermeter.core.worker.sampler import FirstResult, Sampler, has_room, samples_with_parts
from infermeter.runtimes.decoder import Decoder
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Inputs
from infermeter.workloads.generate.token_stream import NANOSECONDS_PER_SECOND, TokenStream
from infermeter.workloads.generate.worker.evidence import Evidence
from infermeter.workloads.interface import Prepared

#: How many steps a generation takes before it may be cut short.
_BRIEF_STEPS = 4
#: A first generation that would last longer than this is cut short.
_LONG_GENERATION_SECONDS = 0.5


def generate(decoder: Decoder, new_tokens: int) -> tuple[Any, list[int]]:
    """Generate once, and return the last logits and the marks that `TokenStream.from_marks` takes.

    The marks are the clock in nanoseconds before the prefill, after it, and after each pick and each step.
    """
    # Everything is looked up before the timing begins.
    pick = decoder.pick
    step = decoder.step
    clock = perf_counter_ns
    marks = [clock()]
    mark = marks.append
    logits = decoder.prefill(False)
    mark(clock())
    for _ in range(new_tokens - 1):
        tokens = pick(logits, False)
        mark(clock())
        logits = step(tokens)
        mark(clock())
    pick(logits, False)
    mark(clock())
    return logits, marks


def _generate_stepwise(decoder: Decoder, new_tokens: int, marks: list[int], greedy: bool = False) -> Iterator[Any]:
    """Yield the logits of each position, and fill the empty list `marks` as `generate` does.

    The marks are on a clock that starts at 0, and stands still while the caller works between two positions.
    """
    clock = perf_counter_ns
    start = clock()
    logits = decoder.prefill(greedy)
    prefilled = clock()
    marks += (0, prefilled - start)
    for steps_left in reversed(range(new_tokens)):
        yield logits
        elapsed = marks[-1]
        start = clock()
        tokens = decoder.pick(logits, greedy)
        picked = clock()
        if not steps_left:
            marks.append(elapsed + picked - start)
            return
        logits = decoder.step(tokens)
        stepped = clock()
        marks += (elapsed + picked - start, elapsed + stepped - start)


def _as_samples(streams: list[TokenStream]) -> Samples:
    """Return a block with one sample for each generation, whose parts are its prefill, sampling and steps."""
    phases = [stream.phase_seconds() for stream in streams]
    parts = {name: [seconds[name] for seconds in phases] for name in phases[0]}
    return samples_with_parts([stream.total_seconds() for stream in streams], parts)


class GenerationSampler(Sampler):
    """Times generations of one length, token by token."""

    def __init__(
        self, decoder: Decoder, new_tokens: int, is_greedy: bool, decoder_on: Callable[[Inputs], Decoder] | None = None
    ) -> None:
        """`decoder_on` gives the decoder of another prompt, where the prompts are real ones."""
        self._decoder = decoder
        self._new_tokens = new_tokens
        self._is_greedy = is_greedy
        self._decoder_on = decoder_on
        self._evidence = Evidence(decoder.to_numpy)
        self._was_cut_short = False
        self._unfinished: Generator[None, None, Samples] | None = None
        # On a GPU, a kernel may be chosen anew for each length, so a few steps would not warm the rest.
        self._can_be_brief = not decoder.runner.device.uuid

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Generate from each prompt that is wanted, or else from the usual one for as long as the block has room."""
        if wanted.inputs:
            return _as_samples([self._time_generation(self._decoder_at(calls, place)) for place in wanted.inputs])
        streams = []
        seconds: list[float] = []
        while has_room(wanted, seconds):
            stream = self._time_generation(self._decoder)
            streams.append(stream)
            seconds.append(stream.total_seconds())
        return _as_samples(streams)

    def _time_generation(self, decoder: Decoder) -> TokenStream:
        """Generate once, and return when each position's logits and tokens were ready."""
        _, marks = generate(decoder, self._new_tokens)
        return TokenStream.from_marks(marks)

    def _decoder_at(self, calls: Calls, place: int | None) -> Decoder:
        """Return the decoder of the prompt at this place in the sequence, or that of the usual prompt."""
        if place is None or self._decoder_on is None:
            return self._decoder
        return self._decoder_on(calls.sequence[place])

    def first_call(self, calls: Calls, may_be_brief: bool) -> FirstResult:
        """Generate once, or only for a few steps if the whole would take long."""
        if may_be_brief and self._can_be_brief:
            return FirstResult(*self._generate_briefly(_LONG_GENERATION_SECONDS))
        return super().first_call(calls, may_be_brief)

    def sample_briefly(self, calls: Calls, wanted: Wanted) -> Samples:
        """Generate for a few steps, and estimate the whole from them."""
        start = perf_counter_ns()
        _, whole_seconds = self._generate_briefly(max_remaining_seconds=0.0)
        return Samples([(perf_counter_ns() - start) / NANOSECONDS_PER_SECOND], least=whole_seconds)

    def _generate_briefly(self, max_remaining_seconds: float) -> tuple[Any, float | None]:
        """Generate, and stop after a few steps if the rest would take longer than `max_remaining_seconds`.

        Return the last logits and, if it stopped early, an estimate of the whole generation's seconds.
        """
        marks: list[int] = []
        may_stop = self._new_tokens > 2 * _BRIEF_STEPS
        for position, logits in enumerate(_generate_stepwise(self._decoder, self._new_tokens, marks)):
            if not (may_stop and position == _BRIEF_STEPS):
                continue
            # The first steps may compile, or touch the weights for the first time, so the faster of the last two
            # positions counts. Each has two marks.
            position_nanoseconds = min(marks[-1] - marks[-3], marks[-3] - marks[-5])
            remaining_seconds = position_nanoseconds / NANOSECONDS_PER_SECOND * (self._new_tokens - 1 - position)
            if remaining_seconds > max_remaining_seconds:
                self._was_cut_short = True
                return self._decoder.to_numpy(logits), marks[-1] / NANOSECONDS_PER_SECOND + remaining_seconds
        return self._decoder.to_numpy(logits), None

    def turns(self, calls: Calls) -> str:
        """Return `TOKENS`, as a generation can be held after any step."""
        return TOKENS

    def take_turn(self, calls: Calls, request: TakeTurn) -> Samples | None:
        """Begin a generation, whose prefill is a turn of its own, or go on with one for some steps."""
        steps = request.steps
        if not self._unfinished:
            self._unfinished = self._generate_in_turns(self._decoder_at(calls, request.input), request.keeps_evidence)
            steps = 1
        try:
            for _ in range(steps):
                next(self._unfinished)
        except StopIteration as end:
            self._unfinished = None
            samples: Samples = end.value
            return samples
        return None

    def _generate_in_turns(self, decoder: Decoder, may_keep_evidence: bool) -> Generator[None, None, Samples]:
        """Yield after each position of one generation, and then return it as a sample.

        A greedy generation from the usual prompt can serve as the evidence too, which saves a further one.
        """
        marks: list[int] = []
        keeps_evidence = may_keep_evidence and self._is_greedy and decoder is self._decoder and self._evidence.is_empty
        for logits in _generate_stepwise(decoder, self._new_tokens, marks):
            if keeps_evidence:
                self._evidence.add(logits)
            yield
        return _as_samples([TokenStream.from_marks(marks)])

    def evidence(self) -> dict[str, Any]:
        """Return the tokens and highest logits of a greedy generation, which is run now unless one was kept."""
        if self._evidence.is_empty:
            for logits in _generate_stepwise(self._decoder, self._new_tokens, marks=[], greedy=True):
                self._evidence.add(logits)
        return self._evidence.arrays()

    def review(self, phase: str) -> Setup:
        """Return the runtime's review of a phase, with the cache's size once a whole generation has ended."""
        setup = self._decoder.runner.review(phase)
        if self._was_cut_short and phase == "first_call":
            return setup.merged(Setup({"first_call_tokens": _BRIEF_STEPS + 1}))
        phase_with_full_cache = "timed" if self._was_cut_short else "first_call"
        if phase != phase_with_full_cache:
            return setup
        if cache_bytes := self._decoder.cache_bytes():
            return setup.merged(Setup(readings={"cache_memory": cache_bytes}))
        return setup.merged(Setup(reasons={"cache_memory": "this model's cache does not show its tensors"}))


def prepare_decoder(
    decoder: Decoder, new_tokens: int, is_greedy: bool = False, decoder_on: Callable[[Inputs], Decoder] | None = None
) -> Prepared:
    """Return what times generations of `new_tokens` tokens on this decoder."""
    sampler = GenerationSampler(decoder, new_tokens, is_greedy, decoder_on)
    runner = replace(
        decoder.runner,
        call=lambda: decoder.to_numpy(generate(decoder, new_tokens)[0]),
        to_host=Runner.to_host,
        review=sampler.review,
    )
    return Prepared(runner, runner.setup, sampler=sampler, evidence=sampler.evidence)
