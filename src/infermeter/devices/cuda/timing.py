"""Timing work by a GPU's own clock, with CUDA events."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from infermeter.devices.cpu.clock import time_batch
from infermeter.devices.device import BatchTime, BatchTimer, Call, MakeCalls
from infermeter.errors import Unsupported

# A batch ends with one wait, which takes some microseconds. Its launches must all fit in the driver's queue.
_BATCH_SECONDS = 2e-3
_MAX_LAUNCHES = 200
# This is above any GPU's clock, so a sleep that is counted in these cycles is never too short.
_CYCLES_PER_SECOND = 3e9
_MAX_SLEEP_SECONDS = 0.01
# Waiting for an idle GPU takes a few microseconds. A longer wait means that some stream was still busy.
_IDLE_WAIT_SECONDS = 50e-6
_PROBES = 3
# The host launches one operator's kernels within this time.
_LAUNCH_SECONDS = 200e-6


class EventClock:
    """Marks points on the current stream. Nothing waits until the pass is over."""

    def __init__(self) -> None:
        self._events: list[Any] = []
        self._used = 0

    def mark(self) -> Any:
        """Record an event on the current stream, and return it. Events are reused from pass to pass."""
        if self._used == len(self._events):
            self._events.append(torch.cuda.Event(enable_timing=True))
        event = self._events[self._used]
        self._used += 1
        event.record()
        return event

    def spans(self, marks: list[Any]) -> list[float]:
        """Wait for the GPU, and return the seconds between each event and the next."""
        torch.cuda.synchronize()
        self._used = 0
        return [max(0.0, earlier.elapsed_time(later)) / 1e3 for earlier, later in zip(marks, marks[1:])]


def time_kernels(call: Call) -> tuple[Any, float]:
    """Make a call, and return its result and its kernels' seconds. The GPU sleeps while they are being launched."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(int(_LAUNCH_SECONDS * _CYCLES_PER_SECOND))
    start.record()
    result = call()
    end.record()
    end.synchronize()
    return result, start.elapsed_time(end) / 1e3


class GpuBatchTimer(BatchTimer):
    """Times a batch of launches by the host's clock, and then once more by the GPU's."""

    def __init__(self, make_calls: MakeCalls, as_graph: bool) -> None:
        super().__init__(make_calls)
        self._as_graph = as_graph
        #: The captured graphs, by the number of calls that each holds.
        self._graphs: dict[int, Any] = {}
        self._start = torch.cuda.Event(enable_timing=True)
        self._end = torch.cuda.Event(enable_timing=True)
        #: How many calls are timed together, or 0 until that has been measured.
        self._batch_size = 0
        self._uses_other_streams: bool | None = None
        # The default stream cannot be captured, and a backward pass runs on the stream of its forward pass.
        # So with a graph all calls are made on this stream, the first included.
        self._stream = torch.cuda.Stream() if as_graph else None

    @contextmanager
    def context(self) -> Iterator[None]:
        """Make calls on the stream that a graph is captured on, if there is a graph."""
        if self._stream is None:
            yield
            return
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.synchronize()

    def batch_size(self, suggested: int) -> int:
        """Return enough calls that the wait at their end hardly counts. It is measured once."""
        if not self._batch_size:
            one_call = min(time_batch(self.make_calls(1), torch.cuda.synchronize) for _ in range(_PROBES))
            self._batch_size = min(_MAX_LAUNCHES, math.ceil(_BATCH_SECONDS / one_call))
        return self._batch_size

    def time(self, count: int, flush_caches: Call | None, read_device_clock: bool) -> BatchTime:
        """Time `count` calls. Reading the GPU's clock makes further calls, which an energy counter would count."""
        wall = time_batch(self._ready_calls(count, flush_caches), torch.cuda.synchronize)
        if not read_device_clock:
            return BatchTime(wall)
        if self._uses_other_streams is None:
            self._uses_other_streams = all(self._leaves_other_streams_busy(count) for _ in range(_PROBES))
        calls = self._ready_calls(count, flush_caches)
        if self._uses_other_streams:
            self._record_all_streams(calls)
        else:
            self._record_current_stream(calls, wall)
        self._end.synchronize()
        return BatchTime(wall, max(self._start.elapsed_time(self._end) / 1e3, 1e-9))

    def _record_current_stream(self, calls: list[Call], wall: float) -> None:
        """Record events around the calls. The GPU sleeps while they are queued, so it sees no gaps between them."""
        torch.cuda._sleep(int(min(1.5 * wall, _MAX_SLEEP_SECONDS) * _CYCLES_PER_SECOND))
        self._start.record()
        time_batch(calls)
        self._end.record()

    def _record_all_streams(self, calls: list[Call]) -> None:
        """Record events before the calls and after every stream has finished. Gaps between launches then count."""
        self._start.record()
        time_batch(calls, torch.cuda.synchronize)
        self._end.record()

    def _leaves_other_streams_busy(self, count: int) -> bool:
        """Return whether work goes on after the current stream has finished, which its events would miss.

        Work that ends within `_IDLE_WAIT_SECONDS` of that cannot be told from none.
        """
        time_batch(self._ready_calls(count, None), torch.cuda.current_stream().synchronize)
        return time_batch([], torch.cuda.synchronize) > _IDLE_WAIT_SECONDS

    def _ready_calls(self, count: int, flush_caches: Call | None) -> list[Call]:
        """Return the calls to time, once the caches are as asked and the GPU is idle."""
        if self._as_graph and count not in self._graphs:
            self._graphs[count] = self._capture(self.make_calls(count))
        calls = self.make_calls(count)  # this also restores the inputs that a graph's replay writes into
        if flush_caches:
            flush_caches()
        torch.cuda.synchronize()
        return [self._graphs[count].replay] if self._as_graph else calls

    def _capture(self, calls: list[Call]) -> Any:
        """Record the calls as a CUDA graph."""
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=self._stream):
                time_batch(calls)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise Unsupported(f"The operator cannot be captured in a CUDA graph: {cause}. Leave --graph out.") from None
        return graph


def timing_functions() -> dict[str, Any]:
    """Return the functions of torch that a GPU's timing relies on, by name, to see later whether any was replaced."""
    return {
        "torch.cuda.synchronize": torch.cuda.synchronize,
        "torch.cuda.Event": torch.cuda.Event,
        "torch.cuda.Event.record": torch.cuda.Event.record,
        "torch.cuda.Event.elapsed_time": torch.cuda.Event.elapsed_time,
    }
