"""Estimates the highest load that keeps to the limits, from the waves of a search.

Each round has a wave of one request at a time. Under `--rate max` it also has one that keeps the model as busy as it
can be, and one of Poisson arrivals near the capacity. A closed wave has a fixed number of streams, each of which sends
its next request when the last is answered. An open wave has arrivals at a fixed rate.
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
from infermeter.search.capacity.waves import FAILED_SECONDS, check_limit, has_aborts, request_times

#: The share by which the interval of a highest rate is widened. No real queue is quite the reference one, and no number
#: of rounds shows that.
_QUEUE_MODEL_ALLOWANCE = 0.04
_MIN_ROUNDS_FOR_ZERO_CAPACITY = 3
#: One wave says little about a load this many times as high or as low.
_MAX_EXTRAPOLATION = 2.0
#: No more than this share of a limit counts as time without waiting, so that some is always left for the queue.
_MAX_UNQUEUED_SHARE = 0.9
#: The time without waiting is taken at this percentile at most.
_MAX_UNQUEUED_PERCENTILE = 75
#: Where no limit depends on the queue, the search begins at this share of the peak throughput.
_DEFAULT_UTILISATION = 0.9
#: For a server that decodes several requests at once, it begins at up to this share.
_FIRST_SIDE_BY_SIDE_UTILISATION = 0.5
_MIN_OVERLAPS = 2
_SMALL_SHARE_OF_WAIT = 0.5
#: Refusals rise steeply with the load, so the rate is scaled by only this power of their excess.
_REFUSAL_EXPONENT = 0.25
#: A wave with an aborted request points to a capacity of at most this share of its rate.
_SHARE_OF_AN_ABORTING_RATE = 0.7
#: Stands for a time or a share of zero, where it is divided by.
_TINY = 1e-9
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
    if searched_option == "rate":
        return _capacity_from_rates(waves, limits, alpha)
    return capacity_from_streams(waves, limits, alpha)


def waves_of(blocks: Sequence[Block]) -> list[Block]:
    """Return the blocks that are waves of requests, whether they were timed or taken only for a search."""
    return [block for block in blocks if block.phase in ("timed", SEARCH)]


def _closed_waves_by_streams(waves: Sequence[Block]) -> dict[int, list[Block]]:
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
    single_stream = _closed_waves_by_streams(waves).get(1, [])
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


def _unqueued_seconds(single_stream: Sequence[Block], limit: Limit) -> float:
    """Return about how much of the limited time a request takes with no waiting, from waves of one at a time."""
    times = [seconds for seconds in _pooled_times(single_stream, limit.metric) if seconds < FAILED_SECONDS]
    percent = min(limit.percent, _MAX_UNQUEUED_PERCENTILE) if limit.percent else None
    return min(statistic(times or [0.0], percent), _MAX_UNQUEUED_SHARE * limit.seconds)


def peak_throughput(waves: Sequence[Block]) -> float:
    """Return the most requests a second that any closed wave reached. A queue grows under any higher rate."""
    return max(throughput_of(wave) for wave in waves if wave.concurrency)


def first_rate(waves: Sequence[Block], limits: Sequence[Limit]) -> float:
    """Return the rate at which a search should begin, as a queueing model predicts it from closed waves alone."""
    single_stream = _closed_waves_by_streams(waves)[1]
    peak = peak_throughput(waves)
    rates = []
    for limit in limits:
        if limit.metric == "decode_step":  # the time for a token has no wait in the queue
            continue
        unqueued_seconds = _unqueued_seconds(single_stream, limit)
        allowed_wait = limit.seconds - unqueued_seconds
        rate = highest_rate(1 / peak, allowed_wait, limit.percent)
        if limit.metric == "ttft" and _decodes_side_by_side(waves):  # a request then waits only for other prompts
            rate_of_prompts = highest_rate(max(unqueued_seconds, _TINY), allowed_wait, limit.percent)
            rate = max(rate, min(rate_of_prompts, _FIRST_SIDE_BY_SIDE_UTILISATION * peak))
        rates.append(rate)
    return min(rates, default=_DEFAULT_UTILISATION * peak)


def _decodes_side_by_side(waves: Sequence[Block]) -> bool:
    """Return whether requests got their first tokens while an earlier one was still being answered."""
    for wave in waves:
        parts = wave.parts or {}
        spans = sorted(
            (due[0] + chunks[0], due[0] + latency)
            for due, chunks, latency in zip(parts.get("due", ()), parts.get("chunks", ()), wave.values)
        )
        # Only a first token in the first half of another's decoding counts, as the clocks of two streams may cross.
        overlaps = sum(later < (first + last) / 2 for (first, last), (later, _) in zip(spans, spans[1:]))
        if overlaps >= _MIN_OVERLAPS:
            return True
    return False


def _guess_highest_rate(wave: Block, single_stream: Sequence[Block], limit: Limit) -> float:
    """Return the rate at which one limit would just be kept, as extrapolated from one open wave."""
    assert wave.rate and wave.parts
    times = request_times(wave, limit.metric)
    if not times:
        return math.inf
    arrivals = [due[0] for due in wave.parts["due"]]
    measured_seconds = statistic(times, limit.percent)
    slowest_answer = max(seconds for seconds in (0.0, *times) if seconds < FAILED_SECONDS)
    if measured_seconds > slowest_answer or arrivals[0] == arrivals[-1]:
        # Failed requests decide the statistic, or the wave is too short for a queueing model.
        failed_share = times.count(FAILED_SECONDS) / len(times)
        allowed_share = limit.tail if limit.percent else 1 / len(times)
        return float(wave.rate * min(1.0, allowed_share / max(failed_share, _TINY)) ** _REFUSAL_EXPONENT)
    unqueued_seconds = _unqueued_seconds(single_stream, limit)
    service_seconds = service_time(arrivals, max(measured_seconds - unqueued_seconds, _TINY), limit.percent)
    return highest_rate(service_seconds, limit.seconds - unqueued_seconds, limit.percent)


def _hardly_waited(wave: Block, single_stream: Sequence[Block], limit: Limit) -> bool:
    """Return whether a wave's limited statistic used only a small part of the wait that the limit allows."""
    times = request_times(wave, limit.metric)
    unqueued_seconds = _unqueued_seconds(single_stream, limit)
    max_seconds = unqueued_seconds + _SMALL_SHARE_OF_WAIT * (limit.seconds - unqueued_seconds)
    return bool(times) and statistic(times, limit.percent) < max_seconds


def rate_trial(waves: Sequence[Block], limits: Sequence[Limit]) -> tuple[float, float] | None:
    """Return the rate that one round's waves tried and the capacity that they point to, or None if they tried none."""
    open_wave = next((wave for wave in waves if wave.rate), None)
    if not (open_wave and open_wave.rate):
        return None
    rate = open_wave.rate
    single_stream = _closed_waves_by_streams(waves)[1]
    peak = peak_throughput(waves)
    guesses = [peak]
    for limit in limits:
        guess = _guess_highest_rate(open_wave, single_stream, limit)
        if limit.metric == "ttft" and _hardly_waited(open_wave, single_stream, limit) and _decodes_side_by_side(waves):
            # The reference queue has one server, and would explain short waits by the gaps between the arrivals alone.
            guess = max(guess, math.sqrt(rate * peak))
        guesses.append(guess)
    guess = min(guesses)
    if has_aborts([open_wave]):
        guess = min(guess, _SHARE_OF_AN_ABORTING_RATE * rate)
    return rate, min(max(guess, rate / _MAX_EXTRAPOLATION), rate * _MAX_EXTRAPOLATION)


def _why_too_few_requests(count: int, limits: Sequence[Limit]) -> str:
    """Return a reason if `count` requests near the capacity are too few for some limit, or else an empty string."""
    strictest = max(limits, key=lambda limit: limit.requests_needed)
    if count >= strictest.requests_needed:
        return ""
    return (
        f"{strictest.name} needs {strictest.requests_needed} requests near the capacity, and there was time for {count}"
    )


def _capacity_from_rates(waves: Sequence[Block], limits: Sequence[Limit], alpha: float) -> Capacity:
    """Return the highest rate of arrivals that keeps to the limits, fitted to the trial of each round."""
    open_waves = [wave for wave in waves if wave.rate]
    trials = {}
    for round in dict.fromkeys(wave.round for wave in open_waves):
        if trial := rate_trial([wave for wave in waves if wave.round == round], limits):
            trials[round] = trial
    if not trials:
        return Capacity(None, _TOO_SLOW_ALONE)
    fitted = crossing(trials, alpha)
    requests_near_capacity = sum(len(wave.values) for wave in open_waves if wave.round in fitted.logs)
    if reason := _why_too_few_requests(requests_near_capacity, limits):
        return Capacity(None, reason)
    if all(guess < rate for rate, guess in trials.values()) and not has_aborts(open_waves):
        lowest_rate = min(rate for rate, _ in trials.values())
        return Capacity(None, f"no rate down to {lowest_rate:g} a second kept the limit")
    aborting_rates = [wave.rate for wave in open_waves if wave.rate and has_aborts([wave])]
    if aborting_rates and min(aborting_rates) <= max(fitted.value, min(rate for rate, _ in trials.values())):
        return Capacity(
            None, f"the server aborted requests even at {min(aborting_rates):g} a second", remedy=_ABORTS_REMEDY
        )
    return Capacity(fitted)


def bracket_streams(waves: Sequence[Block], limits: Sequence[Limit]) -> tuple[int, int | None]:
    """Return the most streams that seem to keep to the limits, or 0; and the fewest that do not, or None."""
    by_streams = _closed_waves_by_streams(waves)
    most_kept = 0
    for streams, closed_waves in by_streams.items():
        if not seems_to_keep(closed_waves, limits):
            return most_kept, streams
        most_kept = streams
    return most_kept, None


def capacity_from_streams(waves: Sequence[Block], limits: Sequence[Limit], alpha: float) -> Capacity:
    """Return the throughput at the most streams that seem to keep to the limits, with the doubt about that number."""
    by_streams = _closed_waves_by_streams(waves)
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
