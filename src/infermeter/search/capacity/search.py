"""`--rate max` and `--concurrency max`: the measuring loop, with rounds that search for each side's capacity."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from infermeter.core.measuring.loop import Loop, Progress
from infermeter.core.measuring.side import Side
from infermeter.core.measuring.workers import Workers
from infermeter.core.spec.case import Case
from infermeter.core.spec.load import searched_load_option
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.spec.trace import Outcome
from infermeter.core.text.digits import count_of
from infermeter.errors import UsageError
from infermeter.report.progress import tell
from infermeter.search.capacity.side_search import MAX_REQUESTS_PER_WAVE, MIN_ROUNDS, SideSearch

#: Without `--time`, each side gets this budget. For slow requests it is stretched, up to the maximum, to hold this
#: many rounds.
_DEFAULT_BUDGET_SECONDS = 40.0
_MAX_DEFAULT_BUDGET_SECONDS = 600.0
_ROUNDS_IN_STRETCHED_BUDGET = 8
#: A search that has no figure by then goes on for up to this many times its budget.
_MAX_BUDGET_OVERRUN = 2.0
#: A search that will take longer than this says so as soon as it can tell.
_SECONDS_WORTH_ANNOUNCING = 90.0
#: The budget is divided into this many rounds.
_PLANNED_ROUNDS = 12
_MAX_ROUNDS = 120
_MIN_ROUNDS_FOR_A_FIGURE = 4
#: If a worker takes longer than this to get ready, the budget is divided into the fewest rounds.
_SLOW_WORKER_SECONDS = 5.0
_DEFAULT_UNCERTAINTY = 0.03

#: The shares of a round's time for its waves: one request at a time, fully busy, and near the capacity.
_SINGLE_STREAM_SHARE = 0.07
_SATURATED_SHARE = 0.13
_NEAR_CAPACITY_SHARE = 0.8
_MIN_SINGLE_STREAM_REQUESTS = 3
_MAX_SINGLE_STREAM_REQUESTS = 200
_MIN_NEAR_CAPACITY_REQUESTS = 32


def check_search(cases: Sequence[Case], sampling: SamplingSettings) -> None:
    """Refuse a search for capacity that not all sides share, or that comes with `--iterations` or `--energy`."""
    searched_options = {searched_load_option(case.given()) for case in cases}
    if len(searched_options) > 1:
        raise UsageError("A capacity is compared only with another. Give all sides the same --rate or --concurrency.")
    if searched_options != {None} and (sampling.iterations or sampling.energy):
        unwanted = "--iterations" if sampling.iterations else "--energy"
        option = searched_options.pop()
        raise UsageError(f"--{option} max tries many loads, so it takes no {unwanted}. Give a load, or --time.")


def _minutes(seconds: float) -> str:
    """Return a duration in whole minutes, rounded up."""
    return count_of(math.ceil(seconds / 60), "minute")


class CapacityLoop(Loop):
    """A measuring loop in which each round tries the loads that each side's search asks for."""

    def __init__(
        self,
        cases: Sequence[Case],
        workers: Workers,
        sampling: SamplingSettings,
        rules: Rules,
        alpha: float,
        progress: Progress,
    ) -> None:
        super().__init__(cases, workers, replace(sampling, time=None), rules, alpha, progress)
        self._searches = {side: SideSearch(side, 1 - rules.confidence) for side in self.sides}
        self._requested_seconds = sampling.time
        self._search_budget_seconds = sampling.time or _DEFAULT_BUDGET_SECONDS
        #: The seconds of a side's waves in one round. It is set in the first round.
        self._search_round_seconds = 0.0
        limits = [limit for search in self._searches.values() for limit in search.limits]
        #: A wave near the capacity has a quarter of the requests that its percentile needs, or more.
        self._min_requests = max(_MIN_NEAR_CAPACITY_REQUESTS, *(limit.requests_needed // 4 for limit in limits))
        self._has_announced = False
        #: The number of requests, by round and kind of wave.
        self._wave_sizes: dict[tuple[int, str], int] = {}

    def outcome(self) -> Outcome:
        """Return what was measured. The capacity has half of the error rate, and a single request's times the rest."""
        return replace(super().outcome(), alpha=self._alpha / 2)

    def _wave_size(self, kind: str, wanted: float, minimum: int, maximum: int) -> int:
        """Return the number of requests for this kind of wave in the current round.

        The first side to ask sets it, so that all sides get the same, also where they are not in memory together.
        """
        return self._wave_sizes.setdefault((self._started, kind), max(minimum, min(round(wanted), maximum)))

    def _sample(self, sides: list[Side]) -> None:
        """Run one round's waves on these sides: first each side's closed waves, then any open ones in random order."""
        if not self._search_round_seconds:
            has_slow_worker = max(side.overhead for side in sides) > _SLOW_WORKER_SECONDS
            rounds = MIN_ROUNDS if has_slow_worker else _PLANNED_ROUNDS
            self._search_round_seconds = self._search_budget_seconds / rounds
        next_rates = self._run_closed_waves(sides)
        if next_rates and not self._has_announced:
            self._announce_duration(next_rates)
        self._run_open_waves(next_rates)

    def _announce_duration(self, rates: dict[Side, float]) -> None:
        """Say how long a slow search for a rate will take, or needs, once the first closed waves have shown that."""
        self._has_announced = True
        limits = [limit for search in self._searches.values() for limit in search.limits]
        needed_rounds = max(_MIN_ROUNDS_FOR_A_FIGURE, *(limit.requests_needed / self._min_requests for limit in limits))
        round_seconds = max(
            self._min_requests / rate + self._searches[side].closed_seconds() for side, rate in rates.items()
        )
        needed_seconds = needed_rounds * round_seconds
        if self._requested_seconds:
            if needed_seconds > max(self._requested_seconds, _SECONDS_WORTH_ANNOUNCING):
                tell(f"This search needs about {_minutes(needed_seconds)} for each side, which is more than --time.")
            return
        planned_seconds = min(_ROUNDS_IN_STRETCHED_BUDGET * round_seconds, _MAX_DEFAULT_BUDGET_SECONDS)
        max_seconds = _MAX_BUDGET_OVERRUN * _MAX_DEFAULT_BUDGET_SECONDS
        if needed_seconds > max_seconds:
            tell(
                f"This search needs about {_minutes(needed_seconds)} for each side, and stops after "
                f"{_minutes(max_seconds)}. Give --time {math.ceil(needed_seconds / 60)}m, or shorter requests."
            )
        elif planned_seconds > _SECONDS_WORTH_ANNOUNCING:
            tell(f"This search will take about {_minutes(max(planned_seconds, needed_seconds))} for each side.")

    def _run_closed_waves(self, sides: list[Side]) -> dict[Side, float]:
        """Run this round's closed waves on each side, and return the rate to try for each that searches for a rate."""
        round_seconds = self._search_round_seconds
        slowest_call = max(self._searches[side].lone_request_seconds for side in sides)
        wanted = _SINGLE_STREAM_SHARE * round_seconds / slowest_call
        requests = self._wave_size("single stream", wanted, _MIN_SINGLE_STREAM_REQUESTS, _MAX_SINGLE_STREAM_REQUESTS)
        next_rates = {}
        for side in sides:
            search = self._searches[side]
            with self._turn(side):
                side.wave("timed", requests, concurrency=1)
                if search.is_hopeless:
                    continue
                if search.searches_rate:
                    search.saturate(_SATURATED_SHARE * round_seconds)
                    next_rates[side] = search.next_rate()
                else:
                    search.try_streams((1 - _SINGLE_STREAM_SHARE) * round_seconds, self._min_requests)
        return next_rates

    def _run_open_waves(self, rates: dict[Side, float]) -> None:
        """Run a wave of Poisson arrivals on each side at its own rate, with the same number of requests for all."""
        round_seconds = self._search_round_seconds
        for side in self._shuffled(list(rates)):
            wanted = _NEAR_CAPACITY_SHARE * round_seconds * min(rates.values())
            requests = self._wave_size("near capacity", wanted, self._min_requests, MAX_REQUESTS_PER_WAVE)
            max_seconds = self._requested_seconds or _MAX_BUDGET_OVERRUN * _MAX_DEFAULT_BUDGET_SECONDS
            seconds_left = max_seconds - side.trace.spent
            with self._turn(side):
                self._searches[side].try_rate(rates[side], requests, max(seconds_left, round_seconds))

    def _report(self, doing: str) -> None:
        """Report progress as the share of the search's budget that the slowest side has spent."""
        spent_seconds = max(side.trace.spent for side in self.sides)
        self._progress(doing, min(1.0, spent_seconds / self._search_budget_seconds))

    def _knows_enough(self, before: list[float]) -> bool:
        """Return whether to stop, because every search is settled or another round would exceed the budget.

        `before` has the seconds that each side had spent before the latest round.
        """
        alive = self._alive()
        if not alive:
            return True
        if self._done == 1 and not self._requested_seconds:  # slow requests get the time that an interval needs
            stretched = _ROUNDS_IN_STRETCHED_BUDGET * max(side.trace.spent for side in alive)
            self._search_budget_seconds = min(max(_DEFAULT_BUDGET_SECONDS, stretched), _MAX_DEFAULT_BUDGET_SECONDS)
        spent_after_next_round = max(2 * side.trace.spent - before[side.index] for side in alive)
        max_seconds = self._search_budget_seconds
        if not self._requested_seconds and any(self._searches[side].needs_more_rounds() for side in alive):
            max_seconds *= _MAX_BUDGET_OVERRUN
        if spent_after_next_round > max_seconds or self._done >= _MAX_ROUNDS:
            return True
        uncertainty = self._sampling_settings.uncertainty or _DEFAULT_UNCERTAINTY
        return all(self._searches[side].is_settled(self._done, uncertainty) for side in alive)
