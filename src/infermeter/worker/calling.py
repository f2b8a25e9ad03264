"""The calls that a worker makes of what it has prepared: the first, the blocks, and those after the timing."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from statistics import median
from types import FunctionType
from typing import Any

from infermeter.errors import Unsupported
from infermeter.exchange.sketches import Sketch
from infermeter.meters import activity, memory
from infermeter.meters.clock import time_calls, time_checked_calls, time_transfer
from infermeter.models import Inputs, is_module
from infermeter.models.seeding import seed_everything
from infermeter.runtimes import Runner, Samples, Setup, Wanted, sample_each
from infermeter.spec import messages as m
from infermeter.worker.consistency import CallChecker
from infermeter.worker.outputs import inspect_output
from infermeter.worker.pending import is_pending, settled
from infermeter.worker.placement import current_core, move_to
from infermeter.worker.repeating import Snapshot, cheap_repeat
from infermeter.workloads import Prepared

#: Seconds. A first generation that would last longer is cut short.
_LONG_GENERATION = 0.5
_MOST_COPIES = 16
_CHANGES = "A call changes its inputs, so "
_COPIED = (
    f"{_CHANGES}each timed call got a new copy of them, made outside the timing. "
    "A copy lies elsewhere in memory, so do not trust a small difference."
)
_NOT_COPIED = f"{_CHANGES}later calls did not work on the values that you gave. Copy them inside the call."


class Calling:
    def __init__(self, prepared: Prepared, seed: int, is_live: bool, barrier: Callable[[], Any] | None) -> None:
        self.runner, self._prepared, self._seed, self._is_live = prepared.runner, prepared, seed, is_live
        #: Of a rank: where it waits for the others.
        self._barrier = barrier
        self._peak = 0
        self.programs = prepared.programs
        #: The seconds of the first call, and of a call in the latest block.
        self._first = self._usual = 0.0
        #: Gives inputs as they were at first, where a call changes them.
        self._copy: Callable[[], Any] | None = None
        self._generation: Generator[None, None, Samples] | None = None
        #: The result of the latest watched call, which saves one more long call for the sake of its output.
        self._kept: list[Any] = []
        #: Where sides are compared: what checks each call's output, and the first of those in brief.
        self._checker: CallChecker | None = None
        self.first_sketch: Sketch | None = None

    @property
    def turns(self) -> str | None:
        runner = self.runner
        if self._barrier or runner.child or runner.peak:
            return None
        return "tokens" if runner.steps else None if runner.sample or self._is_live or runner.device_uuid else "slices"

    def first_call(self, request: m.FirstCall) -> m.Called:
        runner, inputs, snapshot = self.runner, self._prepared.inputs, None
        if request.checks_inputs and inputs and any(inputs) and not self._barrier:
            snapshot = Snapshot(inputs)
        if not self._is_live:
            seed_everything(self._seed)
            memory.reset_peak(runner.child)
        may_be_brief = request.may_be_brief and not (self._prepared.sequence or self._barrier)
        with runner.context():
            (runner.before or tuple)()
            (self._barrier or tuple)()
            start = time.perf_counter()
            result, whole = runner.brief(_LONG_GENERATION) if runner.brief and may_be_brief else (runner.call(), None)
            end = time.perf_counter()
            if must_wait := is_pending(result):
                result, end = settled(result), time.perf_counter()
            self._first, self._peak = end - start, memory.peak(runner.child)
            findings = self._inspect(result, None if runner.evidence else request.outputs) if request.inspect else {}
            if request.sketch and not runner.evidence:
                self._start_checking(result, Path(request.sketch))
        if self._prepared.may_be_factory and _is_model(result):
            raise Unsupported(
                "The function returns a model, so building it would be timed. Pass what it returns, or its name as "
                "file.py:function. To time the building, wrap it in a lambda."
            )
        del result
        if snapshot and snapshot.has_changed():
            # Live sides may share their inputs, which the other side would then find changed.
            self._copy = snapshot.copy if runner.call_on and not self._is_live and snapshot.can_copy() else None
            findings["inputs_changed"] = _COPIED if self._copy else _NOT_COPIED
            if not self._copy:  # later calls work on other values, and rightly give other outputs
                self._checker = None
        if snapshot and not self._copy:
            snapshot.close()
        if not self._is_live:
            if request.round:  # or a call whose time is random would take the same times in every round
                seed_everything((self._seed + request.round) % 2**31)
            memory.reset_peak(runner.child)
        review = runner.review("first_call").merged(Setup(findings=findings))
        self.runner = self._prepared.restart() if self._prepared.restart else runner
        self.runner = _waiting(self.runner) if must_wait else self.runner
        return m.Called(max(self._first, 1e-9), self._peak, review, whole, "inputs_changed" in findings)

    def _start_checking(self, first_result: Any, sketch_file: Path) -> None:
        with suppress(Exception):  # an odd output must not cost the measurement. `inspect_output` reports it.
            self.first_sketch = Sketch.of(self.runner.to_host(first_result))
            self._checker = CallChecker(self.first_sketch, sketch_file, lambda result: self.runner.to_host(result))

    @property
    def can_repeat(self) -> bool:
        """Whether each call gets the same inputs, and gives an output that can be read."""
        return self._checker is not None

    def consistency(self) -> m.Consistency:
        """Return what the checks of this worker's calls have shown."""
        return self._checker.tally.consistency() if self._checker else m.Consistency()

    @property
    def private_inputs(self) -> Inputs | None:
        """The program's own inputs if they come from the user's data, whose words no stored message may hold."""
        return self._prepared.example if self._prepared.sequence else None

    def original_inputs(self) -> Inputs | None:
        """Return the program's own inputs, as they were before any call changed them."""
        return self._copy() if self._copy else self._prepared.example

    def next_call(self) -> Callable[[], Any]:
        """The next call, with all done that must come before it."""
        (self.runner.before or tuple)()
        return self.runner.call_on(self._copy()) if self._copy and self.runner.call_on else self.runner.call

    def take_block(self, request: m.TakeBlock) -> m.Taken:
        runner, wanted = self.runner, request.wanted
        if request.core is not None:
            move_to(request.core)
        with runner.context():
            if wanted.queue and self._prepared.serve:
                return self._taken(self._prepared.serve(runner, self.next_call, wanted), [])
            if request.watch:
                return self._watched(request)
            lead = replace(wanted, most=1 if not request.lead_in else 10**4, seconds=request.lead_in or None)
            dropped = self._timed(lead).values if request.drop or request.lead_in else []
            (self._barrier or tuple)()
            left = None if wanted.seconds is None else wanted.seconds - sum(dropped) * wanted.calls
            if request.brief and runner.brief:
                start, whole = time.perf_counter(), runner.brief(0.0)[1]
                samples = Samples([time.perf_counter() - start], least=whole)
            elif wanted.inputs and runner.runner_on:
                samples = sample_each((runner.runner_on(self._prepared.sequence[at]) for at in wanted.inputs), wanted)
            elif wanted.inputs and runner.call_on and not runner.sample:
                samples = Samples([time_calls(call, 1, None, 1)[0] for call in self._calls(wanted)])
            elif runner.sample:
                samples = runner.sample(replace(wanted, seconds=left))
            else:
                samples = self._timed(replace(wanted, seconds=left))
        return self._taken(samples, dropped)

    def _calls(self, wanted: Wanted) -> Iterator[Callable[[], Any]]:
        """One for each sample, with its inputs in place."""
        if wanted.inputs and (call_on := self.runner.call_on):
            return (call_on(self._prepared.sequence[place]) for place in wanted.inputs)
        return (self.next_call() for _ in repeat(None, wanted.most))

    def _timed(self, wanted: Wanted) -> Samples:
        if not (self._copy or self.runner.before):
            values = self._time(self.runner.call, wanted.most, wanted.seconds, wanted.calls)
            return Samples(values, calls=wanted.calls)
        began, values, count = (
            time.perf_counter(),
            list[float](),
            1 if self.runner.before else min(wanted.calls, _MOST_COPIES),
        )
        while not values or (len(values) < wanted.most and time.perf_counter() - began < (wanted.seconds or 1e9)):
            copies = [self.next_call() for _ in range(count)]  # they are freed outside the timing too
            values += self._time(copies[0] if count == 1 else partial(_call_next, iter(copies)), 1, None, count)
        return Samples(values, seconds=time.perf_counter() - began, calls=count)

    def _time(self, call: Callable[[], Any], most: int, seconds: float | None, calls: int) -> list[float]:
        """Time calls on the program's own inputs. Those so short that several make a sample are left unchecked."""
        if self._checker and calls == 1:
            return time_checked_calls(call, most, seconds, self._checker.check)
        return time_calls(call, most, seconds, calls)

    def _watched(self, request: m.TakeBlock) -> m.Taken:
        def keep(call: Callable[[], Any]) -> None:
            self._kept = [call()]

        stamps, before, clocks = [], activity.threads(), (False, 0.0)
        for call in self._calls(request.wanted):
            self._kept = []
            start = time.perf_counter()
            if request.probe:
                clocks = activity.watch_clocks(call)
            else:
                keep(call)
            stamps.append([start, time.perf_counter()])
            if self._checker and self._kept and not request.wanted.inputs:
                self._checker.check(self._kept[0], stamps[-1][1] - start)
        self._kept = [] if request.wanted.inputs else self._kept
        seen = m.Activity(*activity.busy_since(before), request.probe and activity.holds_device(), *clocks)
        return replace(self._taken(Samples([end - start for start, end in stamps]), []), stamps=stamps, activity=seen)

    def take_turn(self, request: m.TakeTurn) -> m.Taken | None:
        runner = self.runner
        if request.core is not None:
            move_to(request.core)
        with runner.context():
            if not self._generation:
                if request.input is not None and runner.runner_on:
                    runner = runner.runner_on(self._prepared.sequence[request.input])
                assert runner.steps
                self._generation = runner.steps(request.keeps_evidence)
                request = replace(request, steps=1)  # the prefill is a turn of its own
            try:
                for _ in range(request.steps):
                    next(self._generation)
            except StopIteration as end:
                self._generation = None
                return self._taken(end.value, [])
        return None

    def _taken(self, samples: Samples, dropped: list[float]) -> m.Taken:
        runner = self.runner
        if samples.values and not (samples.rate or samples.concurrency):
            self._usual = median(islice(samples.values, 64))
        held = {} if self._is_live else {"host": memory.private(runner.child)}
        held.update({"device": runner.device_memory()} if runner.device_memory and not self._is_live else {})
        core = None if self._is_live or runner.child else current_core()
        return m.Taken(samples, dropped, self.cpu_seconds(), core, {k: v for k, v in held.items() if v} or None)

    def finish(self, request: m.Finish) -> m.Finished:
        runner = self.runner
        peak, device_peaks = max(self._peak, memory.peak(runner.child)), runner.device_peaks()
        if runner.peak:
            peak = runner.peak()
        elif not (self._is_live or self._barrier or runner.child):
            with runner.context():
                peak = max(peak, memory.peak_with_brief_children(lambda: self.next_call()()))
        peak = self._peak if self._copy else peak  # the copies are ours
        late_parts, setup = runner.late_parts(), runner.review(request.phase)
        if request.inspect:
            with runner.context():
                setup = setup.merged(self._last_look(request.outputs))
        return m.Finished(peak, setup, device_peaks, late_parts, self.consistency())

    def _last_look(self, outputs: str | None) -> Setup:
        """What takes calls of its own, and so is done in one process only."""
        runner, inputs = self.runner, self._prepared.inputs
        setup = runner.audit() if runner.audit else Setup()
        if outputs or not runner.evidence:
            result = self._kept.pop() if self._kept and not runner.evidence else (runner.evidence or self.next_call())()
            copies = runner.transfers and not self._barrier  # ranks would not agree on how many calls that takes
            findings = self._inspect(result, outputs)
            del result
            phases = {"output_transfer": time_transfer(runner.call, runner.to_host)} if copies else {}
            setup = setup.merged(Setup(phases=phases, findings=findings))
        if inputs and runner.call_on and not (self._copy or self._barrier):
            message = cheap_repeat(runner.call, runner.call_on, inputs, self._first, self._usual)
            setup = setup.merged(Setup(findings={"repeat_is_cheap": message} if message else {}))
        return setup

    def _inspect(self, result: Any, path: str | None) -> dict[str, str]:
        return inspect_output(self.runner.to_host(result), path, self.private_inputs)

    def cpu_seconds(self) -> float:
        ended, running = os.times(), 0.0
        if child := self.runner.child:
            with suppress(OSError), open(f"/proc/{child}/stat", "rb") as file:
                running = sum(map(int, file.read().rpartition(b")")[2].split()[11:13])) / os.sysconf("SC_CLK_TCK")
        return time.process_time() + ended.children_user + ended.children_system + running


def _is_model(result: Any) -> bool:
    made = result[0] if isinstance(result, tuple) and len(result) == 2 else result
    return is_module(made) or isinstance(made, (FunctionType, partial))


def _call_next(calls: Iterator[Callable[[], Any]]) -> Any:
    return next(calls)()


def _waiting(runner: Runner) -> Runner:
    def waited(call: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: settled(call())

    call_on = runner.call_on
    return replace(runner, call=waited(runner.call), call_on=call_on and (lambda inputs: waited(call_on(inputs))))
