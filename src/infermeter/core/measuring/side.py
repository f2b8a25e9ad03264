"""One side of a group. It takes worker after worker through their phases, and keeps what they report."""

from __future__ import annotations

import math
import random
from contextlib import nullcontext
from dataclasses import replace
from statistics import median
from typing import Any

from infermeter.core.measuring.metering import Metering, gpus_of
from infermeter.core.measuring.readings import add_memory_peaks, add_setup
from infermeter.core.measuring.schedule import is_short_call
from infermeter.core.measuring.turns import LONG_CALL_SECONDS, TURN_SECONDS, SlicedBlock, why_not_sliceable
from infermeter.core.measuring.warming import MAX_SAMPLES_PER_BLOCK, Warmup
from infermeter.core.measuring.workers import Failure, Opened, Sliceable, Worker, Workers
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.gates import gates_stalls
from infermeter.core.spec.load import SEARCH
from infermeter.core.spec.messages import (
    SLICES,
    TOKENS,
    Activity,
    Finish,
    FirstCall,
    Review,
    TakeBlock,
    Taken,
    TakeTurn,
    Wanted,
)
from infermeter.core.spec.record import Block, Error
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.spec.setup import Setup
from infermeter.core.spec.trace import Trace

#: A probe that costs more than this share of its call is no warm-up sample.
_MAX_PROBE_COST_SHARE = 0.03
#: Calls are dropped for this long before a block of a fixed size, which may be too short to get warm by itself.
_LEAD_IN_SECONDS = 0.006
_ENERGY_SAMPLE_SECONDS = 0.01
#: No call is quicker than this, whatever the clock says.
_MIN_CALL_SECONDS = 2e-8


class Side:
    """One case of a group, with its present worker and the trace of all its workers.

    `index` is 0 for the baseline. `compared` says whether the group has other sides.
    """

    def __init__(
        self,
        index: int,
        case: Case,
        workers: Workers,
        sampling_settings: SamplingSettings,
        rules: Rules,
        compared: bool,
    ) -> None:
        self.index = index
        self.case = case
        self.trace = Trace()
        self.worker: Worker | None = None
        self.sampling_defaults = registry.workload(case.workload).sampling_defaults(case, compared)
        self.warmup = Warmup(
            self.sampling_defaults, sampling_settings, self._take_warmup_block, index > 0 and gates_stalls(rules)
        )
        #: As last seen: the seconds of a call, the seconds to get a fresh worker ready, and a worker's peak memory.
        self.call = 0.0
        self.overhead = 0.0
        self.peak_bytes = 0
        #: How many real inputs its calls go through, or 0 if they always get the same.
        self.input_count = 0
        #: The CPU time that its workers used in timed blocks.
        self.timed_cpu_seconds = 0.0
        #: The core on which its last block ended.
        self.last_core: int | None = None
        self.device_uuid: str | None = None
        #: How it can take turns within a call, if it can: `SLICES` or `TOKENS`.
        self.turn_mode: str | None = None
        #: When its worker was last paused, and the seconds of that worker's longest pause.
        self.paused_at: float | None = None
        self.longest_pause = 0.0
        #: Whether a timed block of the latest worker came after a pause that was longer than a call.
        self.was_paused = False
        self._workers = workers
        self._settings = sampling_settings
        self._rules = rules
        self._is_compared = compared
        self._began = workers.clock()
        self._round = 0
        self._finished_workers = 0
        #: How many times as long as a call the shortest block takes.
        self._sample_to_call_ratio = 1.0
        self._worker_cpu_seconds = 0.0
        #: Whether a call has been watched, to see if it can be sliced.
        self._is_probed = False
        self._changes_inputs = False
        #: Whether the current worker cut its first call short.
        self._first_call_was_brief = False
        #: Whether the current worker also serves other cases.
        self._worker_is_shared = False
        self._blocks_before_worker = 0
        self._offset_random = random.Random(index)
        self._metering = Metering()

    @property
    def sample_seconds(self) -> float:
        """The seconds that the shortest block takes, with the untimed work around its call."""
        return self.call * self._sample_to_call_ratio

    def now(self) -> float:
        """Return the seconds since this side was created, by the workers' clock."""
        return round(self._workers.clock() - self._began, 6)

    def open(self, round: int) -> None:
        """Start a worker for this round, unless there is one, and take it through its first call and its warm-up."""
        self._round = round
        if self.worker:
            return
        began = self._workers.clock()
        opened = self._start_worker()
        opening_seconds = self._workers.clock() - began
        self._make_first_call()
        gpus = gpus_of(self.trace, self.device_uuid)
        if gpus != self._metering.gpus:
            self._metering = Metering(gpus)
        self.overhead = self._recurring_startup_seconds(opened, opening_seconds, self._workers.clock() - began)
        if self._settings.warmup:
            self._take_block("warmup", self._settings.warmup, calls_per_sample=1)
        elif self._settings.warmup is None:
            self._warm_up()
        if self._should_probe():
            self._take_block("probe", 1, probe=True)
        self.overhead += self.warmup.min_seconds(self.call)
        reply = opened.worker.ask(Review())
        self._worker_cpu_seconds = reply.cpu
        self._add_setup(reply.setup)

    def _start_worker(self) -> Opened:
        """Get a worker that is ready for its first call, and note what it reports."""
        is_first_compared = not self._finished_workers and self._is_compared
        self._blocks_before_worker = len(self.trace.blocks)
        opened = self._workers.open(self.case, fingerprint=is_first_compared)
        ready = opened.ready
        self.worker = opened.worker
        self._worker_is_shared = opened.is_shared
        self.trace.server = opened.server
        self.device_uuid = ready.device_uuid
        self.input_count = ready.inputs
        self.paused_at = None
        self.longest_pause = 0.0
        self.was_paused = False
        if is_first_compared and (ready.turns != SLICES or isinstance(self.worker, Sliceable)):
            self.turn_mode = ready.turns
        self._add_setup(Setup(findings=ready.setup.findings) if opened.is_shared else ready.setup)
        return opened

    def _recurring_startup_seconds(self, opened: Opened, opening_seconds: float, total_seconds: float) -> float:
        """Return the part of a worker's time up to its first call's end that each later worker will take too."""
        phases = opened.ready.setup.phases
        paid_once = 0.0
        if not self._finished_workers:
            if registry.source_of(self.case).shares_load and not self._rules.gates("load"):
                paid_once = max(sum(phases.values()), opened.converting, opening_seconds)
            else:
                building_seconds = sum(seconds for phase, seconds in phases.items() if phase not in ("import", "load"))
                paid_once = max(building_seconds, opened.converting)
        paid_by_each = phases.get("compile", 0.0) + phases.get("weight_transfer", 0.0)
        return max(total_seconds - paid_once, min(total_seconds, paid_by_each))

    def _make_first_call(self) -> None:
        """Have the new worker make its first call, and record it. The side's first worker also saves its output."""
        assert self.worker
        is_first_worker = not self._finished_workers
        start = self.now()
        request = FirstCall(
            inspect=is_first_worker,
            outputs=self._output_file("first") if is_first_worker else None,
            checks_inputs=is_first_worker or self._changes_inputs,
            may_be_brief=self._settings.warmup is None and not self._rules.gates("first_call"),
            round=self._round,
            sketch=self._output_file("sketch"),
        )
        reply = self.worker.ask(request)
        self._changes_inputs = reply.changed_inputs
        self._first_call_was_brief = bool(reply.whole)
        self.trace.blocks.append(self._new_block("first_call", [reply.seconds], start))
        # A runtime that compiles inside its first call reports that share as phases.
        call_seconds = max(reply.seconds - sum(reply.setup.phases.values()), 1e-9)
        if not self._worker_is_shared:
            self.trace.read("first_call", call_seconds)
        self.call = reply.whole or call_seconds
        self.peak_bytes = reply.peak
        self._add_setup(reply.setup)

    def _output_file(self, name: str) -> str | None:
        """Return the file for one of this side's outputs, and list it in the trace. A lone side saves none."""
        if not self._is_compared:
            return None
        return str(self.trace.outputs.setdefault(name, self._workers.scratch / f"output-{self.index}-{name}"))

    def _warm_up(self) -> None:
        """Warm the worker up for as long as its calls need, where the user gave no `--warmup`."""
        if self._first_call_was_brief:
            if not self._finished_workers:  # to estimate a whole call again, now that nothing is cold
                self._take_block("warmup", 1, brief=True)
                self.call = self.sample_seconds
                self._sample_to_call_ratio = 1.0
            return
        self.call = self.warmup.run(self.call) or self.call
        if self.warmup.unsettled_message:
            self.trace.findings["never_settled"] = self.warmup.unsettled_message
        if not self.warmup.stall_period:
            return
        # Stalls that come by count would otherwise fall on the same calls of every round.
        offset = self._offset_random.randrange(round(self.warmup.stall_period))
        if offset:
            steady_seconds = self.call
            self._take_block("warmup", offset, self.warmup.stall_span)
            self.call = steady_seconds

    def _take_warmup_block(self, max_samples: int, seconds: float | None) -> Block:
        """Take one block of the warm-up. A long call's probe serves as one, which saves a call."""
        if self.trace.blocks[-1].phase == "warmup" and self._should_probe():
            block = self._take_block("warmup", 1, probe=True)
            if block.phase == "warmup":
                return block
        return self._take_block("warmup", max_samples, seconds)

    def _should_probe(self) -> bool:
        """Return whether a call is long enough to slice, and has yet to be watched to see if it can be."""
        is_long = self.call >= TURN_SECONDS
        return self.turn_mode == SLICES and not self._is_probed and is_long and self._settings.warmup != 0

    @property
    def can_take_turns(self) -> bool:
        """Whether this side is known to be able to take turns with others within one call."""
        return self.turn_mode == TOKENS or (self.turn_mode == SLICES and self._is_probed)

    def check_slicing(self, activity: Activity, seconds: float) -> None:
        """Stop slicing this side's calls, unless its process computed throughout a block of this many seconds."""
        runtime = self.trace.used.get("runtime")
        is_compiled = bool(runtime) and not registry.runtime(str(runtime)).native
        if reason := why_not_sliceable(activity, seconds, is_compiled):
            self.stop_slicing(reason)

    def stop_slicing(self, reason: str) -> None:
        """Time whole calls from now on. If they are long enough for that to matter, a finding gives the reason."""
        self.turn_mode = None
        if self.call >= LONG_CALL_SECONDS:
            self.trace.findings["not_sliced"] = (
                f"Whole calls took turns, as this one cannot be cut into slices: {reason}. "
                "That cancels less noise, so give a longer --time if the verdict is undecided."
            )

    def pause(self) -> None:
        """Stop the worker, if there is one, while another side runs."""
        if self.worker:
            self.worker.pause()
            self.paused_at = self.now()

    def resume(self) -> None:
        """Let the worker go on, if there is one, and note how long it was paused."""
        if self.worker:
            self.worker.resume()
            if self.paused_at is not None:
                self.longest_pause = max(self.longest_pause, self.now() - self.paused_at)

    def sample(
        self,
        cycle: int,
        samples: int | None,
        seconds: float | None,
        after: Side | None,
        inputs: list[int] | None = None,
    ) -> None:
        """Take a timed block of `samples` or `seconds`. `after` is the side that ran last, if they interleave."""
        is_short = is_short_call(self.call) and not self.sampling_defaults.wave
        needs_lead_in = samples and is_short and self._settings.warmup != 0 and not self.case.ranks
        drops_first_sample = after is not None and is_short
        has_fixed_count = samples or inputs
        if seconds and not has_fixed_count and is_short and self.warmup.stall_period:
            # A block that ends by the clock mostly ends on a stall, so that a round would hold too many of them.
            samples = max(1, self.warmup.samples_in(seconds) - int(drops_first_sample))
            seconds = None
        self._take_block(
            "timed",
            samples or MAX_SAMPLES_PER_BLOCK,
            seconds,
            cycle=cycle,
            inputs=inputs,
            drop=drops_first_sample,
            core=after.last_core if after else None,
            lead_in=_LEAD_IN_SECONDS if needs_lead_in else 0.0,
        )

    def wave(
        self, phase: str, count: int, seconds: float | None = None, rate: float | None = None, concurrency: int = 0
    ) -> Block:
        """Send `count` requests at this rate or concurrency, in place of the case's own, and return their block."""
        assert self.worker
        wanted = Wanted(count, seconds, 1, self._round, timed=True, rate=rate, concurrency=concurrency or None)
        expected_seconds = count / rate if rate else count * self.call
        start = self.now()
        with self._metering.around_block():
            reply = self.worker.ask(TakeBlock(wanted), expected_seconds)
        return self.record(phase, reply, start, cycle=0, inputs=None)

    def sliced_block(self, call_count: int, inputs: list[int] | None) -> SlicedBlock:
        """Return a timed block of this many calls, which has yet to be run in slices of time."""
        assert isinstance(self.worker, Sliceable)
        request = TakeBlock(Wanted(call_count, None, 1, self._round, timed=True, inputs=inputs), watch=True)
        return SlicedBlock(self.worker, request, call_count * self.call)

    def take_turn(self, steps: int, inputs: list[int] | None) -> Taken | None:
        """Go on with a generation for some steps. Return its sample once it is whole, and None until then."""
        assert self.worker
        request = TakeTurn(steps, input=inputs[0] if inputs else None, keeps_evidence=not self._finished_workers)
        with self._metering.around_block():
            return self.worker.ask(request, self.call)

    def calibrate_sampler(self) -> None:
        """Take one uncounted sample on a GPU, unless the worker has taken one in its warm-up.

        A GPU's timer makes extra calls before its first sample, which an energy counter must not count.
        """
        if self.device_uuid and self.trace.blocks[-1].phase == "first_call":
            self._take_block("probe", 1)

    def keep_calling(self, seconds: float) -> int:
        """Make untimed calls for this long, while an energy counter runs, and return how many they were."""
        calls_per_sample = math.ceil(_ENERGY_SAMPLE_SECONDS / self.call)
        block = self._take_block("energy", MAX_SAMPLES_PER_BLOCK, seconds, calls_per_sample=calls_per_sample)
        return len(block.values) * block.calls

    def _calls_per_sample(self) -> int:
        """Return how many calls to time together, so that reading the clock hardly counts."""
        if 2 * self.call >= self.sampling_defaults.sample:
            return 1
        return math.ceil(self.sampling_defaults.sample / max(self.call, _MIN_CALL_SECONDS))

    def _take_block(
        self,
        phase: str,
        max_samples: int,
        seconds: float | None = None,
        *,
        calls_per_sample: int = 0,
        cycle: int = 0,
        inputs: list[int] | None = None,
        probe: bool = False,
        **options: Any,
    ) -> Block:
        """Have the worker take a block, add it to the trace, and return it. `options` are fields of `TakeBlock`."""
        assert self.worker
        calls = calls_per_sample or self._calls_per_sample()
        start = self.now()
        expected_seconds = seconds if seconds is not None else 2 * max_samples * calls * self.sample_seconds
        # Under an energy counter nothing may run but the calls. A server's load is then that of the timed waves.
        is_like_timed = phase == "timed" or (phase == "energy" and bool(self.sampling_defaults.wave))
        wanted = Wanted(max_samples, seconds, calls, self._round, is_like_timed, inputs)
        with self._metering.around_block() if phase == "timed" else nullcontext():
            reply = self.worker.ask(TakeBlock(wanted, phase, watch=probe, probe=probe, **options), expected_seconds)
        if reply.dropped:
            self.trace.blocks.append(replace(self._new_block("switch", reply.dropped, start), cycle=cycle, calls=calls))
        if reply.activity:
            self._is_probed = True
            block_seconds = sum(reply.samples.values)
            self.check_slicing(reply.activity, block_seconds)
            if reply.activity.cost > _MAX_PROBE_COST_SHARE * block_seconds:
                phase = "probe"
        return self.record(phase, reply, start, cycle, inputs)

    def _new_block(self, phase: str, values: list[float], start: float) -> Block:
        """Return a block of the present worker and round, with these seconds as its samples."""
        assert self.worker
        return Block(phase, self.worker.pid, self._round, values, start=start, server=self.trace.server)

    def record(
        self, phase: str, reply: Taken, start: float, cycle: int, inputs: list[int] | None, turns: str | None = None
    ) -> Block:
        """Add a worker's block to the trace and return it. It updates a call's seconds and the budget spent."""
        samples = reply.samples
        block = replace(
            self._new_block(phase, samples.values, start),
            cycle=cycle,
            calls=samples.calls,
            parts=samples.parts or None,
            seconds=samples.seconds or None,
            faults=samples.faults,
            inputs=inputs,
            memory=reply.memory,
            turns=turns,
            rate=samples.rate,
            concurrency=samples.concurrency,
        )
        self.trace.blocks.append(block)
        if phase not in ("probe", SEARCH):
            self.call = median(block.values)
            self._sample_to_call_ratio = (samples.least or self.call) / self.call
        if phase in ("timed", SEARCH):
            if self.longest_pause > max(self.call, (block.seconds or 0.0) / 3):
                self.was_paused = True
            self.timed_cpu_seconds += reply.cpu - self._worker_cpu_seconds
            block_seconds = block.seconds or sum(block.values) * samples.calls
            self.trace.spent += sum(reply.dropped) * samples.calls + block_seconds
        self._worker_cpu_seconds = reply.cpu
        self.last_core = reply.core
        return block

    def discard_timed_blocks(self) -> None:
        """Mark the timed blocks so far as discarded, and give their time back to the budget. They stay in the trace."""
        for index, block in enumerate(self.trace.blocks):
            if block.phase == "timed":
                self.trace.blocks[index] = replace(block, phase="discarded")
        self.trace.spent = 0.0
        self.trace.alpha = None

    def finish(self, our_processes_on_gpu: int) -> None:
        """Read the worker's meters and its peaks of memory, and end it."""
        assert self.worker
        is_first_worker = not self._finished_workers
        self._metering.add_to(self.trace, self.worker.pid, our_processes_on_gpu)
        if self._settings.gpu_sharing == "stop":
            message = self.trace.findings.pop("gpu_shared", None)
            if message:
                raise Failure(Error("unsupported", message, "timed"))
        reply = self.worker.ask(Finish(is_first_worker, self._output_file("late") if is_first_worker else None))
        self._add_setup(reply.setup)
        self.trace.consistency = self.trace.consistency.joined(reply.consistency)
        blocks = self.trace.blocks
        timed = [index for index in range(self._blocks_before_worker, len(blocks)) if blocks[index].phase == "timed"]
        for index, parts in zip(timed, reply.late_parts):
            blocks[index] = replace(blocks[index], parts=parts)
        add_memory_peaks(self.trace, reply, self._workers.isolated, self._worker_is_shared)
        self._finished_workers += 1
        self.close()

    def _add_setup(self, setup: Setup) -> None:
        """Add what the present worker reports about one step to the trace."""
        add_setup(self.trace, setup, self._rules, self._finished_workers)
        if self.device_uuid and not self._finished_workers:
            self.trace.facts["device_uuid"] = self.device_uuid

    def close(self) -> None:
        """End the worker, if there is one, and release the meters' sensors."""
        self._metering.close()
        if self.worker:
            self.worker.close()
            self.worker = None
