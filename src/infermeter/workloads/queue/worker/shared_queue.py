"""One queue of requests for several instances, in a file that they all map.

There is no dispatcher process to take a core from them. A free instance takes the oldest requests itself, and
since arrivals are drawn beforehand, it can claim the next one early and sleep until it is due.
"""

from __future__ import annotations

import fcntl
import math
import mmap
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import NamedTuple

from infermeter.workloads.queue.declaration import MIN_REQUESTS_PER_STREAM

# The file is an array of doubles. Its header has the time at which the wave starts, how many requests were claimed, and
# how many were enqueued. The times at which requests are due follow, on a clock that all processes share.
_START_TIME, _CLAIMED_COUNT, _ENQUEUED_COUNT, _HEADER_SLOTS = range(4)
_SLOT_BYTES = 8
#: A wave starts this long after its queue is made, so that every instance gets there.
_START_DELAY_SECONDS = 0.02
#: A sleep ends late, so its last stretch is spent in a busy loop.
_SPIN_SECONDS = 0.0002
_POLL_SECONDS = 0.0002


class Claim(NamedTuple):
    """The requests that one instance has taken from the queue, to answer in one call."""

    #: The position of the first of them in the wave.
    first_index: int
    due_times: list[float]
    #: When the call could begin: the instance is free, and the batch is full or has waited long enough.
    ready_time: float


def sleep_until(moment: float) -> None:
    """Wait until `perf_counter` reaches this moment, more precisely than a plain sleep does."""
    sleep_seconds = moment - perf_counter() - _SPIN_SECONDS
    if sleep_seconds > 0:
        time.sleep(sleep_seconds)
    while perf_counter() < moment:
        pass


class SharedQueue:
    """One instance's handle on the queue of a wave. The first instance to open it enqueues the arrivals.

    Requests arrive at `offsets` from the wave's start. If `max_requests` is more than those, the load is closed: up to
    that number, each answer within `seconds` brings another request.
    """

    def __init__(self, path: str, offsets: Sequence[float], max_requests: int, seconds: float | None) -> None:
        self._max_requests = max_requests
        self._min_requests = min(max_requests, MIN_REQUESTS_PER_STREAM * len(offsets))
        self._is_closed_load = max_requests > len(offsets)
        file_bytes = _SLOT_BYTES * (_HEADER_SLOTS + max(max_requests, len(offsets)))
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        os.ftruncate(self._descriptor, file_bytes)
        self._slots = memoryview(mmap.mmap(self._descriptor, file_bytes)).cast("d")
        with self._locked() as slots:
            if not slots[_START_TIME]:
                slots[_START_TIME] = perf_counter() + _START_DELAY_SECONDS
                slots[_ENQUEUED_COUNT] = len(offsets)
                for slot, offset in enumerate(offsets, _HEADER_SLOTS):
                    slots[slot] = slots[_START_TIME] + offset
        self.start_time = slots[_START_TIME]
        self._end_time = self.start_time + (math.inf if seconds is None else seconds)

    @contextmanager
    def _locked(self) -> Iterator[memoryview[float]]:
        """Lock the queue's file against the other instances, and yield its numbers."""
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)  # the kernel frees it if its holder dies
        try:
            yield self._slots
        finally:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def claim(self, batch: int, max_wait: float, free_since: float) -> Claim | None:
        """Take up to `batch` of the oldest requests for an instance, or return None if none is left for it.

        The oldest request waits up to `max_wait` seconds for the batch to fill.
        """
        while True:
            with self._locked() as slots:
                first, enqueued = int(slots[_CLAIMED_COUNT]), int(slots[_ENQUEUED_COUNT])
                if first == enqueued:  # under a closed load, whoever answers a request takes the next
                    return None
                due_times = [slots[_HEADER_SLOTS + index] for index in range(first, min(enqueued, first + batch))]
                is_full = len(due_times) == batch
                full_time = due_times[-1] if is_full else math.inf
                ready_time = max(free_since, min(due_times[0] + max_wait, full_time))
                may_grow = self._is_closed_load and not is_full and perf_counter() < ready_time
                if not may_grow or ready_time <= self.start_time:
                    due_times = [due for due in due_times if due <= max(ready_time, perf_counter())]
                    slots[_CLAIMED_COUNT] = first + len(due_times)
                    return Claim(first, due_times, max(ready_time, due_times[-1]))
            sleep_until(min(ready_time, perf_counter() + _POLL_SECONDS))

    def mark_answered(self, count: int, moment: float) -> None:
        """Under a closed load, enqueue a new request for each of `count` answers, unless the wave is over."""
        if not self._is_closed_load:
            return
        with self._locked() as slots:
            enqueued = int(slots[_ENQUEUED_COUNT])
            if moment < self._end_time or enqueued < self._min_requests:
                new_count = min(enqueued + count, self._max_requests)
                for index in range(enqueued, new_count):
                    slots[_HEADER_SLOTS + index] = moment
                slots[_ENQUEUED_COUNT] = new_count

    def close(self) -> None:
        """Close this instance's descriptor of the queue's file."""
        os.close(self._descriptor)
