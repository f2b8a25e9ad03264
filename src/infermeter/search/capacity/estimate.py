"""Estimates the highest load that keeps to the limits, from the waves of a search.

Each round has a wave of one request at a time. Under `--rate max` it also has one that keeps the model as busy as it
can be, and one of Poisson arrivals near the capacity. A closed wave has a fixed number of streams, each of which sends
its next request when the last is answered. An open wave has arrivals at a fixed rate.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

from infermeter.core.analysis.series import throughput_of
from infermeter.core.spec.load import SEARCH, Limit
from infermeter.core.spec.record import Block
from infermeter.core.stats.crossing import Crossing, Trial, crossing
from infermeter.core.stats.intervals import Estimate
from infermeter.core.stats.queueing import statistic
from infermeter.core.text.digits import quantity
from infermeter.search.capacity.headroom import rate_trial
from infermeter.search.capacity.waves import FAILED_SECONDS, check_limit, has_aborts, peak_throughput, request_times

#: The share by which the interval of a highest rate is widened. No real queue is quite the fitted one, and no number
#: of rounds shows that.
_QUEUE_MODEL_ALLOWANCE = 0.04
_MIN_ROUNDS_FOR_ZERO_CAPACITY = 3
#: If no rate kept the limit, an estimate under this share of the lowest one that was tried is no figure.
_MIN_SHARE_OF_LOWEST_RATE = 0.8
#: A rate is near the capacity if it is within this factor of it.
_NEAR_FACTOR = 2.0
_ABORTS_REMEDY = "See its log"
_TOO_SLOW_ALONE = "even one request at a time took about as long as the limit, or longer"


@dataclass(frozen=True)
class Capacity:
    """The highest load that keeps to the limits, in requests a second, or the reason why there is none."""

    #: The estimate. It is None where there is no figure, or where the capacity is zero.
    crossing: Crossing | None
    reason: str = ""
    #: Whether surely no load at all keeps to the limits.
    is_zero: bool = False
    #: Under a closed load, the most streams that keep to the limits.
    streams: int | None = None
    #: What to do where there is no figure.
    remedy: str = "Give a longer --time"

    @property
    def allowance(self) -> float:
        """Return the share by which the interval is widened. Only a rate needs any, as it rests on a queueing model."""
        return 0.0 if self.streams else _QUEUE_MODEL_ALLOWANCE

    def estimate(self, alpha: float) -> Estimate:
        """Return the capacity with its interval. There must be a figure."""
        assert self.crossing
        return self.crossing.estimate(alpha).widened(self.allowance)


def estimate_capacity(blocks: Sequence[Block], searched_option: str, limits: Sequence[Limit], alpha: float) -> Capacity:
    """Return a side's capacity from its search for the highest `rate` or `concurrency`."""
    waves = waves_of(blocks)
    if reason := why_no_load_keeps(waves, limits, alpha):
        return Capacity(None, reason, is_zero=True)
    for limit in limits:
        if not any(request_times(wave, limit.metric) for wave in waves):
            return Capacity(None, f"no answer gave a time for {limit.metric}")
    if searched_option != "rate":
        return capacity_from_streams(waves, limits, alpha)
    trials = {}
    for round, round_waves in _waves_by_round(waves).items():
        if trial := rate_trial(round_waves, limits):
            trials[round] = trial
    return capacity_from_trials(trials, waves, limits, alpha)


def waves_of(blocks: Sequence[Block]) -> list[Block]:
    """Return the blocks that are waves of requests, whether they were timed or taken only for a search."""
    return [block for block in blocks if block.phase in ("timed", SEARCH)]


def closed_waves_by_streams(waves: Sequence[Block]) -> dict[int, list[Block]]:
    """Return the closed waves, grouped by their number of streams, the fewest first."""
    by_streams: dict[int, list[Block]] = {}
    for wave in waves:
        if wave.concurrency:
            by_streams.setdefault(wave.concurrency, []).append(wave)
    return dict(sorted(by_streams.items()))


def _pooled_times(waves: Sequence[Block], metric: str) -> list[float]:
    """Return the seconds of every request of these waves in one metric, failed requests included."""
    return [seconds for wave in waves for seconds in request_times(wave, metric)]


def seems_to_keep(waves: Sequence[Block], limits: Sequence[Limit]) -> bool:
    """Return whether the waves keep to every limit by the estimate alone, without regard to its interval."""
    if has_aborts(waves):
        return False
    for limit in limits:
        times = _pooled_times(waves, limit.metric)
        if times and statistic(times, limit.percent) > limit.seconds:
            return False
    return True


def why_no_load_keeps(waves: Sequence[Block], limits: Sequence[Limit], alpha: float) -> str:
    """Return a sentence if one request at a time surely breaks a limit in every process, or else an empty string."""
    single_stream = closed_waves_by_streams(waves).get(1, [])
    if len({wave.round for wave in single_stream}) < _MIN_ROUNDS_FOR_ZERO_CAPACITY:
        return ""
    for limit in limits:
        if any(seems_to_keep([wave], [limit]) for wave in single_stream):
            continue
        standing = check_limit(single_stream, limit, alpha)
        if standing.state != "broken":
            continue
        median_seconds = median(_pooled_times(single_stream, limit.metric))
        if has_aborts(single_stream):
            evidence = "the server aborts requests"
        elif median_seconds == FAILED_SECONDS:
            evidence = "most requests fail"
        elif standing.value:
            evidence = f"{limit.name} is {quantity(standing.value, 's', 3)}"
        else:
            evidence = f"the median {limit.metric} is {quantity(median_seconds, 's', 3)}"
        return f"No load meets {limit.name}={quantity(limit.seconds, 's', 3)}: at one request at a time, {evidence}"
    return ""


def _waves_by_round(waves: Sequence[Block]) -> dict[int, list[Block]]:
    """Return the waves, grouped by their round."""
    by_round: dict[int, list[Block]] = {}
    for wave in waves:
        by_round.setdefault(wave.round, []).append(wave)
    return by_round


def throughput_ceiling(waves: Sequence[Block]) -> Crossing:
    """Return the usual peak throughput, from the rounds that had as many streams as the latest busy wave."""
    busy_streams = next((wave.concurrency for wave in reversed(waves) if (wave.concurrency or 0) > 1), None) or 1
    logs = {}
    for round, round_waves in _waves_by_round(waves).items():
        if any((wave.concurrency or 0) >= busy_streams for wave in round_waves):
            logs[round] = math.log(peak_throughput(round_waves))
    return Crossing(logs)


def _why_too_few_requests(count: int, limits: Sequence[Limit]) -> str:
    """Return a reason if `count` requests near the capacity are too few for some limit, or else an empty string."""
    strictest = max(limits, key=lambda limit: limit.requests_needed)
    if count >= strictest.requests_needed:
        return ""
    return (
        f"{strictest.name} needs {strictest.requests_needed} requests near the capacity, and there was time for {count}"
    )


def capacity_from_trials(
    trials: Mapping[int, Trial], waves: Sequence[Block], limits: Sequence[Limit], alpha: float
) -> Capacity:
    """Return the highest rate of arrivals that keeps to the limits, fitted to the trial of each round."""
    if not trials:
        return Capacity(None, _TOO_SLOW_ALONE)
    open_waves = [wave for wave in waves if wave.rate]
    fitted = crossing(trials, throughput_ceiling(waves), alpha)
    lowest_rate = min(wave.rate for wave in open_waves if wave.rate)
    no_rate_kept = all(trial.headroom(trial.log_load) < 0 for trial in trials.values())
    if no_rate_kept and fitted.value < _MIN_SHARE_OF_LOWEST_RATE * lowest_rate and not has_aborts(open_waves):
        return Capacity(None, f"no rate down to {lowest_rate:g} a second kept the limit")
    aborting_rates = [wave.rate for wave in open_waves if wave.rate and has_aborts([wave])]
    if aborting_rates and min(aborting_rates) <= max(fitted.value, lowest_rate):
        return Capacity(
            None, f"the server aborted requests even at {min(aborting_rates):g} a second", remedy=_ABORTS_REMEDY
        )
    near_waves = [
        wave for wave in open_waves if wave.rate and 1 / _NEAR_FACTOR <= wave.rate / fitted.value <= _NEAR_FACTOR
    ]
    if reason := _why_too_few_requests(sum(len(wave.values) for wave in near_waves), limits):
        return Capacity(None, reason)
    return Capacity(fitted)


def bracket_streams(waves: Sequence[Block], limits: Sequence[Limit]) -> tuple[int, int | None]:
    """Return the most streams that seem to keep to the limits, or 0; and the fewest that do not, or None."""
    by_streams = closed_waves_by_streams(waves)
    most_kept = 0
    for streams, closed_waves in by_streams.items():
        if not seems_to_keep(closed_waves, limits):
            return most_kept, streams
        most_kept = streams
    return most_kept, None


def capacity_from_streams(waves: Sequence[Block], limits: Sequence[Limit], alpha: float) -> Capacity:
    """Return the throughput at the most streams that seem to keep to the limits, with the doubt about that number."""
    by_streams = closed_waves_by_streams(waves)
    best, first_broken = bracket_streams(waves, limits)
    if not best and has_aborts(by_streams.get(1, [])):
        return Capacity(None, "the server aborted requests even one at a time", remedy=_ABORTS_REMEDY)
    if not best:
        return Capacity(None, _TOO_SLOW_ALONE)
    if reason := _why_too_few_requests(sum(len(wave.values) for wave in by_streams[best]), limits):
        return Capacity(None, reason)
    throughput = Crossing({wave.round: math.log(throughput_of(wave)) for wave in by_streams[best]})

    states = {
        streams: {check_limit(closed_waves, limit, alpha).state for limit in limits}
        for streams, closed_waves in by_streams.items()
    }
    surely_kept = [streams for streams in by_streams if streams <= best and states[streams] == {"kept"}]
    surely_broken = [streams for streams in by_streams if streams > best and "broken" in states[streams]]
    if not surely_kept or (first_broken and not surely_broken):
        return Capacity(replace(throughput, slack=math.inf), streams=best)
    # The truth lies between the most streams that surely keep to the limits, and the fewest that surely do not.
    largest_log_gap = max(
        abs(fmean(math.log(throughput_of(wave) / throughput.value) for wave in closed_waves))
        for streams, closed_waves in by_streams.items()
        if max(surely_kept) <= streams < min(surely_broken, default=math.inf)
    )
    return Capacity(replace(throughput, slack=math.expm1(largest_log_gap)), streams=best)
