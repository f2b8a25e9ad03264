"""A reference queue: one server, a fixed service time, Poisson arrivals.

A short wave of random arrivals may be kinder or harsher than its rate says. Running the very same arrivals through this
queue shows by how much, which takes that luck out of a measurement.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from statistics import fmean

from infermeter.core.stats.describe import percentile

_BISECTION_STEPS = 24


def statistic(values: Sequence[float], percent: float | None) -> float:
    """Return a percentile of the values, or their mean if `percent` is None."""
    return fmean(values) if percent is None else percentile(sorted(values), percent)


def _bisect(is_too_high: Callable[[float], bool], low: float, high: float) -> float:
    """Return the point between two positive bounds at which a test turns true, by bisection on a log scale."""
    for _ in range(_BISECTION_STEPS):
        middle = math.sqrt(low * high)
        if is_too_high(middle):
            high = middle
        else:
            low = middle
    return math.sqrt(low * high)


def _waiting_times(arrivals: Sequence[float], service: float) -> list[float]:
    """Return how long each arrival waits for a single server that takes `service` seconds for a request."""
    free_at = -math.inf
    waits = []
    for arrival in arrivals:
        start = max(free_at, arrival)
        waits.append(start - arrival)
        free_at = start + service
    return waits


def _share_waiting_longer(load: float, wait: float) -> float:
    """Return the long-run share of requests that wait over `wait` service times, at a utilisation of `load`.

    It is exact for a wait under one service time, and Cramér's asymptote above.
    """
    if wait < 1:
        return 1 - (1 - load) * math.exp(load * wait)
    decay = _bisect(lambda rate: load * math.expm1(rate) > rate, 1e-9, 50.0)
    return (1 - load) / max(load * math.exp(decay) - 1, 1 - load) * math.exp(-decay * wait)


def highest_rate(service: float, wait: float, percent: float | None) -> float:
    """Return the arrival rate at which a percentile of the waiting time (for None, its mean) reaches `wait`.

    That holds in the long run, for a single server that takes `service` seconds for a request.
    """
    if percent is None:
        return 2 * wait / (service + 2 * wait) / service

    def waits_too_long(load: float) -> bool:
        return _share_waiting_longer(load, wait / service) > 1 - percent / 100

    return _bisect(waits_too_long, 1e-4, 0.999) / service


def service_time(arrivals: Sequence[float], wait: float, percent: float | None) -> float:
    """Return the service time at which these arrivals' waiting time has `wait` as its percentile (for None, mean)."""

    def waits_too_long(service: float) -> bool:
        return statistic(_waiting_times(arrivals, service), percent) > wait

    mean_gap = (arrivals[-1] - arrivals[0]) / len(arrivals)
    return _bisect(waits_too_long, mean_gap / 1000, mean_gap * 1000)
