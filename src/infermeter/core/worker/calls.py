"""Makes and times plain calls of a runner, each with its inputs in place. Samplers are built from these."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from infermeter.core.spec.messages import Samples, Wanted
from infermeter.core.worker.consistency import CallChecker
from infermeter.devices.cpu.clock import time_calls, time_checked_calls
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Inputs

Call = Callable[[], Any]
_MAX_COPIES_PER_SAMPLE = 16
#: Planning for another shape takes a few milliseconds, which a call this long does not feel.
_MAX_SECONDS_TO_FEEL_PLANNING = 0.25


class Calls:
    """The calls that one worker can make."""

    def __init__(self, runner: Runner, sequence: Sequence[Inputs] = (), is_live: bool = False) -> None:
        self.runner = runner
        #: The inputs that timed calls go through, where they differ from call to call.
        self.sequence = sequence
        #: Whether the calls run in the user's own process.
        self.is_live = is_live
        #: Where a call changes its inputs: returns a new copy of them as they were at first.
        self.copy_inputs: Callable[[], Inputs] | None = None
        #: Where sides are compared: checks each call's output against the first.
        self.checker: CallChecker | None = None

    def next_call(self) -> Call:
        """Return a call on the program's own inputs, or on a new copy of them if calls change them."""
        if self.copy_inputs and self.runner.call_on:
            return self.runner.call_on(self.copy_inputs())
        return self.runner.call

    def on_sequence(self, places: Sequence[int]) -> Iterator[Call]:
        """Yield a call on the inputs at each of these places in the sequence."""
        assert self.runner.call_on
        self._warm_shapes_at(places)
        for place in places:
            yield self.runner.call_on(self.sequence[place])

    def _warm_shapes_at(self, places: Sequence[int]) -> None:
        """Make the untimed calls on new shapes, so that no timed call comes right after the one on its own shape.

        A runtime may skip its planning while the shape stays the same. That saves OpenVINO over a quarter of a small
        model's time, which real traffic would not.
        """
        if not self.runner.warm_shapes:
            return
        began = time.perf_counter()
        warmed = self.runner.warm_shapes(self.sequence[place] for place in places)
        if warmed == [0] and time.perf_counter() - began < _MAX_SECONDS_TO_FEEL_PLANNING:
            self.next_call()()

    def time(self, wanted: Wanted) -> Samples:
        """Time calls on the program's own inputs."""
        if self.copy_inputs:
            return self.time_prepared(wanted, self.next_call, min(wanted.calls, _MAX_COPIES_PER_SAMPLE))
        values = self._time(self.runner.call, wanted.most, wanted.seconds, wanted.calls)
        return Samples(values, calls=wanted.calls)

    def time_prepared(self, wanted: Wanted, prepare_call: Callable[[], Call], calls_per_sample: int) -> Samples:
        """Time calls that each need untimed work first. `prepare_call` does that work and returns the call."""
        began = time.perf_counter()
        deadline = began + (wanted.seconds or float("inf"))
        values: list[float] = []
        while not values or (len(values) < wanted.most and time.perf_counter() < deadline):
            # The list keeps the calls' inputs alive, so that they are freed outside the timing too.
            prepared = [prepare_call() for _ in range(calls_per_sample)]
            call = prepared[0] if calls_per_sample == 1 else partial(_call_next, iter(prepared))
            values += self._time(call, 1, None, calls_per_sample)
        return Samples(values, seconds=time.perf_counter() - began, calls=calls_per_sample)

    def _time(self, call: Call, most: int, seconds: float | None, calls_per_sample: int) -> list[float]:
        """Time a call and check its outputs. Calls so short that several make a sample are left unchecked."""
        if self.checker and calls_per_sample == 1:
            return time_checked_calls(call, most, seconds, self.checker.check)
        return time_calls(call, most, seconds, calls_per_sample)


def _call_next(calls: Iterator[Call]) -> Any:
    """Make the next of these calls."""
    return next(calls)()
