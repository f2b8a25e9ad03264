"""What waves of requests show: their throughput, whether their queue grew, and whether they kept to a limit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Literal, NamedTuple

from infermeter.core.analysis.series import series_of, span_of
from infermeter.core.spec.load import Limit
from infermeter.core.spec.record import Block, Metric
from infermeter.core.stats import quantiles
from infermeter.core.stats.intervals import Estimate, across_processes, from_logs
from infermeter.core.stats.queueing import statistic

#: The seconds that stand for a request that failed, which keeps to no limit.
NEVER = 1e9
_FEWEST_FOR_A_QUEUE = 6
_FEWEST_TO_BREAK = 5


def times(wave: Block, metric: str) -> list[float]:
    """One for each request that has this metric, failed ones included."""
    own = series_of([replace(wave, phase="timed")]).get(metric, ())
    return [*(value for block in own for value in block.values), *[NEVER] * len(wave.faults or ())]


def rate_of(waves: Sequence[Block], amounts: Sequence[float], unit: str, confidence: float) -> Metric:
    """Over all the waves' time. Each wave is one observation."""
    seconds = list(map(span_of, waves))
    value, each = sum(amounts) / sum(seconds), [amount / span for amount, span in zip(amounts, seconds)]
    estimate = across_processes(value, each, 1 - confidence) if all(each) else Estimate(value)
    found = Metric(value, unit, statistic="mean", count=len(waves), values=each)
    return replace(found, low=estimate.low, high=estimate.high, confidence=confidence) if estimate.low else found


def growth(rate: float, waits: Sequence[Sequence[float]]) -> tuple[float, float] | None:
    """The usual wait at the start of a wave and at its end, if it grew in most of them."""
    thirds = ((wave, len(wave) // 3) for wave in waits if len(wave) >= _FEWEST_FOR_A_QUEUE)
    ends = [(median(wave[:third]), median(wave[-third:])) for wave, third in thirds]
    if 2 * sum(last > 2 * first and last - first > 2 / rate for first, last in ends) <= len(ends):
        return None
    return median(first for first, _ in ends), median(last for _, last in ends)


class Standing(NamedTuple):
    """A limited statistic, as measured. It has no value without enough requests, or with too many that failed."""

    value: float | None
    low: float | None
    high: float | None
    requests: int
    state: Literal["kept", "broken", "open"]


def standing(waves: Sequence[Block], limit: Limit, alpha: float) -> Standing:
    rounds: dict[int, list[float]] = {}
    for wave in waves:
        if own := times(wave, limit.metric):
            rounds.setdefault(wave.round, []).extend(own)
    every = [value for values in rounds.values() for value in values]
    over = sum(value > limit.seconds for value in every)
    is_plain = over >= max(_FEWEST_TO_BREAK, len(every) * min(1.0, 0.45 + limit.tail))
    if len(every) < limit.requests_needed:
        return Standing(None, None, None, len(every), "broken" if is_plain else "open")
    if limit.percent is None:
        spread = from_logs([math.log(fmean(values)) for values in rounds.values()], alpha)
        found = Estimate(mean := statistic(every, None), spread.low, spread.high and max(spread.high, mean))
    else:
        found = quantiles.of_rounds(list(rounds.values()), limit.percent, alpha)
    is_broken = is_plain or (found.low or 0.0) > limit.seconds
    value, low, high = (each if each and each < NEVER / 1e4 else None for each in (found.value, found.low, found.high))
    state: Literal["kept", "open"] = "kept" if (found.high or math.inf) <= limit.seconds else "open"
    return Standing(value, low, high, len(every), "broken" if is_broken else state)
