"""Load on a model or a server: its arrivals, the limits that it must keep to, and the lengths of its requests."""

from __future__ import annotations

import math
import random
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

#: The value of `--rate max` and `--concurrency max`.
MOST: Any = "max"
#: The phase of the waves that search for that maximum. Only waves of one request at a time are `timed`.
SEARCH = "search"
#: The fact that holds the most requests in flight at which a server's answers held, where they broke at more.
SAFE_STREAMS = "safe_streams"
#: Maps each name that a limit may use, vLLM's included, to its metric.
LIMIT_METRICS = {
    "tpot": "decode_step",
    "e2el": "latency",
    "ttft": "ttft",
    "decode_step": "decode_step",
    "latency": "latency",
}
#: With this many expected, two samples lie beyond a percentile with 99% probability, as MLPerf asks.
_EXPECTED_REQUESTS_IN_TAIL = 6.5
_MIN_REQUESTS = 30


class Limit(NamedTuple):
    """One `--limit`: the most seconds that a statistic of a metric may take under load."""

    #: Its name in a case, such as `p95` or `ttft.p99`.
    name: str
    metric: str
    #: The percentile that is limited, or None for the mean.
    percent: float | None
    seconds: float

    @property
    def tail(self) -> float:
        """Return the share of requests that may take longer than the limit. For the mean it is a half."""
        return 1 - (self.percent or 50) / 100

    @property
    def requests_needed(self) -> int:
        """Return the fewest requests from which the limited statistic can be judged."""
        return max(_MIN_REQUESTS, math.ceil(round(_EXPECTED_REQUESTS_IN_TAIL / self.tail, 6)))


def canonical_limit_name(text: str) -> str | None:
    """Return the standard spelling of a limit's name, such as `p50` for `e2el.median`, or None if it is invalid."""
    match = re.fullmatch(r"(?:(\w+)\.)?(mean|median|p[1-9]\d(?:\.\d{1,2})?)", text.strip().lower().replace("-", "_"))
    if not match:
        return None
    metric_name, statistic = match.groups("latency")
    if metric_name not in LIMIT_METRICS:
        return None
    if statistic == "median":
        statistic = "p50"
    return f"{LIMIT_METRICS[metric_name]}.{statistic}".removeprefix("latency.")


def limits_of(seconds_by_name: Mapping[str, float]) -> list[Limit]:
    """Return the limits in a case's `limit` option, which maps names such as `ttft.p99` to seconds."""
    limits = []
    for name, seconds in seconds_by_name.items():
        metric, _, statistic = name.partition(".")
        if metric not in LIMIT_METRICS:  # a bare statistic, which may have a dot of its own, as in p99.9
            metric = "latency"
            statistic = name
        percent = None if statistic == "mean" else float(statistic[1:])
        limits.append(Limit(name, metric, percent, seconds))
    return limits


def searched_load_option(case: Mapping[str, Any]) -> str | None:
    """Return `rate` or `concurrency` if a case sets that option to `max`, and None if it searches neither."""
    return next((name for name in ("rate", "concurrency") if case.get(name) == MOST), None)


def is_abort(fault: str) -> bool:
    """Return whether a request's fault says that the server gave it up."""
    return "abort" in fault.lower()


def arrivals(rate: float, seed: int, round: int, max_count: int, seconds: float | None) -> list[float]:
    """Return the times of up to `max_count` Poisson arrivals within `seconds`. The first is always at 0.

    All the sides of a round get the same arrivals, scaled to their rates.
    """
    generator = random.Random(f"{seed} {round}")
    times = [0.0]
    while len(times) < max_count:
        next_time = times[-1] + generator.expovariate(rate)
        if seconds is not None and next_time > seconds:
            break
        times.append(next_time)
    return times


def length_range(length: int | str) -> tuple[int, int]:
    """Return the shortest and the longest length that a value such as `64` or `32-256` allows."""
    shortest, _, longest = str(length).partition("-")
    return int(shortest), int(longest or shortest)
