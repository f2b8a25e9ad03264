"""Fits a queue to the waves of one round: its number of slots, and how long each request held one."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from operator import add, mul, sub
from statistics import fmean
from typing import NamedTuple

from infermeter.core.spec.record import Block
from infermeter.core.stats.describe import deviation
from infermeter.core.stats.queueing import implied_waits, simulated_waits, statistic

#: The number of slots is fitted to no more than this many requests of each wave.
_MAX_REQUESTS_FOR_SLOTS = 1000
#: A service time under this share of a lone request's counts as none, which only this share of requests may have.
_NO_TIME_SHARE = 0.01
_MAX_UNSERVED_SHARE = 0.05
#: A wave is replayed until this many requests have been simulated, and at least the minimum number of times.
_REPLAYED_REQUESTS = 2000
_MIN_REPLAYS = 4
#: A difference of this many standard errors is taken to be real.
_SURE_STANDARD_ERRORS = 2
#: Stands for a time of zero, where its logarithm is taken or it is divided by.
_MIN_SECONDS = 1e-9
#: Variances are compared to this many decimal places of a second squared, so that rounding errors break no tie.
_VARIANCE_DECIMALS = 14


class Requests(NamedTuple):
    """The answered requests of one wave, in the order of their arrival."""

    arrivals: list[float]
    #: When each one gave up its slot.
    departures: list[float]
    #: Each one's seconds in the limited metric.
    response_times: list[float]
    #: This many at the start of a closed wave arrived together, in no known order.
    burst: int


@dataclass(frozen=True)
class QueueModel:
    """A queue with some slots, and a sample of its requests."""

    slots: int
    #: How long each request held its slot.
    service_times: list[float]
    #: Each request's response time without its wait for a slot.
    unqueued_times: list[float]


def requests_of(wave: Block, metric: str) -> Requests:
    """Return a wave's requests, each of which holds a slot until its answer ends. `metric` is `latency` or `ttft`."""
    assert wave.parts
    arrivals = [due[0] for due in wave.parts["due"]]
    response_times = wave.values
    if metric == "ttft":
        response_times = [chunks[0] for chunks in wave.parts["chunks"]]
    streams = wave.concurrency or 0
    return Requests(arrivals, list(map(add, arrivals, wave.values)), response_times, streams if streams > 1 else 0)


def _queue_of(requests: Requests, slots: int) -> QueueModel:
    """Return the queue with this many slots that gives these requests' response times."""
    waits = implied_waits(requests.arrivals, requests.departures, slots)
    starts = map(add, requests.arrivals, waits)
    service_times = [max(seconds, _MIN_SECONDS) for seconds in map(sub, requests.departures, starts)]
    unqueued_times = [max(seconds, _MIN_SECONDS) for seconds in map(sub, requests.response_times, waits)]
    return QueueModel(slots, service_times[requests.burst :], unqueued_times[requests.burst :])


def fit_queues(open_wave: Block, waves: Sequence[Block], metric: str) -> list[QueueModel]:
    """Return the queues that explain the response times of an open wave, given all the waves of its round.

    The first is the queue for slots. A first token also waits for the prompts before it. Where their queue explains
    more, it is added; the slots are then seldom all taken, so the speed of a busy machine does not apply.
    """
    requests = requests_of(open_wave, metric)
    all_requests = [requests_of(wave, metric) for wave in waves]
    slots = fit_slots(all_requests)
    queue = _queue_of(requests, slots)
    if metric == "ttft":
        first_tokens = list(map(add, requests.arrivals, requests.response_times))
        prompts = requests._replace(departures=first_tokens)
        if _unexplained_variance([prompts], 1) < _unexplained_variance([requests], slots):
            return [queue, _queue_of(prompts, 1)]
    return [_slowed_to_match(queue, _queue_of(_busiest(all_requests), slots))]


def _slowed_to_match(queue: QueueModel, busy_queue: QueueModel) -> QueueModel:
    """Return a queue with its service times stretched by as much as those of a busy wave surely are longer.

    Requests wait only while all slots are taken, so the speed of a busy machine decides how long they wait.
    """
    samples = (queue.service_times, busy_queue.service_times)
    if min(map(len, samples)) < 2:
        return queue
    standard_error = math.hypot(*(deviation(times) / math.sqrt(len(times)) for times in samples))
    busy_seconds = fmean(busy_queue.service_times) - _SURE_STANDARD_ERRORS * standard_error
    stretch = max(1.0, busy_seconds / fmean(queue.service_times))
    return replace(queue, service_times=[stretch * seconds for seconds in queue.service_times])


def fit_slots(waves: Sequence[Requests]) -> int:
    """Return the number of slots that leaves the least variance in the response times, once its waits are taken out.

    Too many slots leave real waits in, and too few take out waits that never were. Where requests slow each other down
    instead of waiting, this is the number of slots that comes closest to that. The first of the waves has one request
    at a time.
    """

    @cache
    def badness(slots: int) -> tuple[float, int]:
        """Return the key by which numbers of slots are ranked. Of those that explain as much, the fewest is best."""
        return _unexplained_variance(waves, slots), slots

    # The variance has false minima, so the search starts from two guesses.
    guesses = (_slots_by_littles_law(waves), max(1, _busiest(waves).burst // 2))
    best = min((_local_minimum(badness, guess) for guess in guesses), key=badness)
    while _splits_batches(waves, best):
        best += 1
    return best


def _splits_batches(waves: Sequence[Requests], slots: int) -> bool:
    """Return whether, with this many slots, requests of the busiest wave would leave at the moment that they got one.

    Those were answered in one batch with the requests that they seem to wait for, so there are more slots.
    """
    busiest = _busiest(waves)
    no_time = _NO_TIME_SHARE * _mean_stay(waves[0])
    starts = map(add, busiest.arrivals, implied_waits(busiest.arrivals, busiest.departures, slots))
    service_times = list(map(sub, busiest.departures, starts))[busiest.burst :]
    unserved = sum(abs(seconds) < no_time for seconds in service_times)
    return slots < busiest.burst and unserved > _MAX_UNSERVED_SHARE * len(service_times)


def _mean_stay(requests: Requests) -> float:
    """Return the mean seconds from a request's arrival to its departure."""
    return fmean(map(sub, requests.departures, requests.arrivals))


def _local_minimum(key: Callable[[int], tuple[float, int]], start: int) -> int:
    """Return a positive number whose key is less than its neighbours', by walking downhill in ever smaller steps."""
    best = start
    step = max(1, start // 4)
    while step:
        neighbour = min(max(1, best - step), best + step, key=key)
        if key(neighbour) < key(best):
            best = neighbour
        else:
            step //= 2
    return best


def _slots_by_littles_law(waves: Sequence[Requests]) -> int:
    """Return about how many lone requests the busiest closed wave got done in the time of one."""
    busiest = _busiest(waves)
    return max(1, round(busiest.burst * _mean_stay(waves[0]) / _mean_stay(busiest)))


def _busiest(waves: Sequence[Requests]) -> Requests:
    """Return the closed wave with the most streams."""
    return max(waves, key=lambda requests: requests.burst)


def _unexplained_variance(waves: Sequence[Requests], slots: int) -> float:
    """Return the variance of the response times without the waits that this many slots would have caused."""
    remainders: list[float] = []
    for requests in waves:
        count = requests.burst + _MAX_REQUESTS_FOR_SLOTS
        waits = implied_waits(requests.arrivals[:count], requests.departures, slots)
        remainders += list(map(sub, requests.response_times, waits))[requests.burst :]
    variance = sum(map(mul, remainders, remainders)) / len(remainders) - (sum(remainders) / len(remainders)) ** 2
    return round(variance, _VARIANCE_DECIMALS)


def replayed_statistic(queue: QueueModel, arrivals: Sequence[float], percent: float | None, seed: int) -> float:
    """Return the usual statistic of the response times of these arrivals, with the queue's requests drawn at random."""
    generator = random.Random(seed)
    requests = list(zip(queue.service_times, queue.unqueued_times))
    logs = []
    for _ in range(max(_MIN_REPLAYS, _REPLAYED_REQUESTS // len(arrivals))):
        service_times, unqueued_times = zip(*generator.choices(requests, k=len(arrivals)))
        waits = simulated_waits(arrivals, service_times, queue.slots)
        logs.append(math.log(statistic(list(map(add, waits, unqueued_times)), percent)))
    return math.exp(fmean(logs))
