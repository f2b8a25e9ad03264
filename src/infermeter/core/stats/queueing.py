"""A reference queue: one server, a fixed service time, Poisson arrivals.

A short wave of random arrivals may be kinder or harsher than its rate says. Running the very same arrivals through this
queue shows by how much, which takes that luck out of a measurement.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from statistics import fmean

from infermeter.core.stats.describe import percentile

_STEPS = 24


def statistic(values: Sequence[float], percent: float | None) -> float:
    """A percentile, or for None the mean."""
    return fmean(values) if percent is None else percentile(sorted(values), percent)


def _solve(is_too_high: Callable[[float], bool], low: float, high: float) -> float:
    for _ in range(_STEPS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if is_too_high(middle) else (middle, high)
    return math.sqrt(low * high)


def waits(arrivals: Sequence[float], service: float) -> list[float]:
    free, waited = -math.inf, []
    for due in arrivals:
        start = max(free, due)
        waited.append(start - due)
        free = start + service
    return waited


def _share_over(load: float, wait: float) -> float:
    """In the long run, with the wait in service times: exact below one, and Cramér's asymptote above."""
    if wait < 1:
        return 1 - (1 - load) * math.exp(load * wait)
    decay = _solve(lambda each: load * math.expm1(each) > each, 1e-9, 50.0)
    return (1 - load) / max(load * math.exp(decay) - 1, 1 - load) * math.exp(-decay * wait)


def highest_rate(service: float, wait: float, percent: float | None) -> float:
    """The rate at which that statistic of the wait is `wait`, in the long run."""
    if percent is None:
        return 2 * wait / (service + 2 * wait) / service
    return _solve(lambda load: _share_over(load, wait / service) > 1 - percent / 100, 1e-4, 0.999) / service


def service_time(arrivals: Sequence[float], wait: float, percent: float | None) -> float:
    """The one with which these arrivals would have had that statistic of the wait."""
    gap = (arrivals[-1] - arrivals[0]) / len(arrivals)
    return _solve(lambda service: statistic(waits(arrivals, service), percent) > wait, gap / 1000, gap * 1000)
