"""The one interface through which a worker takes samples, whatever the workload."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from infermeter.core.spec.messages import SLICES, Parts, Samples, TakeTurn, Wanted
from infermeter.core.worker.calls import Call, Calls
from infermeter.devices.cpu.clock import time_calls


@dataclass(frozen=True)
class FirstResult:
    """What a first call gave."""

    result: Any
    #: If the call was cut short: about the seconds that all of it would have taken.
    whole_seconds: float | None = None


class Sampler(ABC):
    """Takes a workload's blocks of samples. Only `sample` must be written; the other methods have defaults."""

    @abstractmethod
    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Take one block of samples."""

    def before_call(self) -> None:  # noqa: B027
        """Do the untimed work that must come before each call."""

    def first_call(self, calls: Calls, may_be_brief: bool) -> FirstResult:
        """Make the first call. If it `may_be_brief`, a long one may end early and estimate its whole length."""
        return FirstResult(calls.runner.call())

    def sample_briefly(self, calls: Calls, wanted: Wanted) -> Samples:
        """Take a sample that may end early. Its `least` then holds the estimate for a whole one."""
        return self.sample(calls, wanted)

    def lead_in(self, calls: Calls, wanted: Wanted) -> list[float]:
        """Make calls that only warm the caches after another side has run, and return their seconds."""
        return calls.time(wanted).values

    def turns(self, calls: Calls) -> str | None:
        """Return how sides may take turns within one sample: `SLICES`, `TOKENS`, or None if they cannot."""
        return None

    def take_turn(self, calls: Calls, request: TakeTurn) -> Samples | None:
        """Go on with a sample for some steps, and return it once it is whole. Turns by `TOKENS` need this."""
        raise NotImplementedError

    def late_parts(self) -> list[Parts]:
        """Return the parts of each timed block, where they can be read only once, at the end."""
        return []

    def next_call(self, calls: Calls) -> Call:
        """Return the next call on the program's own inputs, with everything done that must come before it."""
        self.before_call()
        return calls.next_call()


class CallSampler(Sampler):
    """Times a call from the outside. It is the sampler of a workload that names no other."""

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Time the runner's own call, or one call on each of the inputs that are wanted."""
        if wanted.inputs:
            return Samples([time_calls(call, 1, None, 1)[0] for call in calls.on_sequence(wanted.inputs)])
        return calls.time(wanted)

    def turns(self, calls: Calls) -> str | None:
        """Return `SLICES`, unless the process is the user's own or the work would go on in a GPU."""
        if calls.is_live or calls.runner.device.uuid:
            return None
        return SLICES


class PreparedCallSampler(CallSampler):
    """Times one call at a time, each after an untimed step such as a test's setup."""

    def __init__(self, step: Call) -> None:
        self._step = step

    def before_call(self) -> None:
        """Run the untimed step."""
        self._step()

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Time single calls, with the step before each."""
        return calls.time_prepared(wanted, lambda: self.next_call(calls), 1)

    def lead_in(self, calls: Calls, wanted: Wanted) -> list[float]:
        """Warm the caches with calls that get the step too."""
        return self.sample(calls, wanted).values


def has_room(wanted: Wanted, taken: list[float]) -> bool:
    """Return whether the block has room for one more sample as long as the last."""
    if len(taken) >= wanted.most:
        return False
    if wanted.seconds is None or not taken:
        return True
    return sum(taken) + taken[-1] <= wanted.seconds


def samples_with_parts(values: list[float], parts: Parts) -> Samples:
    """Return a block of samples that were taken back to back, each with the seconds of its parts."""
    return Samples(values, parts, seconds=sum(values), least=sum(values) / len(values))
