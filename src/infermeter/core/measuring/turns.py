"""Sides take turns within one long call, so that they meet the same noise: in slices of time, or every few tokens."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from infermeter.core.measuring.workers import Failure, Sliceable
from infermeter.core.spec.messages import Activity, TakeBlock, Taken

#: Seconds. Shorter turns cost more in cold caches than they gain; shorter calls are paired well as they are.
TURN = 0.05
LONG_CALL = 0.1
_LEAST_BUSY = 0.93


def idle_reason(activity: Activity, seconds: float, is_compiled: bool) -> str | None:
    """Why a call of this many seconds may not be sliced. Where it `is_compiled`, threads share the work freely."""
    if activity.holds_device:
        return "it uses a device, which works on while the process is stopped"
    if activity.reads_clock:
        return "it keeps reading the clock, which runs on while the process is stopped"
    busy = activity.all_threads if is_compiled else activity.busiest_thread
    if not busy:
        return "this system does not tell how long each thread runs"
    return None if busy >= _LEAST_BUSY * seconds else "it does not compute all the while, and a wait ends unseen"


@dataclass
class Sliced:
    """One side's part in a cycle."""

    worker: Sliceable
    request: TakeBlock
    #: About how long the whole block takes.
    seconds: float
    reply: Taken | Failure | None = None
    spans: list[tuple[float, float]] = field(default_factory=list)

    def take_slice(self, length: float) -> None:
        began = time.perf_counter()  # the workers' clock too
        self.worker.resume()
        is_done = self.worker.has_replied(length)
        # One that runs far over is left to end, or to time out, by itself.
        if is_done or sum(end - start for start, end in self.spans) > 10 * self.seconds:
            try:
                self.reply = self.worker.wait(self.request, self.seconds)
            except Failure as failure:
                self.reply = failure
        self.worker.pause()
        self.spans.append((began, time.perf_counter()))
        if isinstance(taken := self.reply, Taken):
            own = [sum(max(0.0, min(b, end) - max(a, start)) for a, b in self.spans) for start, end in taken.stamps]
            self.reply = replace(taken, samples=replace(taken.samples, values=own))


def take_slices(parts: Sequence[Sliced]) -> None:
    """Of paused workers. Each slice is in proportion to its block, so that all the blocks end together."""
    shortest = min(part.seconds for part in parts)
    for part in parts:
        part.worker.send(part.request)
    while running := [part for part in parts if part.reply is None]:
        for part in running:
            part.take_slice(TURN * part.seconds / shortest)
