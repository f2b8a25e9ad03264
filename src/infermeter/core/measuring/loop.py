"""The one measuring loop. It takes N sides; measuring one thing is the case of one side.

A round gives each side a fresh process. Within it, each cycle gives each side one block, in random
order, while the others are paused. After a round the loop asks whether it knows enough.
"""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from infermeter.core.analysis.pairing import ENERGY_LOOKS
from infermeter.core.exchange.protocol import OUT_OF_MEMORY
from infermeter.core.measuring.cycles import Cycles, turn_taking_mode
from infermeter.core.measuring.energy import energy_counters, energy_pass, is_energy_gate_undecided
from infermeter.core.measuring.pausing import PauseCheck
from infermeter.core.measuring.renewal import is_renewal_worthwhile, next_renewal_round
from infermeter.core.measuring.schedule import Costs, Schedule, make_schedule
from infermeter.core.measuring.side import Side
from infermeter.core.measuring.stopping import StoppingRule
from infermeter.core.measuring.workers import Failure, Workers
from infermeter.core.spec.case import Case
from infermeter.core.spec.gates import gates_stalls
from infermeter.core.spec.messages import Check
from infermeter.core.spec.record import Error, Method
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.spec.trace import Outcome
from infermeter.core.stats.sequential import FIRST_LOOK
from infermeter.devices.cpu import host
from infermeter.errors import UsageError

#: Is given what is going on, and the share of the time budget that is spent. It is never called during a block.
Progress = Callable[[str, float], None]

#: What a second process is told on a GPU that is taken: by CUDA in exclusive mode, by vLLM and by SGLang.
_GPU_IS_TAKEN = re.compile(
    r"busy or unavailable|DEVICE_UNAVAILABLE|DevicesUnavailable"
    r"|less than desired GPU memory utilization|No available memory for the cache blocks|available KV cache memory"
    r"|mem[-_]fraction[-_]static|memory capacity is unbalanced"
)
#: A side that fails after a pause this long may have failed because of it.
_NOTICEABLE_PAUSE_SECONDS = 0.1
#: Under a gate on the mean or a tail, each process makes this many calls if they are short, so that stalls show.
_CALLS_FOR_STALLS = 128
_MAX_SECONDS_FOR_STALLS = 0.25
#: Less timing than this says nothing about how busy the machine was.
_MIN_SECONDS_FOR_LOAD = 0.2


class _CannotRunTogether(Exception):
    """The sides' workers cannot, or perhaps should not, be alive at once. It names the side that failed, if one did."""

    def __init__(self, side: Side | None = None, error: Error | None = None) -> None:
        super().__init__()
        self.side = side
        self.error = error


class Loop:
    """Measures the sides of one group, round by round, until every verdict is known or the time is spent.

    The first case is the baseline. `alpha` is the chance with which each verdict may be wrong.
    """

    def __init__(
        self,
        cases: Sequence[Case],
        workers: Workers,
        sampling_settings: SamplingSettings,
        rules: Rules,
        alpha: float,
        progress: Progress = lambda activity, share: None,
    ) -> None:
        is_compared = len(cases) > 1
        self.sides = [
            Side(index, case, workers, sampling_settings, rules, is_compared) for index, case in enumerate(cases)
        ]
        self._workers = workers
        self._sampling_settings = sampling_settings
        self._rules = rules
        self._alpha = alpha
        self._progress = progress
        seed = cases[0].seed or 0
        self._order_random = random.Random(seed)
        self._cycles = Cycles(seed, self._order_random, self._turn)
        #: Whether only one side's worker may be alive at a time, so that none is ever paused.
        self._must_alternate = sampling_settings.alternate and is_compared and workers.isolated
        #: Sides that failed after a pause. While one of them goes on working without, no side is paused.
        self._failed_after_pause: dict[Side, Error] = {}
        self._pause_checks = {side: PauseCheck(side.warmup) for side in self.sides}
        self._has_alternated = False
        self._has_restarted = False
        #: Both are made once the first workers have shown what a call costs.
        self._schedule: Schedule | None = None
        self._stopping: StoppingRule | None = None
        #: How many rounds have begun, and how many count.
        self._started = 0
        self._done = 0
        self._renews_servers_each_round = self.sides[0].sampling_defaults.rotates_servers
        self._next_renewal_round = 1 if sampling_settings.iterations else FIRST_LOOK
        self._slowest_sample_seconds = 0.0
        #: The seconds spent in cycles, and the CPU seconds that anyone but the controller used meanwhile.
        self._timing_seconds = 0.0
        self._busy_seconds = 0.0

    def run(self) -> Outcome:
        """Take rounds until enough is known, end all workers, and return the sides' traces."""
        try:
            while not self.take_round():
                pass
            return self.end()
        finally:
            self.close()

    def take_round(self) -> bool:
        """Take one round with each side that still needs sampling, and return whether it was the last."""
        spent_before = [side.trace.spent for side in self.sides]
        round = self._started
        self._started += 1
        order = self._shuffled(self._sides_to_sample())
        if not order:
            return True
        was_alternating = self._is_alternating
        try:
            if was_alternating:
                for side in order:
                    self._workers.keep([side.case])
                    self._measure_together(round, [side])
            else:
                self._measure_together(round, order)
        except _CannotRunTogether as conflict:
            self.close()
            self._switch_to_alternating(round, conflict.side, conflict.error)
            return False
        self._done += 1
        if was_alternating and self._is_alternating and len(self._alive()) > 1:
            self._has_alternated = True
        return self._knows_enough(spent_before)

    def end(self) -> Outcome:
        """Do what follows the last round, such as the energy pass, and return the sides' traces."""
        if not self._workers.isolated:
            self._finish(self._alive())
        for side, error in self._failed_after_pause.items():
            if not side.trace.error:
                side.trace.findings["pause_sensitive"] = (
                    f"It failed after it had been paused ({error.message}), and worked without pauses. "
                    "Give --alternate to start that way."
                )
        if self._sampling_settings.energy:
            self._measure_energy()
        return self.outcome()

    def outcome(self) -> Outcome:
        """Return the sides' traces so far, with how they were taken."""
        method: Method = "alternating" if self._has_alternated else "interleaved"
        return Outcome(
            [side.trace for side in self.sides],
            method if self._workers.isolated else "in-process",
            self._stopping.alpha if self._stopping else self._alpha,
            self._cores_used_by_others(),
            len(host.usable_cpus()),
            self._schedule.round_seconds if self._schedule else 0.0,
        )

    def close(self) -> None:
        """End every worker that is still alive."""
        for side in self.sides:
            side.close()

    def _cores_used_by_others(self) -> float:
        """Return how many cores other programs kept busy during the timing, on average."""
        if self._timing_seconds <= _MIN_SECONDS_FOR_LOAD:
            return 0.0
        # Live sides run in the controller, whose time is left out already.
        worker_seconds = sum(side.timed_cpu_seconds for side in self.sides) if self._workers.isolated else 0.0
        return max(0.0, self._busy_seconds - worker_seconds) / self._timing_seconds

    def _alive(self) -> list[Side]:
        """Return the sides that are to be timed, and have not failed."""
        return [side for side in self.sides if side.trace.is_timed and not side.trace.error]

    def _sides_to_sample(self) -> list[Side]:
        """Return the baseline, and the candidates that are not decided yet. Failed sides are left out."""
        alive = self._alive()
        return alive[:1] + [side for side in alive[1:] if side.trace.alpha is None]

    @property
    def _is_alternating(self) -> bool:
        """Whether the sides now run one after the other, each alone, in place of being paused in turn."""
        return self._must_alternate or any(not side.trace.error for side in self._failed_after_pause)

    def _shuffled(self, sides: list[Side]) -> list[Side]:
        """Return the sides in a new random order."""
        return self._order_random.sample(sides, len(sides))

    def _switch_to_alternating(self, round: int, failed_side: Side | None, error: Error | None) -> None:
        """Let the sides run one at a time from now on, as they had no room together or one failed after a pause."""
        if failed_side and error and not _is_lack_of_room(error):
            self._failed_after_pause[failed_side] = error
            return
        self._must_alternate = True
        if failed_side:  # if it cannot run alone either, the others need not take turns
            self._workers.keep([failed_side.case])
            with self._turn(failed_side):
                failed_side.open(round)
                failed_side.close()
            self._must_alternate = not failed_side.trace.error

    def _measure_together(self, round: int, sides: list[Side]) -> None:
        """Give each of these sides a warm worker, take their timed blocks, and end the workers."""
        self._open_workers(round, sides)
        sides = [side for side in sides if side.worker]
        if not sides:
            return
        self._report("sampling")
        began = self._workers.clock()
        busy_before = self._workers.busy()
        self._sample(sides)
        self._busy_seconds += self._workers.busy() - busy_before
        self._timing_seconds += self._workers.clock() - began
        if self._workers.isolated:
            self._finish(sides)

    def _open_workers(self, round: int, sides: list[Side]) -> None:
        """Give each side a warm worker. Raise `_CannotRunTogether` if the next one would not fit in memory."""
        for side in sides:
            if not side.worker:
                open_sizes = [other.peak_bytes for other in sides if other.worker]
                if open_sizes and not self._workers.fits(side.peak_bytes or max(open_sizes)):
                    raise _CannotRunTogether
                self._report("sampling" if self._done else "loading")
            with self._turn(side):
                side.open(round)

    def _sample(self, sides: list[Side]) -> None:
        """Take one round's timed blocks on sides whose workers are warm."""
        schedule = self._schedule or self._plan_sampling(sides)
        self._cycles.take_round(sides, schedule, self._done, self._slowest_sample_seconds)

    def _plan_sampling(self, sides: list[Side]) -> Schedule:
        """Fix the schedule and the stopping rule from what these sides' first workers showed. Return the schedule."""
        # Where the sides alternate, `sides` holds only one of them, and the schedule must suit the others too.
        self._slowest_sample_seconds = max(side.sample_seconds for side in self._sides_to_sample())
        gate_span = 0.0
        if gates_stalls(self._rules):
            gate_span = min(_CALLS_FOR_STALLS * max(side.call for side in sides), _MAX_SECONDS_FOR_STALLS)
        costs = Costs(
            sample_seconds=self._slowest_sample_seconds,
            startup_seconds=max(side.overhead for side in sides),
            stall_span=max(side.warmup.stall_span for side in sides),
            gate_span=gate_span,
            takes_turns=bool(turn_taking_mode(sides)),
        )
        sampling_defaults = max((side.sampling_defaults for side in sides), key=lambda defaults: defaults.wave or 0)
        self._schedule = make_schedule(
            self._sampling_settings, costs, len(sides) > 1, self._workers.isolated, sampling_defaults
        )
        # Fewer rounds give an interval too wide to trip any gate. After a restart they would replace a usable one.
        needs_interval = len(self._alive()) > 1 and (self._rules.has_gate or self._has_restarted)
        min_rounds = FIRST_LOOK if needs_interval else 1
        self._stopping = StoppingRule(self._schedule, self._sampling_settings, self._rules, self._alpha, min_rounds)
        return self._schedule

    def _finish(self, sides: list[Side]) -> None:
        """Read the meters of each side's worker, and end it."""
        for side in sides:
            if side.worker:
                with self._turn(side):
                    side.finish(self._our_processes_on_gpu_of(side, sides))

    def _our_processes_on_gpu_of(self, side: Side, sides: list[Side]) -> int:
        """Return how many processes of ours may be on a side's GPU. Any further ones are somebody else's."""
        workers = {other.worker.pid for other in sides if other.worker and other.device_uuid == side.device_uuid}
        # With a bare `cuda`, each instance has a GPU of its own.
        instances = sum(other.case.instances or 1 for other in sides if other.case.device != "cuda")
        idle_workers = self._workers.idle_on_gpus() if side.device_uuid else 0
        return len(workers) + max(0, instances - len(sides)) + idle_workers

    @contextmanager
    def _turn(self, side: Side) -> Iterator[None]:
        """Resume a side's worker for the block, and pause it afterwards. A failure goes into its trace."""
        is_interleaved = len(self._alive()) > 1 and not self._is_alternating and self._workers.isolated
        try:
            if len(self.sides) > 1:
                side.resume()
            yield
            if message := side.trace.findings.pop("shared_build", None):  # its times would not be the revision's
                raise Failure(Error("unsupported", message, Check.phase))
            if is_interleaved:
                side.pause()  # an idle thread pool would spin on the other side's time
        except Failure as failure:
            error = failure.error
            was_paused_long = side.worker is not None and side.longest_pause >= _NOTICEABLE_PAUSE_SECONDS
            side.close()
            may_be_due_to_pause = was_paused_long and error.kind in ("exception", "crash")
            if is_interleaved and (_is_lack_of_room(error) or may_be_due_to_pause):
                raise _CannotRunTogether(side, error) from None
            side.trace.error = error
        except UsageError as error:  # it showed only once the model was built
            side.close()
            side.trace.error = Error("unsupported", str(error), "load")

    def _report(self, activity: str) -> None:
        """Report what is going on, and the share of the sampling that is done."""
        schedule = self._schedule
        if not schedule:
            share = 0.0
        elif schedule.samples:
            share = self._done / schedule.rounds
        else:
            share = max(side.trace.spent for side in self.sides) / schedule.budget
        self._progress(activity, min(1.0, share))

    def _knows_enough(self, spent_before: list[float]) -> bool:
        """Judge the round that just ended, and return whether sampling is over.

        `spent_before` holds the seconds of the budget that each side had used before that round.
        """
        sides = self._sides_to_sample()
        stopping = self._stopping
        if not sides or not stopping:
            return True
        spent = max(side.trace.spent for side in sides)
        projected = max(2 * side.trace.spent - spent_before[side.index] for side in sides)
        is_last = stopping.is_last_round(self._done, spent, projected)
        if len(self._alive()) == 1:
            return is_last or stopping.is_precise(sides[0].trace, self._done)
        if self._restart_if_pauses_mislead(sides, is_last):
            return False
        baseline, *candidates = (side.trace for side in sides)
        if is_last and stopping.extend_for_regression(baseline, candidates, self._done):
            is_last = False
        stopping.mark_decided(baseline, candidates, self._done, is_last)
        if is_last or len(self._sides_to_sample()) == 1:
            return True
        self._renew_servers_if_due()
        return False

    def _restart_if_pauses_mislead(self, sides: list[Side], is_last: bool) -> bool:
        """Return whether pausing changes a side's speed. If so, restart sampling without pauses."""
        if self._is_alternating or not self._workers.isolated:
            return False
        for side in sides:
            if message := self._pause_checks[side].after_round(side.trace.blocks, side.was_paused, is_last):
                side.trace.findings["pause_sensitive"] = message
                self._must_alternate = True
        if self._must_alternate:
            for side in self.sides:
                side.discard_timed_blocks()
            self._schedule = None
            self._done = 0
            self._has_restarted = True
        return self._must_alternate

    def _renew_servers_if_due(self) -> None:
        """Let the next workers come from new fork servers, if the workload wants that or a comparison is close."""
        sides = self._sides_to_sample()
        cases = [side.case for side in sides]
        if self._renews_servers_each_round:
            self._workers.renew_servers(cases)
        elif self._done >= self._next_renewal_round:
            schedule = self._schedule
            assert schedule
            self._next_renewal_round = next_renewal_round(self._done, schedule)
            baseline, *candidates = (side.trace for side in sides)
            if any(is_renewal_worthwhile(baseline, trace, self._alpha, self._done, schedule) for trace in candidates):
                self._workers.renew_servers(cases)

    def _measure_energy(self) -> None:
        """Take energy passes, each side alone in a fresh worker. More follow while a gate on energy is undecided."""
        counters = {side: energy_counters(side.trace) for side in self._alive()}
        self._must_alternate = True
        for passes in range(1, ENERGY_LOOKS[-1] + 1):
            for side in self._shuffled([side for side in self._alive() if counters[side]]):
                self._report("energy")
                with self._turn(side):
                    side.open(self._started + passes - 1)
                    energy_pass(side, counters[side])
                    side.close()
            if passes in ENERGY_LOOKS:
                traces = [side.trace for side in self._alive()]
                if not self._stopping or not is_energy_gate_undecided(traces, self._rules, self._stopping.alpha):
                    return


def _is_lack_of_room(error: Error) -> bool:
    """Return whether a side failed for lack of memory, or because its GPU is taken.

    A server that fails as it starts says why only in what it prints.
    """
    if error.kind == "out_of_memory":
        return True
    printed = "\n".join(error.stderr or ())
    return bool(_GPU_IS_TAKEN.search(f"{error.message}\n{printed}") or OUT_OF_MEMORY.search(printed))
