"""One queue for several instances, in a file that they all map.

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

# The first numbers of the file. The times at which requests are due follow, on a clock that all processes share.
_BEGAN, _TAKEN, _ARRIVED, _HEADER = range(4)
#: Seconds for every instance to get to the queue.
_LEAD = 0.02
# A sleep ends late, so its last stretch is spun.
_SPIN = 0.0002
_POLL = 0.0002
# So that most requests of a closed load find the queue as it is in the long run.
_LEAST_TURNS = 3


class Claim(NamedTuple):
    first: int
    due: list[float]
    #: When it could begin: the instance is free, and the batch is full or has waited long enough.
    ready: float


def sleep_until(moment: float) -> None:
    if (left := moment - perf_counter() - _SPIN) > 0:
        time.sleep(left)
    while perf_counter() < moment:
        pass


class Line:
    def __init__(self, path: str, offsets: Sequence[float], most: int, seconds: float | None) -> None:
        """Requests come at `offsets`. Up to `most`, each answer within `seconds` brings another."""
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._most, self._least = most, min(most, _LEAST_TURNS * len(offsets))
        self._is_closed = most > len(offsets)
        os.ftruncate(self._descriptor, size := 8 * (_HEADER + max(most, len(offsets))))
        self._numbers = memoryview(mmap.mmap(self._descriptor, size)).cast("d")
        with self._locked() as numbers:
            if not numbers[_BEGAN]:
                numbers[_BEGAN], numbers[_ARRIVED] = perf_counter() + _LEAD, len(offsets)
                for at, offset in enumerate(offsets, _HEADER):
                    numbers[at] = numbers[_BEGAN] + offset
        self.began = numbers[_BEGAN]
        self._end = self.began + (math.inf if seconds is None else seconds)

    @contextmanager
    def _locked(self) -> Iterator[memoryview[float]]:
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)  # the kernel frees it if its holder dies
        try:
            yield self._numbers
        finally:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def claim(self, batch: int, wait: float, free: float) -> Claim | None:
        """For an instance that has been free since then. None if no request is left for it."""
        while True:
            with self._locked() as numbers:
                first, arrived = int(numbers[_TAKEN]), int(numbers[_ARRIVED])
                if first == arrived:  # under a closed load, whoever answers a request takes the next
                    return None
                due = [numbers[_HEADER + at] for at in range(first, min(arrived, first + batch))]
                ready = max(free, min(due[0] + wait, due[-1] if len(due) == batch else math.inf))
                may_grow = self._is_closed and len(due) < batch and perf_counter() < ready
                if not may_grow or ready <= self.began:
                    due = [each for each in due if each <= max(ready, perf_counter())]
                    numbers[_TAKEN] = first + len(due)
                    return Claim(first, due, max(ready, due[-1]))
            sleep_until(min(ready, perf_counter() + _POLL))

    def answered(self, count: int, at: float) -> None:
        if self._is_closed:
            with self._locked() as numbers:
                arrived = int(numbers[_ARRIVED])
                more = min(count, self._most - arrived) * (at < self._end or arrived < self._least)
                for place in range(arrived, arrived + more):
                    numbers[_HEADER + place] = at
                numbers[_ARRIVED] = arrived + more

    def close(self) -> None:
        os.close(self._descriptor)
