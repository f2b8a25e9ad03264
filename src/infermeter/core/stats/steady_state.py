"""The long-run response time of a queue with Poisson arrivals, several slots and any service times (M/G/c).

The share of requests that wait is Erlang's C formula. Their wait is Van Hoorn and Tijms's approximation: the time until
the first busy slot is free, and then a geometric number of residual service times, served by all slots together. It is
exact for one slot, for exponential service times, and in the limits of light and heavy load.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import mul
from statistics import fmean

#: The distribution of the wait is computed on a grid of this many cells. Beyond them it decays as over the last few.
_CELLS = 48
_CELLS_FOR_DECAY = 8
#: The grid spans this many of the longest service time, shared among the slots.
_SPAN_IN_LONGEST_SERVICES = 3
#: Unqueued times are put into bins, of which this many make up their mean.
_BINS_PER_MEAN = 16
_RELATIVE_TOLERANCE = 5e-4
#: Shares below this are rounding errors.
_NEGLIGIBLE_SHARE = 1e-9


def erlang_c(slots: int, utilisation: float) -> float:
    """Return the long-run share of requests that find all slots busy."""
    offered_load = slots * utilisation
    blocked_share = 1.0
    for slot in range(1, slots + 1):
        blocked_share = offered_load * blocked_share / (slot + offered_load * blocked_share)
    return blocked_share / (1 - utilisation * (1 - blocked_share))


class SteadyState:
    """A queue in the long run. A request's response time is its wait for a slot plus its unqueued time.

    For a latency, the unqueued times are the service times. For a first token they are only a part of those.
    """

    def __init__(
        self, slots: int, service_times: Sequence[float], unqueued_times: Sequence[float], longest_wait: float
    ) -> None:
        """Prepare the distributions. Waits beyond `longest_wait` are of little interest, and may be less exact."""
        self._slots = slots
        self._mean_service = fmean(service_times)
        self._mean_residual = fmean(map(mul, service_times, service_times)) / (2 * self._mean_service)
        self._residual_cdf = _residual_cdf(service_times)
        self._full_span = _SPAN_IN_LONGEST_SERVICES * max(service_times) / slots
        self._cell_seconds = min(self._full_span, longest_wait) / _CELLS
        self._unqueued_bins = _histogram(unqueued_times)
        grid = [cell * self._cell_seconds for cell in range(_CELLS + 1)]
        self._first_slot_cdf = [1 - self._share_with_no_slot_free(seconds) for seconds in grid]
        at_middles = [self._residual_cdf(slots * (seconds + self._cell_seconds / 2)) for seconds in grid]
        #: The share of residual service times, served by all slots together, that is nearest to each point of the grid.
        self._residual_shares = [upper - lower for lower, upper in zip([0.0, *at_middles], at_middles)]

    @property
    def max_rate(self) -> float:
        """Return the rate of arrivals at a utilisation of one."""
        return self._slots / self._mean_service

    def response_time(self, utilisation: float, percent: float | None) -> float:
        """Return a percentile of the response time at this utilisation, or its mean if `percent` is None."""
        waiting_share = erlang_c(self._slots, utilisation)
        if percent is None:
            mean_unqueued = sum(seconds * share for seconds, share in self._unqueued_bins)
            return mean_unqueued + waiting_share * self._mean_wait(utilisation)
        wait_tail = self._wait_tail(utilisation)

        def is_too_short(response: float) -> bool:
            """Return whether more requests take longer than this than the percentile allows."""
            late_share = 0.0
            for seconds, share in self._unqueued_bins:
                late_share += share if seconds > response else share * waiting_share * wait_tail(response - seconds)
            return late_share > 1 - percent / 100

        low = 0.0
        high = self._unqueued_bins[-1][0]
        while is_too_short(high):
            low = high
            high *= 2
        while high - low > _RELATIVE_TOLERANCE * high:
            middle = (low + high) / 2
            if is_too_short(middle):
                low = middle
            else:
                high = middle
        return high

    def _share_with_no_slot_free(self, seconds: float) -> float:
        """Return the chance that every slot that is busy now is still busy after this long."""
        return (1 - self._residual_cdf(seconds)) ** self._slots

    def _mean_wait(self, utilisation: float) -> float:
        """Return the mean wait of the requests that wait at all."""
        step = self._full_span / _CELLS
        until_first_slot = step * sum(self._share_with_no_slot_free((cell + 0.5) * step) for cell in range(_CELLS))
        return until_first_slot + utilisation / (1 - utilisation) * self._mean_residual / self._slots

    def _wait_tail(self, utilisation: float) -> Callable[[float], float]:
        """Return the function that gives the share of waiting requests that wait longer than some seconds."""
        nearest_share, *further_shares = self._residual_shares
        cdf: list[float] = []
        for first_slot_share in self._first_slot_cdf:
            convolution = sum(map(mul, further_shares, reversed(cdf)))
            share = (1 - utilisation) * first_slot_share + utilisation * convolution
            cdf.append(share / (1 - utilisation * nearest_share))
        tail = [max(1 - share, _NEGLIGIBLE_SHARE) for share in cdf]
        cell_seconds = self._cell_seconds
        decay_per_cell = math.log(tail[-1 - _CELLS_FOR_DECAY] / tail[-1]) / _CELLS_FOR_DECAY

        def share_waiting_longer(seconds: float) -> float:
            """Interpolate the tail within the grid, and extrapolate it beyond."""
            position = seconds / cell_seconds
            if position >= _CELLS:
                return tail[-1] * math.exp(-decay_per_cell * (position - _CELLS))
            cell = int(position)
            return tail[cell] + (tail[cell + 1] - tail[cell]) * (position - cell)

        return share_waiting_longer


def _residual_cdf(service_times: Sequence[float]) -> Callable[[float], float]:
    """Return the distribution function of the time that a service still takes, as seen at a random moment."""
    ordered = sorted(service_times)
    totals = [0.0, *accumulate(ordered)]

    def share_within(seconds: float) -> float:
        """Return the share of residual times that are no longer than this."""
        shorter = bisect_left(ordered, seconds)
        return min(1.0, (totals[shorter] + seconds * (len(ordered) - shorter)) / totals[-1])

    return share_within


def _histogram(times: Sequence[float]) -> list[tuple[float, float]]:
    """Return the mean and the share of the times in each occupied bin, the shortest first."""
    width = fmean(times) / _BINS_PER_MEAN
    bins: dict[int, list[float]] = {}
    for seconds in sorted(times):
        bins.setdefault(int(seconds / width), []).append(seconds)
    return [(sum(members) / len(members), len(members) / len(times)) for members in bins.values()]
