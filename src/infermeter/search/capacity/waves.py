"""Says what waves of requests show: their throughput, whether their queue grew, and whether they kept to a limit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Literal, NamedTuple

from infermeter.core.analysis.series import series_of, throughput_of, wave_seconds
from infermeter.core.spec.load import Limit, is_abort
from infermeter.core.spec.record import Block, Metric
from infermeter.core.stats import quantiles
from infermeter.core.stats.intervals import Estimate, across_processes, from_logs
from infermeter.core.stats.queueing import statistic

#: The time that stands for a request that failed, which keeps to no limit.
FAILED_SECONDS = 1e9
#: A statistic this large has failed requests mixed into it, and is not reported.
_MAX_REAL_SECONDS = FAILED_SECONDS / 1e4
#: A wave with fewer requests than this does not show whether its queue grew.
_MIN_REQUESTS_FOR_GROWTH = 6
#: A limit is broken without any interval if this many requests are over it, and their share is this much above the
#: share that it allows.
_MIN_REQUESTS_OVER_LIMIT = 5
_PLAINLY_EXCESSIVE_SHARE = 0.45


class LimitStanding(NamedTuple):
    """A limited statistic, as measured. It has no value without enough requests, or with too many that failed."""

    value: float | None
    low: float | None
    high: float | None
    requests: int
    #: `open` means undecided.
    state: Literal["kept", "broken", "open"]


def request_times(wave: Block, metric: str) -> list[float]:
    """Return the seconds of each request in a wave that has this metric. Each failed one gets `FAILED_SECONDS`."""
    blocks = [wave] if metric == "latency" else series_of([replace(wave, phase="timed")]).get(metric, [])
    answered = [seconds for block in blocks for seconds in block.values]
    return answered + [FAILED_SECONDS] * len(wave.faults or ())


def has_aborts(waves: Sequence[Block]) -> bool:
    """Return whether the server gave up any request of these waves. No limit allows for a share of those."""
    return any(is_abort(fault) for wave in waves for fault in wave.faults or ())


def peak_throughput(waves: Sequence[Block]) -> float:
    """Return the most requests a second that any closed wave reached. A queue grows under any higher rate."""
    return max(throughput_of(wave) for wave in waves if wave.concurrency)


def rate_of(waves: Sequence[Block], amounts: Sequence[float], unit: str, confidence: float) -> Metric:
    """Return the waves' amounts, such as requests or tokens, per second of their time. Each wave is one observation."""
    durations = [wave_seconds(wave) for wave in waves]
    overall_rate = sum(amounts) / sum(durations)
    rates = [amount / seconds for amount, seconds in zip(amounts, durations)]
    metric = Metric(overall_rate, unit, statistic="mean", count=len(waves), values=rates)
    if not all(rates):
        return metric
    estimate = across_processes(overall_rate, rates, 1 - confidence)
    return replace(metric, low=estimate.low, high=estimate.high, confidence=confidence) if estimate.low else metric


def growth(rate: float, waits: Sequence[Sequence[float]]) -> tuple[float, float] | None:
    """Return the usual wait at the start of a wave and at its end, if the wait grew in most waves, or else None.

    `waits` has each request's wait in the queue, by wave. A wait has grown if it doubled, and rose by more than the
    time of two arrivals at `rate`.
    """
    first_waits = []
    last_waits = []
    for wave_waits in waits:
        if len(wave_waits) >= _MIN_REQUESTS_FOR_GROWTH:
            third = len(wave_waits) // 3
            first_waits.append(median(wave_waits[:third]))
            last_waits.append(median(wave_waits[-third:]))
    growing_waves = sum(last > 2 * first and last - first > 2 / rate for first, last in zip(first_waits, last_waits))
    if 2 * growing_waves <= len(first_waits):
        return None
    return median(first_waits), median(last_waits)


def check_limit(waves: Sequence[Block], limit: Limit, alpha: float) -> LimitStanding:
    """Return the statistic that a limit is on, with its interval, and whether the waves surely kept or broke it."""
    times_by_round: dict[int, list[float]] = {}
    for wave in waves:
        if wave_times := request_times(wave, limit.metric):
            times_by_round.setdefault(wave.round, []).extend(wave_times)
    times = [seconds for round_times in times_by_round.values() for seconds in round_times]
    is_plainly_broken = has_aborts(waves) or _is_plainly_broken(times, limit)
    if len(times) < limit.requests_needed:
        return LimitStanding(None, None, None, len(times), "broken" if is_plainly_broken else "open")

    estimate = _estimate_statistic(list(times_by_round.values()), limit, alpha)
    state: Literal["kept", "broken", "open"] = "open"
    if is_plainly_broken or (estimate.low or 0.0) > limit.seconds:
        state = "broken"
    elif (estimate.high or math.inf) <= limit.seconds:
        state = "kept"
    return LimitStanding(
        value=_unless_failed(estimate.value),
        low=_unless_failed(estimate.low),
        high=_unless_failed(estimate.high),
        requests=len(times),
        state=state,
    )


def _is_plainly_broken(times: list[float], limit: Limit) -> bool:
    """Return whether so many requests took longer than the limit that no interval is needed to call it broken."""
    over_limit = sum(seconds > limit.seconds for seconds in times)
    return over_limit >= max(_MIN_REQUESTS_OVER_LIMIT, len(times) * min(1.0, _PLAINLY_EXCESSIVE_SHARE + limit.tail))


def _estimate_statistic(rounds: list[list[float]], limit: Limit, alpha: float) -> Estimate:
    """Return the percentile or the mean that a limit is on, with its interval, from each round's request times."""
    if limit.percent is not None:
        return quantiles.of_rounds(rounds, limit.percent, alpha)
    mean = statistic([seconds for times in rounds for seconds in times], None)
    interval = from_logs([math.log(fmean(times)) for times in rounds], alpha)
    return Estimate(mean, interval.low, max(interval.high, mean) if interval.high else None)


def _unless_failed(seconds: float | None) -> float | None:
    """Return a statistic's value or bound, or None if it has none or failed requests have swamped it."""
    return seconds if seconds and seconds < _MAX_REAL_SECONDS else None
