"""The timed loops, which read the host's clock around calls."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import repeat
from time import perf_counter_ns
from typing import Any

_MAX_TRANSFERS = 5
_TRANSFER_BUDGET_NS = 0.5e9


def time_calls(call: Callable[[], Any], most: int, seconds: float | None, calls: int) -> list[float]:
    """Take up to `most` samples of `calls` calls each, and return each sample's seconds per call.

    It takes one sample at least, and no further one that is likely to end after `seconds`.
    """
    clock = perf_counter_ns
    limit_ns = float("inf") if seconds is None else seconds * 1e9
    samples_ns: list[int] = []
    spent_ns = elapsed_ns = 0
    while len(samples_ns) < most and (spent_ns + elapsed_ns <= limit_ns or not samples_ns):
        if calls == 1:
            start = clock()
            call()
            elapsed_ns = clock() - start
        else:
            loop = repeat(None, calls)
            start = clock()
            for _ in loop:
                call()
            elapsed_ns = clock() - start
        samples_ns.append(elapsed_ns)
        spent_ns += elapsed_ns
    return [max(elapsed_ns, 1) / calls / 1e9 for elapsed_ns in samples_ns]


def time_checked_calls(
    call: Callable[[], Any], most: int, seconds: float | None, check: Callable[[Any, float], None]
) -> list[float]:
    """Time single calls as `time_calls` does, and show each result to `check` while the clock is stopped.

    Freeing a result is a part of what its call costs, so that is timed after the check.
    """
    clock = perf_counter_ns
    limit_ns = float("inf") if seconds is None else seconds * 1e9
    samples_ns: list[int] = []
    spent_ns = elapsed_ns = 0
    while len(samples_ns) < most and (spent_ns + elapsed_ns <= limit_ns or not samples_ns):
        start = clock()
        result = call()
        elapsed_ns = clock() - start
        check(result, elapsed_ns / 1e9)
        start = clock()
        del result
        elapsed_ns += clock() - start
        samples_ns.append(elapsed_ns)
        spent_ns += elapsed_ns
    return [max(elapsed_ns, 1) / 1e9 for elapsed_ns in samples_ns]


def time_transfer(call: Callable[[], Any], to_host: Callable[[Any], Any]) -> float:
    """Return the median seconds to copy a call's output to the host, over a few calls, or one if calls are slow.

    Each copy is of a new output, as a runtime may keep the host's copy of an old one.
    """
    began = perf_counter_ns()
    seconds: list[float] = []
    while len(seconds) < _MAX_TRANSFERS and perf_counter_ns() - began < _TRANSFER_BUDGET_NS:
        seconds += time_calls(partial(to_host, call()), 1, None, 1)
    return sorted(seconds)[(len(seconds) - 1) // 2]


def time_batch(calls: list[Callable[[], Any]], wait: Callable[[], Any] | None = None) -> float:
    """Return the seconds to make all the calls, and then to `wait` for whatever they have queued."""
    start = perf_counter_ns()
    for call in calls:
        call()
    if wait:
        wait()
    return max(1, perf_counter_ns() - start) / 1e9
