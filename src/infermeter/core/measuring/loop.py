"""The one measuring loop. It takes N sides; measuring one thing is the case of one side.

A round gives each side a fresh process. Within it, each cycle gives each side one block, in random
order, while the others are paused. After a round the loop asks whether it knows enough.
"""

from __future__ import annotations

import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from infermeter.core.analysis.pairing import ENERGY_LOOKS, needs_more_servers, pair_up
from infermeter.core.measuring.cycles import Cycles, way_of_turns
from infermeter.core.measuring.energy import energy_counters, energy_pass
from infermeter.core.measuring.pausing import PauseCheck
from infermeter.core.measuring.schedule import Costs, Schedule, make_schedule
from infermeter.core.measuring.side import Side
from infermeter.core.measuring.stopping import Stopping
from infermeter.core.measuring.workers import Failure, Workers
from infermeter.core.spec.case import Case
from infermeter.core.spec.gates import gates_stalls, threshold_of
from infermeter.core.spec.record import Error, Method
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.spec.trace import Outcome
from infermeter.core.stats.sequential import FIRST_LOOK, gate_state
from infermeter.devices.cpu import host
from infermeter.errors import UsageError

#: Told what is going on, and the share of the time budget that is spent. Never called during a block.
Progress = Callable[[str, float], None]

# What CUDA says to a second process, on a GPU that is in exclusive mode.
_EXCLUSIVE = re.compile(r"busy or unavailable|DEVICE_UNAVAILABLE|DevicesUnavailable")
_NOTICEABLE_PAUSE = 0.1
# Under a gate on the mean or a tail, each process makes this many calls if they are short, so that stalls show.
_CALLS_FOR_STALLS, _SECONDS_FOR_STALLS = 128, 0.25
# New fork servers are worth their imports only where an interval this narrow is in reach, and is needed.
_NEAR = 0.05


class _Crowded(Exception):
    """The sides may not run together. The arguments, if any, are the side that failed and its error."""


class Loop:
    def __init__(
        self,
        cases: Sequence[Case],
        workers: Workers,
        effort: SamplingSettings,
        rules: Rules,
        alpha: float,
        progress: Progress = lambda doing, share: None,
    ) -> None:
        self.sides = [Side(index, case, workers, effort, rules, len(cases) > 1) for index, case in enumerate(cases)]
        self._workers, self._effort, self._rules, self._progress = workers, effort, rules, progress
        self._alpha = alpha
        self._order = random.Random(cases[0].seed or 0)
        self._cycles = Cycles(cases[0].seed or 0, self._order, self._turn)
        self._must_alternate = effort.alternate and len(cases) > 1 and workers.isolated
        #: Sides that failed after a pause. While one of them goes on working without, no side is paused.
        self._suspects: dict[Side, Error] = {}
        self._pause_checks = {side: PauseCheck(side.warmup) for side in self.sides}
        self._has_alternated = False
        self._has_restarted = False
        self._schedule: Schedule | None = None
        self._stopping: Stopping | None = None
        self._started = self._done = 0
        self._rotates_servers = self.sides[0].pace.rotates_servers
        self._next_renewal = 1 if effort.iterations else FIRST_LOOK
        self._slowest = self._timing_seconds = self._busy_seconds = 0.0

    def run(self) -> Outcome:
        try:
            while not self.take_round():
                pass
            return self.end()
        finally:
            self.close()

    def end(self) -> Outcome:
        """After the last round."""
        if not self._workers.isolated:
            self._finish(self._alive())
        for side in (side for side in self._suspects if not side.trace.error):
            side.trace.findings["pause_sensitive"] = (
                f"It failed after it had been paused ({self._suspects[side].message}), and worked without pauses. "
                "Give --alternate to start that way."
            )
        if self._effort.energy:
            self._measure_energy()
        return self.outcome()

    def outcome(self) -> Outcome:
        method: Method = "alternating" if self._has_alternated else "interleaved"
        # Live sides run in the controller, whose time is left out already.
        ours = sum(side.cpu for side in self.sides) if self._workers.isolated else 0.0
        others = max(0.0, self._busy_seconds - ours)
        return Outcome(
            [side.trace for side in self.sides],
            method if self._workers.isolated else "in-process",
            self._stopping.alpha if self._stopping else self._alpha,
            others / self._timing_seconds if self._timing_seconds > 0.2 else 0.0,
            len(host.usable_cpus()),
            self._schedule.round_seconds if self._schedule else 0.0,
        )

    def _alive(self) -> list[Side]:
        return [side for side in self.sides if not side.trace.error]

    def _sampled(self) -> list[Side]:
        """The baseline, and the candidates that are not decided yet."""
        alive = self._alive()
        return [*alive[:1], *(side for side in alive[1:] if side.trace.alpha is None)]

    @property
    def _alternating(self) -> bool:
        return self._must_alternate or any(not side.trace.error for side in self._suspects)

    def _shuffled(self, sides: list[Side]) -> list[Side]:
        return self._order.sample(sides, len(sides))

    def close(self) -> None:
        for side in self.sides:
            side.close()

    def take_round(self) -> bool:
        """Whether it was the last."""
        before = [side.trace.spent for side in self.sides]
        number, self._started = self._started, self._started + 1
        order, alternating = self._shuffled(self._sampled()), self._alternating
        if not order:
            return True
        try:
            for together in [[side] for side in order] if alternating else [order]:
                if alternating:
                    self._workers.keep([together[0].case])
                self._round(number, together)
        except _Crowded as crowded:
            self.close()
            self._separate(number, *crowded.args)
            return False
        self._done += 1
        self._has_alternated |= alternating and self._alternating and len(self._alive()) > 1
        return self._knows_enough(before)

    def _separate(self, number: int, side: Side | None = None, error: Error | None = None) -> None:
        if side and error and error.kind != "out_of_memory" and not _EXCLUSIVE.search(error.message):
            self._suspects[side] = error
            return
        self._must_alternate = True
        if side:  # if it cannot run alone either, the others need not take turns
            self._workers.keep([side.case])
            with self._turn(side):
                side.open(number)
                side.close()
            self._must_alternate = not side.trace.error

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
        began, busy = self._workers.clock(), self._workers.busy()
        self._sample(sides)
        self._busy_seconds += self._workers.busy() - busy
        self._timing_seconds += self._workers.clock() - began
        if self._workers.isolated:
            self._finish(sides)

    def _sample(self, sides: list[Side]) -> None:
        schedule = self._schedule or self._plan(sides)
        self._cycles.take(sides, schedule, self._done, self._slowest)

    def _plan(self, sides: list[Side]) -> Schedule:
        # Where the sides alternate, `sides` holds only one of them, and the schedule must suit the others too.
        self._slowest = max(side.cost for side in self._sampled())
        costs = Costs(
            self._slowest,
            max(side.overhead for side in sides),
            max(side.warmup.stall_span for side in sides),
            gates_stalls(self._rules) * min(_CALLS_FOR_STALLS * max(side.call for side in sides), _SECONDS_FOR_STALLS),
            bool(way_of_turns(sides)),
        )
        pace = max((side.pace for side in sides), key=lambda each: each.wave or 0)
        self._schedule = make_schedule(self._effort, costs, len(sides) > 1, self._workers.isolated, pace)
        # Fewer rounds give an interval too wide to trip any gate. After a restart they would replace a usable one.
        needs_interval = len(self._alive()) > 1 and (self._rules.has_gate or self._has_restarted)
        least_rounds = FIRST_LOOK if needs_interval else 1
        self._stopping = Stopping(self._schedule, self._effort, self._rules, self._alpha, least_rounds)
        return self._schedule

    def _finish(self, sides: list[Side]) -> None:
        for side in sides:
            if side.worker:
                ours = {each.worker.pid for each in sides if each.worker and each.device_uuid == side.device_uuid}
                more = sum(each.case.instances or 1 for each in sides if each.case.device != "cuda") - len(sides)
                with self._turn(side):
                    side.finish(len(ours) + max(0, more) + (self._workers.idle_on_gpus() if side.device_uuid else 0))

    @contextmanager
    def _turn(self, side: Side) -> Iterator[None]:
        """Let one side run. If it fails, the others go on."""
        is_shared = len(self._alive()) > 1 and not self._alternating and self._workers.isolated
        try:
            if side.worker and len(self.sides) > 1:
                side.worker.resume()
                if side.paused_at is not None:
                    side.longest_pause = max(side.longest_pause, side.now() - side.paused_at)
            yield
            if message := side.trace.findings.pop("shared_build", None):  # its times would not be the revision's
                raise Failure(Error("unsupported", message, "check"))
            if side.worker and is_shared:
                side.worker.pause()  # an idle thread pool would spin on the other side's time
                side.paused_at = side.now()
        except Failure as failure:
            error = failure.error
            after_pause = side.worker and side.longest_pause >= _NOTICEABLE_PAUSE
            side.close()
            is_crowded = error.kind == "out_of_memory" or _EXCLUSIVE.search(error.message)
            if is_shared and (is_crowded or (after_pause and error.kind in ("exception", "crash"))):
                raise _Crowded(side, error) from None
            side.trace.error = error
        except UsageError as error:  # it showed only once the model was built
            side.close()
            side.trace.error = Error("unsupported", str(error), "load")

    def _report(self, doing: str) -> None:
        schedule, spent = self._schedule, max(side.trace.spent for side in self.sides)
        share = 0.0 if not schedule else self._done / schedule.rounds if schedule.samples else spent / schedule.budget
        self._progress(doing, min(1.0, share))

    def _knows_enough(self, before: list[float]) -> bool:
        sampled, stopping = self._sampled(), self._stopping
        if not sampled or not stopping:
            return True
        spent = max(side.trace.spent for side in sampled)
        last = stopping.is_last(self._done, spent, max(2 * side.trace.spent - before[side.index] for side in sampled))
        if len(self._alive()) == 1:
            return last or stopping.is_precise(sampled[0].trace, self._done)
        if self._pauses_mislead(sampled, last):
            return False
        baseline, *candidates = (side.trace for side in sampled)
        if last and stopping.extend_for_regression(baseline, candidates, self._done):
            last = False
        stopping.look(baseline, candidates, self._done, last)
        if last or len(self._sampled()) == 1:
            return True
        if self._rotates_servers:
            self._workers.renew_servers([side.case for side in self._sampled()])
        elif self._done >= self._next_renewal:
            self._renew_servers()
        return False

    def _pauses_mislead(self, sides: list[Side], is_last: bool) -> bool:
        """If they do, sampling begins again without them."""
        if self._alternating or not self._workers.isolated:
            return False
        for side in sides:
            if message := self._pause_checks[side].after_round(side.trace.blocks, side.was_paused, is_last):
                side.trace.findings["pause_sensitive"], self._must_alternate = message, True
        if self._must_alternate:
            for side in self.sides:
                side.set_aside()
            self._schedule, self._done = None, 0
            self._has_restarted = True
        return self._must_alternate

    def _renew_servers(self) -> None:
        """Each takes an import, so the pairs of servers grow more slowly than the rounds."""
        assert self._schedule
        baseline, *others = self._sampled()
        self._next_renewal = self._done + max(1, self._done // 5 + (self._schedule.rounds > 16))
        for side in (side for side in others if needs_more_servers(baseline.trace, side.trace)):
            pair = pair_up(baseline.trace, side.trace, self._alpha).get("latency")
            if pair and self._schedule.samples:
                is_worth_it = abs(math.log(pair.ratio.value)) < _NEAR
            else:
                is_worth_it = bool(pair and pair.ratio.half_width * (self._done / self._schedule.rounds) ** 0.5 < _NEAR)
            if is_worth_it:
                self._workers.renew_servers([baseline.case, *(each.case for each in others)])
                return

    def _measure_energy(self) -> None:
        counters = {side.index: energy_counters(side.trace) for side in self._alive()}
        self._must_alternate = True
        for passes in range(1, ENERGY_LOOKS[-1] + 1):
            for side in self._shuffled([side for side in self._alive() if counters[side.index]]):
                self._report("energy")
                with self._turn(side):
                    side.open(self._started + passes - 1)
                    energy_pass(side, counters[side.index])
                    side.close()
            if passes in ENERGY_LOOKS and not self._energy_gate_is_open():
                return

    def _energy_gate_is_open(self) -> bool:
        threshold, alive = threshold_of("energy", self._rules), self._alive()
        if threshold is None or not self._stopping:
            return False
        alphas = ((side, side.trace.alpha or self._stopping.alpha) for side in alive[1:])
        pairs = (pair_up(alive[0].trace, side.trace, alpha, self._rules).get("energy") for side, alpha in alphas)
        return any(pair and gate_state(pair.ratio, threshold) == "undecided" for pair in pairs)
