"""`--rate max` and `--concurrency max`: the loop, with each wave's load chosen from what the earlier ones showed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from infermeter.core.analysis.series import throughput_of
from infermeter.core.measuring.loop import Loop, Progress
from infermeter.core.measuring.side import Side
from infermeter.core.measuring.workers import Workers
from infermeter.core.spec.case import MOST_STREAMS, Case
from infermeter.core.spec.load import SEARCH, limits_of, searched
from infermeter.core.spec.record import Block
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.spec.trace import Outcome
from infermeter.core.stats.crossing import crossing
from infermeter.core.stats.describe import deviation
from infermeter.errors import UsageError
from infermeter.search.capacity.estimate import (
    bracket,
    busiest,
    first_rate,
    no_load_keeps,
    of_streams,
    seems_to_keep,
    trial,
    waves_of,
)

_BUDGET, _LONGEST_DEFAULT = 40.0, 600.0
_ROUNDS, _FEWEST_ROUNDS, _STRETCHED_ROUNDS = 12, 6, 8
# Seconds to get a worker ready, from which a search has the fewest rounds.
_DEAR_WORKER = 5.0
_UNCERTAINTY = 0.03
#: A round's time goes to these waves: one request at a time, the busiest, and those near the capacity.
_ALONE, _BUSIEST, _NEAR = 0.07, 0.13, 0.8
_MOST_REQUESTS = 4000
#: Rates are tried this far to either side of the estimate, as logarithms. Noise calls for more.
_LEAST_STEP, _FIRST_STEP, _MOST_STEP = 0.1, 0.15, 0.3
_RATES_AN_OCTAVE = 8
_STREAMS_APART = 1.06
_STILL_GROWS, _FAR_OVER = 1.1, 4.0
_TURNS = 4


def check_search(cases: Sequence[Case], effort: SamplingSettings) -> None:
    names = {searched(case.given()) for case in cases}
    if len(names) > 1:
        raise UsageError("A capacity is compared only with another. Give all sides the same --rate or --concurrency.")
    if names != {None} and (effort.iterations or effort.energy):
        unwanted = "--iterations" if effort.iterations else "--energy"
        raise UsageError(f"--{names.pop()} max tries many loads, so it takes no {unwanted}. Give a load, or --time.")


class _Search:
    """One side's."""

    def __init__(self, side: Side, alpha: float) -> None:
        self.side, self.limits, self._alpha = side, limits_of(side.case.limit), alpha
        self.is_open = searched(side.case.given()) == "rate"
        self._trials: dict[int, tuple[float, float]] = {}
        self._full = 0

    @property
    def _waves(self) -> list[Block]:
        return waves_of(self.side.trace.blocks)

    @property
    def _latest(self) -> list[Block]:
        return [wave for wave in self._waves if wave.round == self.side.trace.blocks[-1].round]

    def _is_far_over(self, wave: Block, times: float) -> bool:
        halves = [each._replace(percent=50, seconds=times * each.seconds) for each in self.limits]
        return not seems_to_keep([wave], halves)

    @property
    def is_hopeless(self) -> bool:
        """In this round, most requests took too long even alone."""
        return self._is_far_over(self._latest[0], 1.0) and not seems_to_keep(self._latest[:1], self.limits)

    def _closed(self, streams: int, seconds: float, least: int = 0) -> Block:
        count = max(_TURNS * streams, least, min(_MOST_REQUESTS, round(seconds * busiest(self._waves))))
        return self.side.wave(SEARCH, count, concurrency=streams)

    def saturate(self, seconds: float) -> None:
        """The first round finds how many streams it takes."""
        if self._full:
            self._closed(self._full, seconds)
            return
        case = self.side.case
        most = case.concurrency or MOST_STREAMS
        self._full = min(most, 2 * (case.instances or 1) * (case.batch or 1))
        wave = self._closed(self._full, seconds)
        while self._full < most and not case.instances and not self._is_far_over(wave, _FAR_OVER):
            before, wave = wave, self._closed(more := min(most, 2 * self._full), seconds)
            if throughput_of(wave) < _STILL_GROWS * throughput_of(before):
                break
            self._full = more

    def next_rate(self) -> float:
        if not self._trials:
            centre, step = first_rate(self._latest, self.limits), _FIRST_STEP
        else:
            found = crossing(self._trials, self._alpha)
            logs = list(found.logs.values())
            centre, step = found.value, 2 * deviation(logs) if logs[3:] else _FIRST_STEP
        step = min(max(step, _LEAST_STEP), _MOST_STEP) * (1 if len(self._trials) % 2 else -1)
        # The same few rates come again, and so get enough requests to be points of the curve.
        notch = round(math.log2(centre * math.exp(step)) * _RATES_AN_OCTAVE)
        return float(f"{2 ** (notch / _RATES_AN_OCTAVE):.3g}")

    def try_rate(self, rate: float, count: int, seconds: float) -> None:
        wave = self.side.wave(SEARCH, count, seconds, rate=rate)
        if found := trial(self._latest, self.limits):
            self._trials[wave.round] = found

    def _untried_streams(self) -> Iterator[int]:
        while True:
            best, broken = bracket(self._waves, self.limits)
            if not best or best == MOST_STREAMS or (broken and broken <= max(best + 1, best * _STREAMS_APART)):
                return
            yield (best + broken) // 2 if broken else min(2 * best, MOST_STREAMS)

    def try_streams(self, seconds: float, least: int) -> None:
        for streams in self._untried_streams():
            self._closed(streams, seconds / 8)
        tried = bracket(self._waves, self.limits)
        for streams in filter(None, tried):
            self._closed(streams, seconds / 2, least)
        if (best := bracket(self._waves, self.limits)[0]) and best not in tried:
            self._closed(best, seconds / 2, least)

    def is_settled(self, rounds: int, uncertainty: float) -> bool:
        if no_load_keeps(self._waves, self.limits, self._alpha):
            return True
        if rounds < _FEWEST_ROUNDS or (self.is_open and not self._trials):
            return False
        if self.is_open:
            return crossing(self._trials, self._alpha).estimate(self._alpha).half_width <= uncertainty
        found = of_streams(self._waves, self.limits, self._alpha).found
        return found is not None and found.estimate(self._alpha).half_width <= uncertainty


class CapacityLoop(Loop):
    def __init__(
        self,
        cases: Sequence[Case],
        workers: Workers,
        effort: SamplingSettings,
        rules: Rules,
        alpha: float,
        progress: Progress,
    ) -> None:
        super().__init__(cases, workers, replace(effort, time=None), rules, alpha, progress)
        self._searches = {side: _Search(side, 1 - rules.confidence) for side in self.sides}
        self._given, self._budget = effort.time, effort.time or _BUDGET
        #: A wave has a quarter of the requests that its percentile needs, or more.
        self._least = max(32, *(each.requests_needed // 4 for own in self._searches.values() for each in own.limits))
        self._counts: dict[tuple[int, str], int] = {}
        self._seconds = 0.0

    def outcome(self) -> Outcome:
        """The capacity has half of the error rate, and the times of a single request share the rest."""
        return replace(super().outcome(), alpha=self._alpha / 2)

    def _count(self, wave: str, count: float, least: int, most: int) -> int:
        """All sides of a round get the same number of requests, also where they are not in memory together."""
        return self._counts.setdefault((self._started, wave), max(least, min(round(count), most)))

    def _sample(self, sides: list[Side]) -> None:
        rounds = _FEWEST_ROUNDS if max(side.overhead for side in sides) > _DEAR_WORKER else _ROUNDS
        seconds = self._seconds = self._seconds or self._budget / rounds
        count = self._count("alone", _ALONE * seconds / max(side.warmup.steady or side.call for side in sides), 3, 200)
        rates = {}
        for side in sides:
            with self._turn(side):
                side.wave("timed", count, concurrency=1)
                if (search := self._searches[side]).is_hopeless:
                    continue
                if search.is_open:
                    search.saturate(_BUSIEST * seconds)
                    rates[side] = search.next_rate()
                else:
                    search.try_streams((1 - _ALONE) * seconds, self._least)
        for side in self._shuffled(list(rates)):
            count = self._count("near", _NEAR * seconds * min(rates.values()), self._least, _MOST_REQUESTS)
            left = (self._given or _LONGEST_DEFAULT) - side.trace.spent
            with self._turn(side):
                self._searches[side].try_rate(rates[side], count, max(left, seconds))

    def _report(self, doing: str) -> None:
        self._progress(doing, min(1.0, max(side.trace.spent for side in self.sides) / self._budget))

    def _knows_enough(self, before: list[float]) -> bool:
        if not (alive := self._alive()):
            return True
        if self._done == 1 and not self._given:  # slow requests get the time that an interval needs
            first = max(side.trace.spent for side in alive)
            self._budget = min(max(_BUDGET, _STRETCHED_ROUNDS * first), _LONGEST_DEFAULT)
        if (
            max(2 * side.trace.spent - before[side.index] for side in alive) > self._budget
            or self._done >= 10 * _ROUNDS
        ):
            return True
        uncertainty = self._effort.uncertainty or _UNCERTAINTY
        return all(self._searches[side].is_settled(self._done, uncertainty) for side in alive)
