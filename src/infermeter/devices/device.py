"""The worker's interface to the device that a call runs on.

`Device` itself is the host's CPU, where a call has finished when it returns. A device that queues work overrides it.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Any, Protocol

from infermeter.devices.cpu.clock import time_batch

Call = Callable[[], Any]
#: Makes this many calls, each with its inputs in place.
MakeCalls = Callable[[int], list[Call]]


class Clock(Protocol):
    """Marks points within one pass through a model, without waiting for the device."""

    def mark(self) -> Any:
        """Return a mark for the point that the work submitted so far will end at."""

    def spans(self, marks: list[Any]) -> list[float]:
        """Wait for the marks, and return the seconds between each one and the next."""


class HostClock:
    """A clock for work that runs on the host."""

    mark = staticmethod(perf_counter_ns)

    def spans(self, marks: list[Any]) -> list[float]:
        """Return the seconds between each mark and the next."""
        return [(later - earlier) / 1e9 for earlier, later in zip(marks, marks[1:])]


@dataclass(frozen=True)
class BatchTime:
    """The seconds that a batch of calls took."""

    #: By the host's clock, until the device had finished.
    wall: float
    #: By the device's own clock, if it has one and was asked.
    device: float | None = None


class BatchTimer:
    """Times short calls, such as those of one operator, several at a time."""

    def __init__(self, make_calls: MakeCalls) -> None:
        self.make_calls = make_calls

    def context(self) -> AbstractContextManager[None]:
        """Return the context that every call must be made in."""
        return nullcontext()

    def batch_size(self, suggested: int) -> int:
        """Return how many calls to time together, given the number that suits the host's clock."""
        return suggested

    def time(self, count: int, flush_caches: Call | None, read_device_clock: bool) -> BatchTime:
        """Time `count` calls. `flush_caches` runs before them, outside the timed span."""
        calls = self.make_calls(count)
        if flush_caches:
            flush_caches()
        return BatchTime(time_batch(calls))


class Device:
    """Waits for a device's work, times it, and reads its allocator. These defaults are those of the CPU."""

    #: The UUID of a GPU, as NVML spells it. CUDA and NVML number devices differently.
    uuid: str | None = None

    def wait(self) -> None:
        """Return once all the work that is queued on the device has finished, on every stream."""

    def waiting(self, call: Call) -> Call:
        """Return a call that makes `call` and then waits for the device."""
        return call

    def memory_in_use(self) -> int | None:
        """Return the bytes that the device's allocator has handed out, or None if that is not known."""
        return None

    def peak_memory(self) -> dict[str, int]:
        """Return the allocator's high-water marks in bytes, as `allocated` and `reserved`, where it has them."""
        return {}

    def reset_peak_memory(self) -> None:
        """Release cached memory and forget the high-water marks."""

    def clock(self) -> Clock:
        """Return a clock for timing the parts of one pass."""
        return HostClock()

    def time_operator(self, call: Call) -> tuple[Any, float]:
        """Make one short call, and return its result with the seconds that the device took for it."""
        self.wait()
        start = perf_counter_ns()
        result = call()
        self.wait()
        return result, (perf_counter_ns() - start) / 1e9

    def batch_timer(self, make_calls: MakeCalls, as_graph: bool = False) -> BatchTimer:
        """Return a timer for short calls. With `as_graph`, a GPU records the calls once and replays them."""
        return BatchTimer(make_calls)

    def cache_flusher(self) -> Call:
        """Return a call that empties the device's caches."""
        from infermeter.devices.cpu.caches import cache_flusher

        return cache_flusher()


class QueueingDevice(Device):
    """A device whose work goes on after the call that launched it has returned."""

    def waiting(self, call: Call) -> Call:
        """Return a call that makes `call` and then waits for the device."""
        wait = self.wait

        def call_and_wait() -> Any:
            result = call()
            wait()
            return result

        return call_and_wait


HOST = Device()
