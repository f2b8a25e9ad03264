"""One side of a case: it takes worker after worker through their phases, and keeps what they report."""

from __future__ import annotations

import math
from dataclasses import replace
from statistics import median

from infermeter.engine.measuring.gpu import observe_gpu
from infermeter.engine.measuring.schedule import drops_first_call
from infermeter.engine.measuring.workers import Failure, Worker, Workers
from infermeter.spec import applicability, registry
from infermeter.spec.case import Case
from infermeter.spec.effort import Effort
from infermeter.spec.messages import Finish, FirstCall, Review, Setup, TakeBlock, Wanted
from infermeter.spec.record import Block, Error
from infermeter.spec.trace import Trace
from infermeter.stats import warmup

_MOST_SAMPLES = 50_000
_AT_LEVEL = 0.03


def _least_warmup(call: float) -> float:
    """Seconds, in a later process: two short calls, or one long one."""
    return max(0.006, call, min(2.5 * call, 0.03))


class Side:
    def __init__(self, index: int, case: Case, workers: Workers, effort: Effort, compared: bool) -> None:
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
        self._workers, self._effort, self._compared = workers, effort, compared
        self._began = workers.clock()
        self._finished = 0
        self._round = 0
        #: How many blocks there were before the present worker.
        self._opened_at = 0
        #: What the first process showed: the steady seconds a call, and the seconds that it took to get there.
        self._steady: tuple[float, float] | None = None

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
        self.device_uuid, self.inputs = ready.device_uuid, ready.inputs
        self._note(ready.setup)
        self._first_call(first)
        # What was paid once, for loading or exporting, is no guide to later workers.
        paid_once = max(sum(ready.setup.phases.values()), opened.converting) if first else 0.0
        spent = self._workers.clock() - began
        self.overhead = max(spent - paid_once, min(spent, ready.setup.phases.get("compile", 0.0)))
        if self._effort.warmup:
            self._block("warmup", self._effort.warmup, calls=1)
        elif self._effort.warmup is None:
            self._warm_up()
        self.overhead += _least_warmup(self.call)
        reply = self.worker.ask(Review())
        self._worker_cpu = reply.cpu
        self._note(reply.setup)

    def _first_call(self, first: bool) -> None:
        assert self.worker
        # The baseline's output is taken from a second process too, to learn whether it can be repeated.
        kept = "first" if first else "again" if self._finished == 1 and self.index == 0 else None
        start = self._workers.clock() - self._began
        reply = self.worker.ask(FirstCall(bool(kept), self._output_file(kept)))
        self.trace.blocks.append(Block("first_call", self.worker.pid, self._round, [reply.seconds], start=start))
        # A runtime that compiles inside its first call reports that share as phases.
        self.call = max(reply.seconds - sum(reply.setup.phases.values()), 1e-9)
        self.trace.read("first_call", self.call)
        self.size = reply.peak
        self._note(reply.setup)

    def _output_file(self, name: str | None) -> str | None:
        if not (name and self._compared):
            return None
        return str(self.trace.outputs.setdefault(name, self._workers.scratch / f"output-{self.index}-{name}"))

    def _warm_up(self) -> None:
        if (self._steady[0] if self._steady else self.call) >= self.pace.warm_after:
            if self._steady is None:
                self._block("warmup", 1)
                self._steady = self.call, 0.0
            return
        if self._steady is None:
            self._watch_settling()
            return
        steady, needed = self._steady
        spent = 0.0
        while True:
            block = self._block("warmup", _MOST_SAMPLES, max(_least_warmup(steady), spent / 3))
            spent += block.seconds or sum(block.values) * block.calls
            if warmup.level(block.values) < steady * (1 + _AT_LEVEL):
                # If it got there this soon, what held the first process back was noise.
                self._steady = steady, min(needed, 1.5 * spent)
                return
            if spent >= 1.2 * needed:
                return

    def _watch_settling(self) -> None:
        """The first process runs for a good while, since a slow start looks steady for as long as it lasts."""
        least = min(max(self.pace.watch, (self._effort.time or self.pace.budget) / 10), 6.0)
        times: list[float] = []
        spans: list[float] = []
        while True:
            block = self._block("warmup", _MOST_SAMPLES if times else 200, max(min(0.05, least / 3), sum(spans) / 4))
            times += block.values
            weight = block.seconds / sum(block.values) if block.seconds else block.calls
            spans += [value * weight for value in block.values]
            spent = sum(spans)
            watched = spent >= least or (len(times) >= 200 and spent >= least / 3)
            if watched and (len(times) >= 6 or spent >= 3 * least) and warmup.is_steady(times):
                self._steady = warmup.level(times), sum(spans[: warmup.settled_after(times)])
                break
            if spent >= 5 * least and len(times) >= 6:
                self._steady = warmup.level(times), least
                self.trace.findings["never_settled"] = (
                    f"Calls were still changing speed after {spent:.1f} s of warm-up. Look for state that grows "
                    "from call to call, or allow longer with --warmup N or a larger --time."
                )
                break
        self.call = self._steady[0]

    def sample(
        self,
        cycle: int,
        samples: int | None,
        seconds: float | None,
        after: Side | None,
        inputs: list[int] | None = None,
    ) -> None:
        """Take one timed block. Where sides are interleaved, `after` is the one that ran last."""
        drop = after is not None and drops_first_call(self.call) and not self.pace.wave
        core = after.core if after else None
        self._block("timed", samples or _MOST_SAMPLES, seconds, cycle=cycle, drop=drop, core=core, inputs=inputs)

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
        drop: bool = False,
        core: int | None = None,
        inputs: list[int] | None = None,
    ) -> Block:
        assert self.worker
        calls = calls or (math.ceil(self.pace.sample / max(self.call, 2e-8)) if 2 * self.call < self.pace.sample else 1)
        start = round(self._workers.clock() - self._began, 6)
        expect = seconds if seconds is not None else 2 * most * calls * self.cost
        # Under an energy counter nothing may run but the calls. A server's load is then that of the timed waves.
        timed = phase == "timed" or (phase == "energy" and bool(self.pace.wave))
        wanted = Wanted(most, seconds, calls, self._round, timed, inputs)
        reply = self.worker.ask(TakeBlock(wanted, phase, drop, core), expect)
        if reply.dropped:
            self.trace.blocks.append(Block("switch", self.worker.pid, self._round, reply.dropped, cycle, calls, start))
        taken = reply.samples
        more = (taken.parts or None, taken.seconds or None, taken.faults, inputs)
        block = Block(phase, self.worker.pid, self._round, taken.values, cycle, taken.calls, start, *more)
        self.trace.blocks.append(block)
        self.call = median(block.values)
        self._weight = (taken.least or self.call) / self.call
        if phase == "timed":
            self.cpu += reply.cpu - self._worker_cpu
            self.trace.spent += sum(reply.dropped) * calls + (block.seconds or sum(block.values) * calls)
        self._worker_cpu, self.core = reply.cpu, reply.core
        return block

    def finish(self, on_same_gpu: int) -> None:
        """Read the worker's meters, and end it."""
        assert self.worker
        first = not self._finished
        if self.device_uuid:
            observe_gpu(self.trace, self.device_uuid, self.worker.pid, on_same_gpu)
            if self._effort.gpu_sharing == "stop" and (told := self.trace.findings.pop("gpu_shared", None)):
                raise Failure(Error("unsupported", told, "timed"))
        reply = self.worker.ask(Finish(first, self._output_file("late" if first else None)))
        self._note(reply.setup)
        blocks = self.trace.blocks
        timed = [index for index in range(self._opened_at, len(blocks)) if blocks[index].phase == "timed"]
        for index, parts in zip(timed, reply.late_parts):
            blocks[index] = replace(blocks[index], parts=parts)
        if not self._workers.isolated:
            self.trace.reasons["peak_memory"] = "a live object shares its process; use file.py:factory"
        elif "peak_memory" not in self.trace.reasons:
            self.trace.read("peak_memory", reply.peak)
        for kind, name in (("allocated", "peak_device_memory"), ("reserved", "reserved_device_memory")):
            if kind in reply.device_peaks:
                self.trace.read(name, reply.device_peaks[kind])
        self._finished += 1
        self.close()

    def _note(self, setup: Setup) -> None:
        trace = self.trace
        trace.findings.update(setup.findings)
        for phase, seconds in setup.phases.items():
            if not registry.metric(phase).once or phase not in trace.readings:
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
        if self.worker:
            self.worker.close()
            self.worker = None
