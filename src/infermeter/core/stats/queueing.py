"""Runs a wave of requests through a queue with some number of slots, first come, first served."""

from __future__ import annotations

import math
from collections.abc import Sequence
from heapq import heappushpop, heapreplace
from statistics import fmean

from infermeter.core.stats.describe import percentile


def statistic(values: Sequence[float], percent: float | None) -> float:
    """Return a percentile of the values, or their mean if `percent` is None."""
    return fmean(values) if percent is None else percentile(sorted(values), percent)


def simulated_waits(arrivals: Sequence[float], service_times: Sequence[float], slots: int) -> list[float]:
    """Return how long each arrival waits for a slot, if each then holds its slot for its service time."""
    free_times = [-math.inf] * slots
    waits = []
    for arrival, seconds in zip(arrivals, service_times):
        start = free_times[0] if free_times[0] > arrival else arrival
        waits.append(start - arrival)
        heapreplace(free_times, start + seconds)
    return waits


def implied_waits(arrivals: Sequence[float], departures: Sequence[float], slots: int) -> list[float]:
    """Return how long each arrival must have waited for a slot, given when each one left its slot.

    A request gets a slot once fewer than `slots` of the earlier ones remain.
    """
    latest_departures = [-math.inf] * slots
    waits = []
    for arrival, departure in zip(arrivals, departures):
        waits.append(latest_departures[0] - arrival if latest_departures[0] > arrival else 0.0)
        heappushpop(latest_departures, departure)
    return waits
