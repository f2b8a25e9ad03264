"""The highest load that keeps to the limits, from the waves of a search.

Each round has a wave of one request at a time. Under `--rate max` it also has one that keeps the model as busy as it
can be, and one of Poisson arrivals near the capacity.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

from infermeter.core.analysis.series import throughput_of
from infermeter.core.spec.load import SEARCH, Limit
from infermeter.core.spec.record import Block
from infermeter.core.stats.crossing import Crossing, crossing
from infermeter.core.stats.intervals import Estimate
from infermeter.core.stats.queueing import highest_rate, service_time, statistic
from infermeter.core.text.digits import quantity
from infermeter.search.capacity.waves import NEVER, standing, times

#: No real queue is quite the reference one, and no number of rounds shows that.
ALLOWANCE = 0.04
ROUNDS_FOR_NO_LOAD = 3
# One wave says little about a load this many times as high or as low.
_FURTHEST = 2.0
_MOST_OF_A_LIMIT = 0.9
_UNQUEUED = 75


@dataclass(frozen=True)
class Capacity:
    #: None where there is no figure, or where it is zero.
    found: Crossing | None
    reason: str = ""
    is_zero: bool = False
    #: Of a closed load: the most streams.
    streams: int | None = None

    @property
    def allowance(self) -> float:
        return 0.0 if self.streams else ALLOWANCE

    def estimate(self, alpha: float) -> Estimate:
        assert self.found
        return self.found.estimate(alpha).widened(self.allowance)


def waves_of(blocks: Sequence[Block]) -> list[Block]:
    return [block for block in blocks if block.phase in ("timed", SEARCH)]


def by_streams(waves: Sequence[Block]) -> dict[int, list[Block]]:
    closed: dict[int, list[Block]] = {}
    for wave in waves:
        if wave.concurrency:
            closed.setdefault(wave.concurrency, []).append(wave)
    return dict(sorted(closed.items()))


def seems_to_keep(waves: Sequence[Block], limits: Sequence[Limit]) -> bool:
    """By the estimate alone."""
    pooled = ((limit, [value for wave in waves for value in times(wave, limit.metric)]) for limit in limits)
    return all(statistic(values, limit.percent) <= limit.seconds for limit, values in pooled if values)


def no_load_keeps(waves: Sequence[Block], limits: Sequence[Limit], alpha: float) -> str:
    """Why not, where one request at a time surely breaks a limit, and does so in every process."""
    alone = by_streams(waves).get(1, [])
    if len({wave.round for wave in alone}) < ROUNDS_FOR_NO_LOAD:
        return ""
    for limit in limits:
        is_always = not any(seems_to_keep([wave], [limit]) for wave in alone)
        if is_always and (found := standing(alone, limit, alpha)).state == "broken":
            usual = median(value for wave in alone for value in times(wave, limit.metric))
            what = limit.name if found.value else f"the median {limit.metric}"
            took = "most requests fail" if usual == NEVER else f"{what} is {quantity(found.value or usual, 's', 3)}"
            return f"No load meets {limit.name}={quantity(limit.seconds, 's', 3)}: at one request at a time, {took}"
    return ""


def _unqueued(alone: Sequence[Block], limit: Limit) -> float:
    """About the part of the limited time that is no waiting."""
    values = [value for wave in alone for value in times(wave, limit.metric) if value < NEVER] or [0.0]
    return min(statistic(values, limit.percent and min(limit.percent, _UNQUEUED)), _MOST_OF_A_LIMIT * limit.seconds)


def busiest(waves: Sequence[Block]) -> float:
    """Requests a second. A queue grows under any higher rate."""
    return max(throughput_of(wave) for wave in waves if wave.concurrency)


def first_rate(waves: Sequence[Block], limits: Sequence[Limit]) -> float:
    """Where to begin, from closed waves alone."""
    alone, service = by_streams(waves)[1], 1 / busiest(waves)
    queued = (each for each in limits if each.metric != "decode_step")
    rates = (highest_rate(service, each.seconds - _unqueued(alone, each), each.percent) for each in queued)
    return min(rates, default=_MOST_OF_A_LIMIT / service)


def _guess(wave: Block, alone: Sequence[Block], limit: Limit) -> float:
    assert wave.rate and wave.parts
    values, due = times(wave, limit.metric), [each[0] for each in wave.parts["due"]]
    if not values:
        return math.inf
    failed, tail = values.count(NEVER) / len(values), limit.tail if limit.percent else 1 / len(values)
    taken, base = statistic(values, limit.percent), _unqueued(alone, limit)
    if taken > max(each for each in (0.0, *values) if each < NEVER) or due[0] == due[-1]:
        return float(wave.rate * min(1.0, tail / max(failed, 1e-9)) ** 0.25)  # refusals rise steeply with the load
    return highest_rate(service_time(due, max(taken - base, 1e-9), limit.percent), limit.seconds - base, limit.percent)


def trial(waves: Sequence[Block], limits: Sequence[Limit]) -> tuple[float, float] | None:
    """Of one round's waves: the rate that was tried, and the capacity that it points to."""
    wave = next((wave for wave in waves if wave.rate), None)
    if not (wave and wave.rate):
        return None
    guess = min(busiest(waves), *(_guess(wave, by_streams(waves)[1], limit) for limit in limits))
    return wave.rate, min(max(guess, wave.rate / _FURTHEST), wave.rate * _FURTHEST)


def _too_few(count: int, limits: Sequence[Limit]) -> str:
    limit = max(limits, key=lambda each: each.requests_needed)
    told = f"{limit.name} needs {limit.requests_needed} requests near the capacity, and there was time for {count}"
    return told * (count < limit.requests_needed)


def of_rates(waves: Sequence[Block], limits: Sequence[Limit], alpha: float) -> Capacity:
    rounds = {wave.round: [each for each in waves if each.round == wave.round] for wave in waves if wave.rate}
    trials = {round: tried for round, own in rounds.items() if (tried := trial(own, limits))}
    if not trials:
        return Capacity(None, "even one request at a time took about as long as the limit, or longer")
    found = crossing(trials, alpha)
    if reason := _too_few(sum(len(wave.values) for wave in waves if wave.rate and wave.round in found.logs), limits):
        return Capacity(None, reason)
    if all(guess < rate for rate, guess in trials.values()):
        return Capacity(None, f"no rate down to {min(rate for rate, _ in trials.values()):g} a second kept the limit")
    return Capacity(found)


def bracket(waves: Sequence[Block], limits: Sequence[Limit]) -> tuple[int, int | None]:
    """The most streams that seem to keep to the limits, or 0; and the fewest that do not."""
    closed = by_streams(waves)
    broken = next((streams for streams, own in closed.items() if not seems_to_keep(own, limits)), None)
    return max((streams for streams in closed if streams < (broken or math.inf)), default=0), broken


def of_streams(waves: Sequence[Block], limits: Sequence[Limit], alpha: float) -> Capacity:
    closed, (best, broken) = by_streams(waves), bracket(waves, limits)
    if not best:
        return Capacity(None, "even one request at a time took about as long as the limit, or longer")
    if reason := _too_few(sum(len(wave.values) for wave in closed[best]), limits):
        return Capacity(None, reason)
    states = {streams: {standing(own, each, alpha).state for each in limits} for streams, own in closed.items()}
    least = max((streams for streams in closed if streams <= best and states[streams] == {"kept"}), default=None)
    most = min((streams for streams in closed if "broken" in states[streams] and streams > best), default=None)
    found = Crossing({wave.round: math.log(throughput_of(wave)) for wave in closed[best]})
    if not least or (broken and not most):
        return Capacity(replace(found, slack=math.inf), streams=best)
    # The truth lies between the most streams that surely keep to the limits, and the fewest that surely do not.
    doubted = (own for streams, own in closed.items() if least <= streams < (most or math.inf))
    slack = max(abs(fmean(math.log(throughput_of(wave) / found.value) for wave in own)) for own in doubted)
    return Capacity(replace(found, slack=math.expm1(slack)), streams=best)


def capacity_of(blocks: Sequence[Block], searched: str, limits: Sequence[Limit], alpha: float) -> Capacity:
    waves = waves_of(blocks)
    if reason := no_load_keeps(waves, limits, alpha):
        return Capacity(None, reason, is_zero=True)
    for limit in (each for each in limits if not any(times(wave, each.metric) for wave in waves)):
        return Capacity(None, f"no answer gave a time for {limit.metric}")
    return (of_rates if searched == "rate" else of_streams)(waves, limits, alpha)
