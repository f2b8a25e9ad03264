"""Chooses the loads of one side's search for capacity, each from what the earlier waves showed."""

from __future__ import annotations

import math
from statistics import fmean, geometric_mean

from infermeter.core.analysis.series import throughput_of, wave_seconds
from infermeter.core.measuring.side import Side
from infermeter.core.spec.case import MOST_STREAMS
from infermeter.core.spec.load import SEARCH, limits_of, searched_load_option
from infermeter.core.spec.record import Block
from infermeter.core.stats.crossing import Crossing, Trial, crossing
from infermeter.core.stats.describe import deviation
from infermeter.search.capacity.estimate import (
    bracket_streams,
    capacity_from_streams,
    capacity_from_trials,
    closed_waves_by_streams,
    seems_to_keep,
    throughput_ceiling,
    waves_of,
    why_no_load_keeps,
)
from infermeter.search.capacity.headroom import first_rate, rate_trial
from infermeter.search.capacity.waves import peak_throughput

#: A search that finds a capacity is not settled in fewer rounds.
MIN_ROUNDS = 6
MAX_REQUESTS_PER_WAVE = 4000
_MIN_REQUESTS_PER_STREAM = 4

#: Rates are tried this far to either side of the estimate, as logarithms. Noise calls for a larger step.
_MIN_LOG_STEP = 0.1
_FIRST_LOG_STEP = 0.15
_MAX_LOG_STEP = 0.3
_MIN_TRIALS_FOR_NOISE = 4
_RATES_PER_OCTAVE = 8

#: Bisecting the number of streams ends once its bounds lie within this factor of each other.
_STREAMS_RESOLUTION = 1.06
#: The streams are doubled for as long as that multiplies the throughput by this much.
_MIN_GAIN_FROM_DOUBLING = 1.1
#: Doubling also ends once the median request takes this many times the limit.
_FAR_OVER_LIMIT_FACTOR = 4.0


class SideSearch:
    """The state of one side's search for its highest rate or concurrency."""

    def __init__(self, side: Side, alpha: float) -> None:
        self.side = side
        self.limits = limits_of(side.case.limit)
        #: Whether it searches for a rate of arrivals, and not for a number of streams.
        self.searches_rate = searched_load_option(side.case.given()) == "rate"
        self._alpha = alpha
        #: By round: the rate that was tried, and the headroom that it showed.
        self._trials: dict[int, Trial] = {}
        #: The highest rate as the trials so far estimate it, and whether that is the peak throughput.
        self._highest_rate: Crossing | None = None
        self._is_at_peak = False
        #: The number of streams that keeps the side fully busy, or 0 until that is found.
        self._saturating_streams = 0

    @property
    def _waves(self) -> list[Block]:
        """Return all the side's waves so far."""
        return waves_of(self.side.trace.blocks)

    @property
    def _round_waves(self) -> list[Block]:
        """Return the waves of the current round. The first has one request at a time."""
        return [wave for wave in self._waves if wave.round == self.side.trace.blocks[-1].round]

    @property
    def lone_request_seconds(self) -> float:
        """Return the mean time of one request at a time. Until a wave has measured it, the warm-up's has to do."""
        single_stream = closed_waves_by_streams(self._waves).get(1)
        if not single_stream:
            return self.side.warmup.steady or self.side.call
        return fmean(seconds for wave in single_stream for seconds in wave.values)

    @property
    def is_hopeless(self) -> bool:
        """Return whether, in this round, most requests broke a limit even when they came one at a time."""
        single_stream = self._round_waves[0]
        return self._median_exceeds_limit(single_stream, 1.0) and not seems_to_keep([single_stream], self.limits)

    def _median_exceeds_limit(self, wave: Block, factor: float) -> bool:
        """Return whether a wave's median request took more than `factor` times the seconds of any limit."""
        median_limits = [limit._replace(percent=50, seconds=factor * limit.seconds) for limit in self.limits]
        return not seems_to_keep([wave], median_limits)

    def _run_closed_wave(self, streams: int, seconds: float, min_requests: int = 0) -> Block:
        """Run a wave with this many streams, with enough requests to last about `seconds`, and return it."""
        requests_in_time = min(MAX_REQUESTS_PER_WAVE, round(seconds * peak_throughput(self._waves)))
        requests = max(_MIN_REQUESTS_PER_STREAM * streams, min_requests, requests_in_time)
        return self.side.wave(SEARCH, requests, concurrency=streams)

    def saturate(self, seconds: float) -> None:
        """Run a closed wave that keeps the side fully busy. The first round finds how many streams that takes."""
        if not self._saturating_streams:
            self._saturating_streams = self._find_saturating_streams(seconds)
            return
        if self._is_at_peak and not self.side.case.instances:
            self._saturating_streams = self._streams_beyond_doubt()
        self._run_closed_wave(self._saturating_streams, seconds)

    def _streams_beyond_doubt(self) -> int:
        """Return the most streams that a server has had, or twice as many if the last doubling seems to have gained.

        Short waves can end the first round's doubling by chance. That matters once the peak decides the capacity.
        """
        throughputs = {
            streams: geometric_mean(map(throughput_of, waves))
            for streams, waves in closed_waves_by_streams(self._waves).items()
        }
        *fewer_streams, most_streams = throughputs
        if fewer_streams and throughputs[most_streams] >= _MIN_GAIN_FROM_DOUBLING * throughputs[fewer_streams[-1]]:
            return min(2 * most_streams, self.side.case.concurrency or MOST_STREAMS)
        return most_streams

    def _find_saturating_streams(self, seconds: float) -> int:
        """Run closed waves, and return the number of streams beyond which the side's throughput hardly grows.

        Local instances are known to be busy with two batches each. For a server, the streams are doubled to find out.
        """
        case = self.side.case
        max_streams = case.concurrency or MOST_STREAMS
        streams = min(max_streams, 2 * (case.instances or 1) * (case.batch or 1))
        wave = self._run_closed_wave(streams, seconds)
        if case.instances:
            return streams
        while streams < max_streams and not self._median_exceeds_limit(wave, _FAR_OVER_LIMIT_FACTOR):
            more_streams = min(max_streams, 2 * streams)
            busier_wave = self._run_closed_wave(more_streams, seconds)
            if throughput_of(busier_wave) < _MIN_GAIN_FROM_DOUBLING * throughput_of(wave):
                break
            streams = more_streams
            wave = busier_wave
        return streams

    def next_rate(self) -> float:
        """Return the rate to try in this round: a step below or above the estimated capacity, by turns."""
        log_step = _FIRST_LOG_STEP
        if fitted := self._highest_rate:
            capacity = fitted.value
            if len(fitted.logs) >= _MIN_TRIALS_FOR_NOISE:
                log_step = min(max(2 * deviation(list(fitted.logs.values())), _MIN_LOG_STEP), _MAX_LOG_STEP)
        else:
            capacity = first_rate(self._round_waves, self.limits)
        if len(self._trials) % 2 == 0:
            log_step = -log_step
        # Rates lie on a grid, so that the same few come again, and get enough requests to be points of the curve.
        grid_index = round(math.log2(capacity * math.exp(log_step)) * _RATES_PER_OCTAVE)
        return float(f"{2 ** (grid_index / _RATES_PER_OCTAVE):.3g}")

    def try_rate(self, rate: float, requests: int, max_seconds: float) -> None:
        """Run an open wave at this rate, and update the estimate of the highest rate."""
        wave = self.side.wave(SEARCH, requests, max_seconds, rate=rate)
        if trial := rate_trial(self._round_waves, self.limits):
            self._trials[wave.round] = trial
            ceiling = throughput_ceiling(self._waves)
            self._highest_rate = crossing(self._trials, ceiling, self._alpha)
            self._is_at_peak = self._highest_rate.logs == ceiling.logs

    def try_streams(self, seconds: float, min_requests: int) -> None:
        """Use short waves to find how many streams break a limit, then run long waves just below and at that number."""
        while streams := self._next_streams_to_probe():
            self._run_closed_wave(streams, seconds / 8)
        bracket = bracket_streams(self._waves, self.limits)
        for streams in bracket:
            if streams:
                self._run_closed_wave(streams, seconds / 2, min_requests)
        # The long waves may have moved the answer, which then needs one too.
        best, _ = bracket_streams(self._waves, self.limits)
        if best and best not in bracket:
            self._run_closed_wave(best, seconds / 2, min_requests)

    def _next_streams_to_probe(self) -> int | None:
        """Return the next number of streams to try, by doubling and then bisecting, or None if the bracket is tight."""
        best, first_broken = bracket_streams(self._waves, self.limits)
        if not best or best == MOST_STREAMS:
            return None
        if not first_broken:
            return min(2 * best, MOST_STREAMS)
        if first_broken <= max(best + 1, best * _STREAMS_RESOLUTION):
            return None
        return (best + first_broken) // 2

    def closed_seconds(self) -> float:
        """Return about how long the closed waves of a later round will take, from those of the first."""
        single_stream, *busy_waves = self._round_waves
        saturated = next(wave for wave in busy_waves if wave.concurrency == self._saturating_streams)
        return wave_seconds(single_stream) + wave_seconds(saturated)

    def needs_more_rounds(self) -> bool:
        """Return whether a search for a rate has tried some, and has no figure yet."""
        if not self._trials or why_no_load_keeps(self._waves, self.limits, self._alpha):
            return False
        return not capacity_from_trials(self._trials, self._waves, self.limits, self._alpha).crossing

    def is_settled(self, rounds: int, uncertainty: float) -> bool:
        """Return whether the search may end: no load keeps to the limits, or the capacity is within `uncertainty`.

        The capacity is where latency crosses the limit: a rate of requests, or else a number of concurrent streams.
        """
        if why_no_load_keeps(self._waves, self.limits, self._alpha):
            return True
        if rounds < MIN_ROUNDS:
            return False
        if self.searches_rate:
            capacity = self._highest_rate
        else:
            capacity = capacity_from_streams(self._waves, self.limits, self._alpha).crossing
        return capacity is not None and capacity.estimate(self._alpha).half_width <= uncertainty
