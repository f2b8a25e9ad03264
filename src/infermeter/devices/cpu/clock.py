"""The timed loop."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import repeat
from time import perf_counter_ns
from typing import Any


def time_calls(call: Callable[[], Any], most: int, seconds: float | None, calls: int) -> list[float]:
    """Seconds a call, for up to `most` samples of `calls` calls each.

    It takes one sample at least, and no further one that is likely to end after `seconds`.
    """
    clock = perf_counter_ns
    limit = float("inf") if seconds is None else seconds * 1e9
    spans: list[int] = []
    spent = span = 0
    while len(spans) < most and (spent + span <= limit or not spans):
        if calls == 1:
            start = clock()
            call()
            span = clock() - start
        else:
            loop = repeat(None, calls)
            start = clock()
            for _ in loop:
                call()
            span = clock() - start
        spans.append(span)
        spent += span
    return [max(span, 1) / calls / 1e9 for span in spans]


def time_checked_calls(
    call: Callable[[], Any], most: int, seconds: float | None, check: Callable[[Any, float], None]
) -> list[float]:
    """Time single calls as `time_calls` does, and show each result to `check` while the clock is stopped.

    Freeing a result is a part of what its call costs, so that is timed after the check.
    """
    clock = perf_counter_ns
    limit = float("inf") if seconds is None else seconds * 1e9
    spans: list[int] = []
    spent = span = 0
    while len(spans) < most and (spent + span <= limit or not spans):
        start = clock()
        result = call()
        span = clock() - start
        check(result, span / 1e9)
        start = clock()
        del result
        span += clock() - start
        spans.append(span)
        spent += span
    return [max(span, 1) / 1e9 for span in spans]


def time_transfer(call: Callable[[], Any], to_host: Callable[[Any], Any]) -> float:
    """The median of a few, or one if calls are slow. Each takes a new output: a runtime may keep a host copy."""
    began = perf_counter_ns()
    spans: list[float] = []
    while len(spans) < 5 and perf_counter_ns() - began < 0.5e9:
        spans += time_calls(partial(to_host, call()), 1, None, 1)
    return sorted(spans)[(len(spans) - 1) // 2]


def time_batch(calls: list[Callable[[], Any]], wait: Callable[[], Any] | None = None) -> float:
    """Return the seconds to make all the calls, and then to `wait` for whatever they have queued."""
    start = perf_counter_ns()
    for call in calls:
        call()
    if wait:
        wait()
    return max(1, perf_counter_ns() - start) / 1e9
