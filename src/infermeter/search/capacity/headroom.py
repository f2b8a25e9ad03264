"""Turns waves into headroom: how much slower the machine could be at each rate, and still keep to the limits.

Headroom is a logarithm, and is zero at the capacity. Rounds are averaged as headroom and not as capacities, because a
machine that is 10% slower has 10% less headroom under any limit, while under a tight one its capacity may halve.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache

from infermeter.core.spec.load import Limit
from infermeter.core.spec.record import Block
from infermeter.core.stats.crossing import Trial, zero_of
from infermeter.core.stats.queueing import statistic
from infermeter.core.stats.steady_state import SteadyState
from infermeter.search.capacity.queue_model import (
    QueueModel,
    fit_queues,
    fit_slots,
    replayed_statistic,
    requests_of,
)
from infermeter.search.capacity.waves import FAILED_SECONDS, has_aborts, peak_throughput, request_times

#: Maps the logarithm of a rate to the headroom at that rate.
Headroom = Callable[[float], float]

#: A queue's headroom is computed at these utilisations, from 0.1% to 99.9% at even steps of their log-odds.
_UTILISATIONS = [1 / (1 + math.exp(-step / 5)) for step in range(-35, 36)]
#: Waits of more than this many times the limit hardly matter.
_LONGEST_WAIT_IN_LIMITS = 2.0
#: The first rate is chosen as if every request took this percentile of the lone requests' times, but no more than this
#: share of the limit, so that some is left for waiting.
_USUAL_PERCENTILE = 75
_MAX_UNQUEUED_SHARE = 0.9
#: The search begins between these shares of the peak throughput.
_MIN_FIRST_UTILISATION = 0.001
_MAX_FIRST_UTILISATION = 0.9
#: Refusals rise steeply with the load, so the rate is scaled by only this power of their excess.
_REFUSAL_EXPONENT = 0.25
#: A wave with an aborted request points to a capacity of at most this share of its rate.
_SHARE_OF_AN_ABORTING_RATE = 0.7


def first_rate(waves: Sequence[Block], limits: Sequence[Limit]) -> float:
    """Return the rate at which a search should begin, as a queue predicts it from the first round's closed waves.

    The first of the waves has one request at a time.
    """
    peak = peak_throughput(waves)
    lowest = math.log(_MIN_FIRST_UTILISATION * peak)
    log_rate = math.log(_MAX_FIRST_UTILISATION * peak)
    for limit in limits:
        for queue in _queues_of_closed_waves(waves, limit):
            zero = zero_of(_queue_headroom(queue, limit.percent, limit.seconds), lowest, math.log(peak))
            log_rate = min(log_rate, max(zero, lowest))
    return math.exp(log_rate)


def _queues_of_closed_waves(waves: Sequence[Block], limit: Limit) -> list[QueueModel]:
    """Return the queues in which a request may spend the limited time, as far as closed waves show them.

    A few lone requests do not show a tail, so every request is taken to be a usual one. That errs towards a high rate,
    whose wave is soon over.
    """
    if not _includes_waiting(waves[0], limit.metric):
        return []
    requests = [requests_of(wave, limit.metric) for wave in waves]
    slots = fit_slots(requests)
    usual_seconds = statistic(requests[0].response_times, _USUAL_PERCENTILE)
    unqueued_seconds = min(usual_seconds, _MAX_UNQUEUED_SHARE * limit.seconds)
    queues = [QueueModel(slots, [slots / peak_throughput(waves)], [unqueued_seconds])]
    if limit.metric == "ttft":  # a first token also waits for the prompts before it
        queues.append(QueueModel(1, [unqueued_seconds], [unqueued_seconds]))
    return queues


def _includes_waiting(wave: Block, metric: str) -> bool:
    """Return whether the wave has times in this metric that include a request's wait. The time for a token has none."""
    return metric == "latency" or (metric == "ttft" and "chunks" in (wave.parts or ()))


def rate_trial(waves: Sequence[Block], limits: Sequence[Limit]) -> Trial | None:
    """Return the rate that one round's waves tried with the headroom that they show, or None if they tried none."""
    open_wave = next((wave for wave in waves if wave.rate), None)
    if not (open_wave and open_wave.rate):
        return None
    headrooms = [_headroom_under(limit, open_wave, waves) for limit in limits]
    if has_aborts([open_wave]):
        headrooms.append(_headroom_up_to(_SHARE_OF_AN_ABORTING_RATE * open_wave.rate))
    return Trial(math.log(open_wave.rate), _least_of(headrooms))


def _headroom_under(limit: Limit, open_wave: Block, waves: Sequence[Block]) -> Headroom:
    """Return the headroom under one limit, from an open wave and the other waves of its round."""
    assert open_wave.rate and open_wave.parts
    times = request_times(open_wave, limit.metric)
    if not times:
        return _headroom_up_to(peak_throughput(waves))
    measured_seconds = statistic(times, limit.percent)
    answered = [seconds for seconds in times if seconds < FAILED_SECONDS]
    answered_share = len(answered) / len(times)
    if answered_share < 1 and (limit.percent is None or measured_seconds > max(answered, default=0.0)):
        # Failed requests decide the statistic.
        allowed_share = limit.tail if limit.percent else 1 / len(times)
        return _headroom_up_to(open_wave.rate * min(1.0, allowed_share / (1 - answered_share)) ** _REFUSAL_EXPONENT)
    if not _includes_waiting(open_wave, limit.metric):
        return lambda _: math.log(limit.seconds / measured_seconds)

    # Failed requests use up part of the share that may be late.
    percent = limit.percent / answered_share if limit.percent else None
    arrivals = [due[0] for due in open_wave.parts["due"]]
    headrooms = []
    for queue in fit_queues(open_wave, waves, limit.metric):
        # The model takes requests to be independent. Replaying the same arrivals shows by what factor that misleads.
        model_error = replayed_statistic(queue, arrivals, percent, open_wave.round) / statistic(answered, percent)
        headrooms.append(_queue_headroom(queue, percent, limit.seconds * model_error))
    return _least_of(headrooms)


def _least_of(headrooms: Sequence[Headroom]) -> Headroom:
    """Return the headroom that is the least of these at each rate."""
    return lambda log_rate: min(headroom(log_rate) for headroom in headrooms)


def _headroom_up_to(rate: float) -> Headroom:
    """Return the headroom of a machine whose capacity is this rate, and is in proportion to its speed."""
    return lambda log_rate: math.log(rate) - log_rate


def _queue_headroom(queue: QueueModel, percent: float | None, limit_seconds: float) -> Headroom:
    """Return a queue's headroom in the long run, under a limit on a percentile of its response time, or on the mean."""
    longest_wait = _LONGEST_WAIT_IN_LIMITS * limit_seconds
    steady_state = SteadyState(queue.slots, queue.service_times, queue.unqueued_times, longest_wait)

    @cache
    def point(index: int) -> tuple[float, float]:
        """Return the logarithm of a rate and its headroom, for the machine that is at its limit at one utilisation."""
        utilisation = _UTILISATIONS[index]
        slowness = limit_seconds / steady_state.response_time(utilisation, percent)
        return math.log(utilisation * steady_state.max_rate / slowness), math.log(slowness)

    def headroom(log_rate: float) -> float:
        """Interpolate between the two points around a rate, or extrapolate from the two at that end."""
        indices = range(len(_UTILISATIONS))
        index = bisect_left(indices, log_rate, 1, len(indices) - 1, key=lambda index: point(index)[0])
        low_rate, low_headroom = point(index - 1)
        high_rate, high_headroom = point(index)
        return low_headroom + (high_headroom - low_headroom) * (log_rate - low_rate) / (high_rate - low_rate)

    return headroom
