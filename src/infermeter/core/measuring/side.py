"""One side of a case: it takes worker after worker through their phases, and keeps what they report."""

from __future__ import annotations

import math
import random
from contextlib import nullcontext
from dataclasses import replace
from statistics import median
from typing import Any

from infermeter.core.measuring.metering import Metering, gpus_of
from infermeter.core.measuring.schedule import drops_first_call
from infermeter.core.measuring.turns import LONG_CALL, TURN, Sliced, idle_reason
from infermeter.core.measuring.warming import Warmup
from infermeter.core.measuring.workers import Failure, Sliceable, Worker, Workers
from infermeter.core.spec import applicability, registry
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

_MOST_SAMPLES = 50_000
#: A probe that costs this share of its call is no warm-up sample.
_FELT = 0.03
#: Seconds of calls that are dropped before a block of a fixed size, which may be too short to get warm by itself.
_LEAD_IN = 0.006


class Side:
    def __init__(
        self, index: int, case: Case, workers: Workers, effort: SamplingSettings, rules: Rules, compared: bool
    ) -> None:
        self.index, self.case = index, case
        self.trace = Trace()
        self.worker: Worker | None = None
        #: Seconds a call, and to get a fresh worker ready; peak bytes. All as last seen.
        self.call = self.overhead = 0.0
        self.size = 0
        #: How many inputs its calls go through; 0 where they are always the same.
        self.inputs = 0
        self.pace = registry.workload(case.workload).pace(case, compared)
        #: How many times as long as a call the shortest block takes.
        self._weight = 1.0
        #: CPU seconds that its workers used in timed blocks.
        self.cpu = self._worker_cpu = 0.0
        #: Where its last block ended.
        self.core: int | None = None
        self.device_uuid: str | None = None
        #: How it can take turns within a call, if it can.
        self.turns: str | None = None
        self.warmup = Warmup(self.pace, effort, self._warm_block, index > 0 and gates_stalls(rules))
        #: When its worker was last paused, and for how long at the most.
        self.paused_at: float | None = None
        self.longest_pause = 0.0
        #: Whether a timed block of the latest worker came after a pause that was longer than a call.
        self.was_paused = False
        self._workers, self._effort, self._rules, self._compared = workers, effort, rules, compared
        self._is_probed = self._changes_inputs = self._is_brief = self._is_shared = False
        self._began = workers.clock()
        self._finished = 0
        self._round = 0
        #: How many blocks there were before the present worker.
        self._opened_at = 0
        self._offsets = random.Random(index)
        self._metering = Metering()

    @property
    def cost(self) -> float:
        return self.call * self._weight

    def open(self, round: int) -> None:
        """Get a worker that is warm."""
        self._round = round
        if self.worker:
            return
        first, self._opened_at = not self._finished, len(self.trace.blocks)
        began = self._workers.clock()
        opened = self._workers.open(self.case, fingerprint=first and self._compared)
        self.worker, ready, self.trace.server = opened.worker, opened.ready, opened.server
        self._is_shared, opening = opened.is_shared, self._workers.clock() - began
        self.device_uuid, self.inputs = ready.device_uuid, ready.inputs
        self.paused_at, self.longest_pause, self.was_paused = None, 0.0, False
        if first and self._compared and (ready.turns != SLICES or isinstance(self.worker, Sliceable)):
            self.turns = ready.turns
        self._note(Setup(findings=ready.setup.findings) if self._is_shared else ready.setup)
        self._first_call(first)
        self._metering = Metering(gpus_of(self.trace, self.device_uuid))
        # What was paid once, for loading or exporting, is no guide to later workers.
        shares_load = registry.source_of(self.case).shares_load and not self._rules.gates("load")
        repeated = () if shares_load else ("import", "load")
        phases = sum(seconds for phase, seconds in ready.setup.phases.items() if phase not in repeated)
        paid_once = max(phases, opened.converting, opening * shares_load) if first else 0.0
        spent = self._workers.clock() - began
        paid_by_each = sum(ready.setup.phases.get(phase, 0.0) for phase in ("compile", "weight_transfer"))
        self.overhead = max(spent - paid_once, min(spent, paid_by_each))
        if self._effort.warmup:
            self._block("warmup", self._effort.warmup, calls=1)
        elif self._effort.warmup is None:
            self._warm_up()
        if self._should_probe():
            self._block("probe", 1, probe=True)
        self.overhead += self.warmup.seconds(self.call)
        reply = self.worker.ask(Review())
        self._worker_cpu = reply.cpu
        self._note(reply.setup)

    def _first_call(self, first: bool) -> None:
        assert self.worker
        start = self.now()
        may_be_brief = self._effort.warmup is None and not self._rules.gates("first_call")
        checks_inputs = first or self._changes_inputs
        output, sketch = self._output_file("first" if first else None), self._output_file("sketch")
        reply = self.worker.ask(FirstCall(first, output, checks_inputs, may_be_brief, self._round, sketch))
        self._changes_inputs, self._is_brief = reply.changed_inputs, bool(reply.whole)
        self.trace.blocks.append(self._new_block("first_call", [reply.seconds], start))
        # A runtime that compiles inside its first call reports that share as phases.
        self.call = max(reply.seconds - sum(reply.setup.phases.values()), 1e-9)
        if not self._is_shared:
            self.trace.read("first_call", self.call)
        self.call, self.size = reply.whole or self.call, reply.peak
        self._note(reply.setup)

    def _output_file(self, name: str | None) -> str | None:
        if not (name and self._compared):
            return None
        return str(self.trace.outputs.setdefault(name, self._workers.scratch / f"output-{self.index}-{name}"))

    def _warm_up(self) -> None:
        if self._is_brief:
            if not self._finished:  # for the length of a whole one, once nothing is cold
                self._block("warmup", 1, brief=True)
            return
        self.call = self.warmup.run(self.call) or self.call
        if self.warmup.unsettled:
            self.trace.findings["never_settled"] = self.warmup.unsettled
        # Stalls that come by count would otherwise fall on the same calls of every round.
        if self.warmup.stall_period and (offset := self._offsets.randrange(round(self.warmup.stall_period))):
            usual = self.call
            self._block("warmup", offset, self.warmup.stall_span)
            self.call = usual

    def _warm_block(self, most: int, seconds: float | None) -> Block:
        """A long call is probed as a part of its warm-up, which saves one."""
        if self.trace.blocks[-1].phase == "warmup" and self._should_probe():
            block = self._block("warmup", 1, probe=True)
            if block.phase == "warmup":
                return block
        return self._block("warmup", most, seconds)

    def _should_probe(self) -> bool:
        return self.turns == SLICES and not self._is_probed and self.call >= TURN and self._effort.warmup != 0

    @property
    def can_take_turns(self) -> bool:
        return self.turns == TOKENS or (self.turns == SLICES and self._is_probed)

    def check_slicing(self, activity: Activity, seconds: float) -> None:
        runtime = self.trace.used.get("runtime")
        if reason := idle_reason(activity, seconds, bool(runtime and not registry.runtime(runtime).native)):
            self.stop_slicing(reason)

    def stop_slicing(self, reason: str) -> None:
        self.turns = None
        if self.call >= LONG_CALL:
            self.trace.findings["not_sliced"] = (
                f"Whole calls took turns, as this one cannot be cut into slices: {reason}. "
                "That cancels less noise, so give a longer --time if the verdict is open."
            )

    def now(self) -> float:
        """Seconds from the start of the case."""
        return round(self._workers.clock() - self._began, 6)

    def sample(
        self,
        cycle: int,
        samples: int | None,
        seconds: float | None,
        after: Side | None,
        inputs: list[int] | None = None,
    ) -> None:
        """Take one timed block. Where sides are interleaved, `after` is the one that ran last."""
        is_short = drops_first_call(self.call) and not self.pace.wave
        lead_in = _LEAD_IN if samples and is_short and self._effort.warmup != 0 and not self.case.ranks else 0.0
        drop, core = after is not None and is_short, after.core if after else None
        if seconds and self.warmup.stall_period and is_short and not (samples or inputs):
            # A block that ends by the clock mostly ends on a stall, so that a round would hold too many of them.
            samples, seconds = max(1, self.warmup.samples_in(seconds) - drop), None
        self._block("timed", samples or _MOST_SAMPLES, seconds, 0, cycle, inputs, drop=drop, core=core, lead_in=lead_in)

    def wave(
        self, phase: str, count: int, seconds: float | None = None, rate: float | None = None, concurrency: int = 0
    ) -> Block:
        """Under this load, in place of its case's."""
        assert self.worker
        wanted, start = Wanted(count, seconds, 1, self._round, True, None, rate, concurrency or None), self.now()
        with self._metering.around_block():
            reply = self.worker.ask(TakeBlock(wanted), count / rate if rate else count * self.call)
        return self.record(phase, reply, start, 0, None)

    def sliced(self, count: int, inputs: list[int] | None) -> Sliced:
        """Its part in a cycle of slices, which is `count` calls."""
        assert isinstance(self.worker, Sliceable)
        request = TakeBlock(Wanted(count, None, 1, self._round, True, inputs), watch=True)
        return Sliced(self.worker, request, count * self.call)

    def take_turn(self, steps: int, inputs: list[int] | None) -> Taken | None:
        assert self.worker
        request = TakeTurn(steps, None, inputs[0] if inputs else None, keeps_evidence=not self._finished)
        with self._metering.around_block():
            return self.worker.ask(request, self.call)

    def keep_calling(self, seconds: float) -> int:
        """Call for a meter's sake, and say how often."""
        block = self._block("energy", _MOST_SAMPLES, seconds, calls=math.ceil(0.01 / self.call))
        return len(block.values) * block.calls

    def _block(
        self,
        phase: str,
        most: int,
        seconds: float | None = None,
        calls: int = 0,
        cycle: int = 0,
        inputs: list[int] | None = None,
        probe: bool = False,
        **how: Any,
    ) -> Block:
        assert self.worker
        calls = calls or (math.ceil(self.pace.sample / max(self.call, 2e-8)) if 2 * self.call < self.pace.sample else 1)
        start, expect = self.now(), seconds if seconds is not None else 2 * most * calls * self.cost
        # Under an energy counter nothing may run but the calls. A server's load is then that of the timed waves.
        timed = phase == "timed" or (phase == "energy" and bool(self.pace.wave))
        wanted = Wanted(most, seconds, calls, self._round, timed, inputs)
        with self._metering.around_block() if phase == "timed" else nullcontext():
            reply = self.worker.ask(TakeBlock(wanted, phase, watch=probe, probe=probe, **how), expect)
        if reply.dropped:
            self.trace.blocks.append(replace(self._new_block("switch", reply.dropped, start), cycle=cycle, calls=calls))
        if reply.activity:
            self._is_probed, took = True, sum(reply.samples.values)
            self.check_slicing(reply.activity, took)
            phase = "probe" if reply.activity.cost > _FELT * took else phase
        block = self.record(phase, reply, start, cycle, inputs)
        if how.get("brief"):
            self.call, self._weight = self.cost, 1.0
        return block

    def _new_block(self, phase: str, values: list[float], start: float) -> Block:
        assert self.worker
        return Block(phase, self.worker.pid, self._round, values, start=start, server=self.trace.server)

    def record(
        self, phase: str, reply: Taken, start: float, cycle: int, inputs: list[int] | None, turns: str | None = None
    ) -> Block:
        taken = reply.samples
        block = replace(
            self._new_block(phase, taken.values, start), cycle=cycle, calls=taken.calls, parts=taken.parts or None,
            seconds=taken.seconds or None, faults=taken.faults, inputs=inputs, memory=reply.memory, turns=turns,
            rate=taken.rate, concurrency=taken.concurrency,
        )  # fmt: skip
        self.trace.blocks.append(block)
        if phase not in ("probe", SEARCH):
            self.call = median(block.values)
            self._weight = (taken.least or self.call) / self.call
        if phase in ("timed", SEARCH):
            self.was_paused |= self.longest_pause > max(self.call, block.seconds / 3 if block.seconds else 0.0)
            self.cpu += reply.cpu - self._worker_cpu
            self.trace.spent += sum(reply.dropped) * taken.calls + (block.seconds or sum(block.values) * taken.calls)
        self._worker_cpu, self.core = reply.cpu, reply.core
        return block

    def set_aside(self) -> None:
        """Its timed blocks so far were taken in a way that changed them. They are kept, and count for nothing."""
        self.trace.blocks[:] = [replace(b, phase="discarded") if b.phase == "timed" else b for b in self.trace.blocks]
        self.trace.spent, self.trace.alpha = 0.0, None

    def finish(self, on_same_gpu: int) -> None:
        """Read the worker's meters, and end it."""
        assert self.worker
        first = not self._finished
        self._metering.add_to(self.trace, self.worker.pid, on_same_gpu)
        if self._effort.gpu_sharing == "stop" and (message := self.trace.findings.pop("gpu_shared", None)):
            raise Failure(Error("unsupported", message, "timed"))
        reply = self.worker.ask(Finish(first, self._output_file("late" if first else None)))
        self._note(reply.setup)
        self.trace.consistency = self.trace.consistency.joined(reply.consistency)
        blocks = self.trace.blocks
        timed = [index for index in range(self._opened_at, len(blocks)) if blocks[index].phase == "timed"]
        for index, parts in zip(timed, reply.late_parts):
            blocks[index] = replace(blocks[index], parts=parts)
        if not self._workers.isolated:
            self.trace.reasons["peak_memory"] = "a live object shares its process; use file.py:factory"
        elif not reply.peak:
            self.trace.reasons.setdefault("peak_memory", "it ends too soon to be watched")
        elif "peak_memory" not in self.trace.reasons and not self._is_shared:
            self.trace.read("peak_memory", reply.peak)
        for kind, name in (("allocated", "peak_device_memory"), ("reserved", "reserved_device_memory")):
            if kind in reply.device_peaks and not self._is_shared:
                self.trace.read(name, reply.device_peaks[kind])
        self._finished += 1
        self.close()

    def _note(self, setup: Setup) -> None:
        trace = self.trace
        trace.findings.update(setup.findings)
        for phase, seconds in setup.phases.items():
            if phase == "import" and not self._rules.gates(phase):  # a fork has most of its imports already
                continue
            # A load that forks inherit is told again by each of them.
            is_gated_anew = self._rules.gates(phase) and seconds not in trace.readings.get(phase, ())
            if not registry.metric(phase).once or phase not in trace.readings or is_gated_anew:
                trace.read(phase, seconds)
                if phase in setup.cached:
                    trace.cached[phase] = setup.cached[phase]
        for name, value in setup.readings.items():
            if registry.metric(name).compared:  # one from each process, which is what a verdict needs
                trace.readings[name] = [*trace.readings.get(name, [])[: self._finished], value]
            elif not self._finished:
                trace.readings[name] = [value]
        if not self._finished:
            trace.used.update(setup.used)
            for name, fact in setup.facts.items():
                (trace.used if applicability.reads_back(trace.used.get("runtime"), name) else trace.facts)[name] = fact
            trace.reasons.update(setup.reasons)
            if setup.weight_bytes is not None:
                trace.readings["weight_memory"] = [setup.weight_bytes]
            if self.device_uuid:
                trace.facts["device_uuid"] = self.device_uuid

    def close(self) -> None:
        self._metering.close()
        if self.worker:
            self.worker.close()
            self.worker = None
