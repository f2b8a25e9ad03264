"""Sides take turns within one long call, so that they meet the same noise: in slices of time, or every few tokens."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from infermeter.core.measuring.workers import Failure, Sliceable
from infermeter.core.spec.messages import Activity, TakeBlock, Taken

#: The length of a turn. Shorter ones cost more in cold caches than they gain.
TURN_SECONDS = 0.05
#: Calls take turns from this length on. Shorter ones are paired well as they are.
LONG_CALL_SECONDS = 0.1
#: A call can be sliced only if its process computes for at least this share of it.
_MIN_BUSY_SHARE = 0.93
#: A block that has taken this many times as long as expected is left to end, or to time out, by itself.
_MAX_OVERRUN_FACTOR = 10


def why_not_sliceable(activity: Activity, seconds: float, is_compiled: bool) -> str | None:
    """Return why a call of this many seconds cannot be cut into slices of time, or None if it can.

    In code that `is_compiled`, threads share the work freely, so their busy times count together.
    """
    if activity.holds_device:
        return "it uses a device, which works on while the process is stopped"
    if activity.reads_clock:
        return "it keeps reading the clock, which runs on while the process is stopped"
    busy_seconds = activity.all_threads if is_compiled else activity.busiest_thread
    if not busy_seconds:
        return "this system does not tell how long each thread runs"
    if busy_seconds < _MIN_BUSY_SHARE * seconds:
        return "it does not compute all the while, and a wait ends unseen"
    return None


@dataclass
class SlicedBlock:
    """One side's block in a cycle, which its worker runs a slice of time at a time."""

    worker: Sliceable
    request: TakeBlock
    expected_seconds: float
    #: How the block ended, or None while it is under way.
    reply: Taken | Failure | None = None
    #: When each slice began and ended.
    slices: list[tuple[float, float]] = field(default_factory=list)

    def take_slice(self, seconds: float) -> None:
        """Let the worker run for up to this long. Once it has replied, each call is given only the time in slices."""
        began = time.perf_counter()  # the workers' clock too
        self.worker.resume()
        is_done = self.worker.has_replied(seconds)
        seconds_so_far = sum(end - start for start, end in self.slices)
        if is_done or seconds_so_far > _MAX_OVERRUN_FACTOR * self.expected_seconds:
            try:
                self.reply = self.worker.wait(self.request, self.expected_seconds)
            except Failure as failure:
                self.reply = failure
        self.worker.pause()
        self.slices.append((began, time.perf_counter()))
        if isinstance(self.reply, Taken):
            call_seconds = [self._running_seconds(start, end) for start, end in self.reply.stamps]
            self.reply = replace(self.reply, samples=replace(self.reply.samples, values=call_seconds))

    def _running_seconds(self, call_start: float, call_end: float) -> float:
        """Return how much of the time between a call's start and its end lay within this block's slices."""
        return sum(max(0.0, min(end, call_end) - max(start, call_start)) for start, end in self.slices)


def run_in_slices(blocks: Sequence[SlicedBlock]) -> None:
    """Run paused workers in turn, a slice at a time. Slices are sized so that all blocks finish together."""
    shortest_seconds = min(block.expected_seconds for block in blocks)
    for block in blocks:
        block.worker.send(block.request)
    while running := [block for block in blocks if block.reply is None]:
        for block in running:
            block.take_slice(TURN_SECONDS * block.expected_seconds / shortest_seconds)
