"""The one measuring loop. It takes N sides; measuring one thing is the case of one side.

A round gives each side a fresh process. Within it, each cycle gives each side one block, in random
order, while the others are paused. After a round the loop asks whether it knows enough.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from infermeter.analysis.metrics import latency_estimate
from infermeter.analysis.pairing import is_decided, pair_up
from infermeter.analysis.series import judged, series_of
from infermeter.engine.measuring.energy import PASSES, energy_counters, energy_pass
from infermeter.engine.measuring.schedule import Schedule, make_schedule
from infermeter.engine.measuring.side import Side
from infermeter.engine.measuring.workers import Failure, Workers
from infermeter.errors import UsageError
from infermeter.meters import host
from infermeter.spec.case import Case
from infermeter.spec.effort import DEFAULT_UNCERTAINTY, Effort, Rules
from infermeter.spec.record import Error, Method
from infermeter.spec.trace import Outcome
from infermeter.stats.sequential import FIRST_LOOK, Looks

#: Told what is going on, and the share of the time budget that is spent. Never called during a block.
Progress = Callable[[str, float], None]


class _Crowded(Exception):
    """The sides may not fit in memory together. The argument, if any, is a side that ran out."""


class Loop:
    def __init__(
        self,
        cases: Sequence[Case],
        workers: Workers,
        effort: Effort,
        rules: Rules,
        alpha: float,
        progress: Progress = lambda doing, share: None,
    ) -> None:
        self.sides = [Side(index, case, workers, effort, len(cases) > 1) for index, case in enumerate(cases)]
        self._workers, self._effort, self._rules, self._progress = workers, effort, rules, progress
        self._alpha = self._spent_alpha = alpha
        self._order = random.Random(cases[0].seed or 0)
        self._alternating = effort.alternate and len(cases) > 1 and workers.isolated
        self._has_alternated = False
        self._schedule: Schedule | None = None
        self._started = self._done = 0
        self._unused_inputs: list[int] = []
        self._timing_seconds = self._busy_seconds = 0.0

    def run(self) -> Outcome:
        try:
            while self._alive() and not self._take_round():
                pass
            if not self._workers.isolated:
                self._finish(self._alive())
            if self._effort.energy:
                self._measure_energy()
        finally:
            self._close()
        method: Method = "alternating" if self._has_alternated else "interleaved"
        # Live sides run in the controller, whose time is left out already.
        ours = sum(side.cpu for side in self.sides) if self._workers.isolated else 0.0
        others = max(0.0, self._busy_seconds - ours)
        return Outcome(
            [side.trace for side in self.sides],
            method if self._workers.isolated else "in-process",
            self._spent_alpha,
            others / self._timing_seconds if self._timing_seconds > 0.2 else 0.0,
            len(host.usable_cpus()),
        )

    def _alive(self) -> list[Side]:
        return [side for side in self.sides if not side.trace.error]

    def _shuffled(self, sides: list[Side]) -> list[Side]:
        return self._order.sample(sides, len(sides))

    def _close(self) -> None:
        for side in self.sides:
            side.close()

    def _take_round(self) -> bool:
        """Whether it was the last."""
        before = [side.trace.spent for side in self.sides]
        number, self._started = self._started, self._started + 1
        order = self._shuffled(self._alive())
        try:
            for together in [[side] for side in order] if self._alternating else [order]:
                if self._alternating:
                    self._workers.keep([together[0].case])
                self._round(number, together)
        except _Crowded as crowded:
            self._close()
            self._alternating = True
            for side in crowded.args:  # if it cannot run alone either, the others need not take turns
                self._workers.keep([side.case])
                with self._turn(side):
                    side.open(number)
                    side.close()
                self._alternating = not side.trace.error
            return False
        self._done += 1
        if self._alternating and len(self._alive()) > 1:
            self._has_alternated = True
        return self._knows_enough(before)

    def _round(self, number: int, sides: list[Side]) -> None:
        for side in sides:
            if not side.worker:
                others = [each.size for each in sides if each.worker]
                if others and not self._workers.fits(side.size or max(others)):
                    raise _Crowded
                self._report("loading" if not self._done else "sampling")
            with self._turn(side):
                side.open(number)
        sides = [side for side in sides if side.worker]
        if not sides:
            return
        self._report("sampling")
        self._cycles(sides)
        if self._workers.isolated:
            self._finish(sides)

    def _cycles(self, sides: list[Side]) -> None:
        if not self._schedule:
            call, overhead = max(side.cost for side in sides), max(side.overhead for side in sides)
            self._slowest = call
            pace = max((side.pace for side in sides), key=lambda each: each.wave or 0)
            self._schedule = make_schedule(self._effort, call, overhead, len(sides) > 1, self._workers.isolated, pace)
        schedule = self._schedule
        began, busy = self._workers.clock(), self._workers.busy()
        last = sides[-1] if sides[1:] else None
        for cycle in range(schedule.cycles):
            samples = schedule.samples_in(self._done, cycle)
            inputs = self._next_inputs(sides, samples or int((schedule.seconds or 0) / self._slowest))
            for side in self._shuffled([side for side in sides if side.worker]):
                with self._turn(side):
                    side.sample(cycle, samples, schedule.seconds, last, inputs)
                last = last and side
        self._busy_seconds += self._workers.busy() - busy
        self._timing_seconds += self._workers.clock() - began

    def _next_inputs(self, sides: list[Side], count: int) -> list[int] | None:
        """The same for each side. All are gone through, in a random order, before any comes again."""
        if not (length := min(side.inputs for side in sides)):
            return None
        while len(self._unused_inputs) < max(1, count):
            self._unused_inputs += self._order.sample(range(length), length)
        inputs, self._unused_inputs = self._unused_inputs[: max(1, count)], self._unused_inputs[max(1, count) :]
        return inputs

    def _finish(self, sides: list[Side]) -> None:
        for side in sides:
            if side.worker:
                ours = {each.worker.pid for each in sides if each.worker and each.device_uuid == side.device_uuid}
                with self._turn(side):
                    side.finish(len(ours) + (self._workers.idle_on_gpus() if side.device_uuid else 0))

    @contextmanager
    def _turn(self, side: Side) -> Iterator[None]:
        """Let one side run. If it fails, the others go on."""
        try:
            if side.worker and len(self.sides) > 1:
                side.worker.resume()
            yield
            if side.worker and len(self.sides) > 1:
                side.worker.pause()  # an idle thread pool would spin on the other side's time
        except Failure as failure:
            side.close()
            shared = len(self._alive()) > 1 and not self._alternating
            if failure.error.kind == "out_of_memory" and shared and self._workers.isolated:
                raise _Crowded(side) from None
            side.trace.error = failure.error
        except UsageError as error:  # it showed only once the model was built
            side.close()
            side.trace.error = Error("unsupported", str(error), "load")

    def _report(self, doing: str) -> None:
        schedule, spent = self._schedule, max(side.trace.spent for side in self.sides)
        share = 0.0 if not schedule else self._done / schedule.rounds if schedule.samples else spent / schedule.budget
        self._progress(doing, min(1.0, share))

    def _knows_enough(self, before: list[float]) -> bool:
        alive, schedule, effort = self._alive(), self._schedule, self._effort
        if not alive or not schedule:
            return True
        # Would another round like the last one overrun the budget?
        last = any(2 * side.trace.spent - before[side.index] > schedule.budget for side in alive)
        if schedule.samples:
            return self._done >= schedule.rounds or (last and effort.time is not None)
        if len(alive) == 1:
            if last or self._done < FIRST_LOOK:
                return last
            series = series_of(alive[0].trace.blocks)
            estimates = (latency_estimate(series[name], self._rules.confidence) for name in judged(series))
            return all(each.half_width <= (effort.uncertainty or DEFAULT_UNCERTAINTY) for each in estimates)
        alpha = Looks.plan(self._alpha, schedule.rounds).spend(self._done, last)
        if alpha is None:
            return False
        self._spent_alpha = alpha
        pairs = (pair for side in alive[1:] for pair in pair_up(alive[0].trace, side.trace, alpha).values())
        return last or all(is_decided(pair.ratio, self._rules, effort.uncertainty) for pair in pairs)

    def _measure_energy(self) -> None:
        counters = {side.index: energy_counters(side.trace) for side in self._alive()}
        self._alternating = True
        for number in range(self._started, self._started + PASSES):
            for side in self._shuffled([side for side in self._alive() if counters[side.index]]):
                self._report("energy")
                with self._turn(side):
                    side.open(number)
                    energy_pass(side, counters[side.index])
                    side.close()
