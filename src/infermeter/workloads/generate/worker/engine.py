"""Times an engine, which runs a whole generation itself while we stamp the tokens that it yields."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice
from time import perf_counter
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Parts, Samples, Wanted
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.calls import Calls
from infermeter.core.worker.sampler import Sampler, has_room, samples_with_parts
from infermeter.errors import Unsupported
from infermeter.runtimes.decoder import Engine
from infermeter.runtimes.runner import Runner
from infermeter.workloads.generate.token_stream import TokenStream
from infermeter.workloads.interface import Prepared

#: No model takes a step in less than this, so tokens that follow each other faster were made beforehand.
_MIN_STEP_SECONDS = 10e-6


class EngineSampler(Sampler):
    """Times an engine's whole generations. We cannot hold one between two tokens, so it takes no turns."""

    def __init__(self, engine: Engine, new_tokens: int, batch: int) -> None:
        self._engine = engine
        self._new_tokens = new_tokens
        self._batch = batch

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Generate for as long as the block has room. The stored parts are those of a server's streams."""
        seconds: list[float] = []
        parts: Parts = {"chunks": [], "output_tokens": []}
        while has_room(wanted, seconds):
            stream = self._time_generation()
            seconds.append(stream.total_seconds())
            parts["chunks"].append(stream.chunk_offsets())
            parts["output_tokens"].append([self._new_tokens])
        return samples_with_parts(seconds, parts)

    def _time_generation(self) -> TokenStream:
        """Generate once, and stamp each position's tokens as the engine yields them.

        Tokens that all come at once are one chunk, so that handing them over does not pass for quick steps.
        """
        arrivals = []
        began = perf_counter()
        for _ in self._generate(greedy=False):
            arrivals.append(perf_counter())
        self._check_length(len(arrivals))
        step_count = len(arrivals) - 1
        if arrivals[-1] - arrivals[0] < step_count * _MIN_STEP_SECONDS:
            return TokenStream(began, arrivals[-1:])
        return TokenStream(began, arrivals)

    def generate_tokens(self, greedy: bool = False) -> Any:
        """Generate once, and return the tokens as a NumPy array, by position and sequence."""
        import numpy

        # They are copied as they come, as the engine may write the next ones into the same buffer.
        positions = [[int(token) for token in tokens] for tokens in self._generate(greedy)]
        self._check_length(len(positions))
        for tokens in positions:
            if len(tokens) != self._batch:
                raise Unsupported(
                    f"The engine yielded {len(tokens)} token(s) for a position, and the batch is {self._batch}. "
                    "It must yield one for each sequence."
                )
        return numpy.array(positions, "int64")

    def evidence(self) -> dict[str, Any]:
        """Return a greedy generation's tokens, laid out as a decoder's are but with one rank and no logits."""
        return {"tokens": self.generate_tokens(greedy=True)[:, :, None]}

    def _generate(self, greedy: bool) -> islice[Any]:
        """Begin a generation. It is cut off after one position too many, so that an endless one is noticed."""
        return islice(self._engine.generate(greedy), self._new_tokens + 1)

    def _check_length(self, positions: int) -> None:
        """Raise `Unsupported` unless a generation had the asked length, on which every rate of tokens rests."""
        if positions < self._new_tokens:
            raise Unsupported(
                f"The engine stopped after {positions} of {self._new_tokens} new tokens. "
                "It must go on past an end-of-text token."
            )
        if positions > self._new_tokens:
            raise Unsupported(f"The engine went on past {self._new_tokens} new tokens. It must stop at that length.")


def prepare_engine(engine: Engine, case: Case, batch: int) -> Prepared:
    """Return what times an engine's generations, or raise `Unsupported` if the case needs its logits."""
    assert case.new_tokens
    if case.data:
        raise Unsupported(
            f"The {case.runtime} runtime generates with an engine, which takes one prompt and shows no logits to "
            "judge. Leave --data out, or give a text with --prompts."
        )
    sampler = EngineSampler(engine, case.new_tokens, batch)
    runner = replace(engine.runner, call=sampler.generate_tokens, to_host=Runner.to_host)
    setup = runner.setup
    if "cache_memory" not in setup.readings:
        setup = Setup(reasons={"cache_memory": "an engine does not show its cache"}).merged(setup)
    return Prepared(runner, setup, sampler=sampler, evidence=sampler.evidence)
