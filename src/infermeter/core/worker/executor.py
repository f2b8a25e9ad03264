"""Answers the requests that make calls: the first call, the timed blocks, and the calls after the timing."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from types import FunctionType
from typing import Any

from infermeter.core.exchange.sketches import Sketch
from infermeter.core.spec import messages as m
from infermeter.core.spec.messages import Samples, Wanted
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.calls import Call, Calls
from infermeter.core.worker.consistency import CallChecker
from infermeter.core.worker.outputs import inspect_output
from infermeter.core.worker.pending import is_pending, wait_for_result
from infermeter.core.worker.placement import move_to
from infermeter.core.worker.repeating import Snapshot, detect_answer_cache
from infermeter.devices.cpu import activity
from infermeter.devices.cpu.clock import time_transfer
from infermeter.errors import Unsupported
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Inputs, is_module
from infermeter.sources.seeding import seed_everything
from infermeter.workloads.interface import Prepared

_MAX_LEAD_IN_SAMPLES = 10_000
_SAMPLES_FOR_USUAL_CALL = 64
_INPUTS_COPIED = (
    "A call changes its inputs, so each timed call got a new copy of them, made outside the timing. "
    "A copy lies elsewhere in memory, so do not trust a small difference."
)
_INPUTS_NOT_COPIED = (
    "A call changes its inputs, so later calls did not work on the values that you gave. Copy them inside the call."
)
_RETURNS_A_MODEL = (
    "The function returns a model, so building it would be timed. Pass what it returns, or its name as "
    "file.py:function. To time the building, wrap it in a lambda."
)


class CallExecutor:
    """Takes one prepared case through its calls. The workload's sampler decides how a block is timed.

    `barrier` is given only to a rank, and waits for the other ranks.
    """

    def __init__(self, prepared: Prepared, seed: int, is_live: bool, barrier: Callable[[], Any] | None) -> None:
        self._prepared = prepared
        self._sampler = prepared.sampler
        self._process = prepared.process
        self._calls = Calls(prepared.runner, prepared.sequence, is_live)
        self._seed = seed
        self._is_live = is_live
        self._barrier = barrier
        self._first_call_peak = 0
        self._first_call_seconds = 0.0
        self._usual_call_seconds = 0.0
        #: Holds the result of the latest watched call, which saves one more long call for the sake of its output.
        self._kept_result: list[Any] = []
        #: Where sides are compared: the first call's output in brief.
        self.first_sketch: Sketch | None = None

    @property
    def runner(self) -> Runner:
        """The runner that makes the calls. It may be started anew after the first one."""
        return self._calls.runner

    @property
    def turns(self) -> str | None:
        """How this side may take turns with others within one sample, if it can."""
        if self._barrier or not self._process.is_the_worker:
            return None
        return self._sampler.turns(self._calls)

    @property
    def can_repeat(self) -> bool:
        """Whether each call gets the same inputs, and gives an output that can be read."""
        return self._calls.checker is not None

    @property
    def private_inputs(self) -> Inputs | None:
        """The program's own inputs if they come from the user's data, whose words no stored message may hold."""
        return self._prepared.example if self._prepared.sequence else None

    def consistency(self) -> m.Consistency:
        """Return what the checks of this worker's calls have shown."""
        checker = self._calls.checker
        return checker.tally.consistency() if checker else m.Consistency()

    def original_inputs(self) -> Inputs | None:
        """Return the program's own inputs, as they were before any call changed them."""
        return self._calls.copy_inputs() if self._calls.copy_inputs else self._prepared.example

    def next_call(self) -> Call:
        """Return the next call, with everything done that must come before it."""
        return self._sampler.next_call(self._calls)

    def cpu_seconds(self) -> float:
        """Return the CPU time that the work has used so far."""
        return self._process.cpu_seconds()

    def first_call(self, request: m.FirstCall) -> m.Called:
        """Make and time the first call, look at its output, and get ready for the later calls."""
        snapshot = self._snapshot_inputs() if request.checks_inputs else None
        if not self._is_live:
            seed_everything(self._seed)
            self._process.reset_peak_memory()
        may_be_brief = request.may_be_brief and not (self._prepared.sequence or self._barrier)
        with self.runner.context():
            self._sampler.before_call()
            self._wait_for_ranks()
            start = time.perf_counter()
            first = self._sampler.first_call(self._calls, may_be_brief)
            end = time.perf_counter()
            result, whole_seconds = first.result, first.whole_seconds
            must_wait = is_pending(result)
            if must_wait:
                result = wait_for_result(result)
                end = time.perf_counter()
            self._first_call_seconds = end - start
            self._first_call_peak = self._process.peak_memory()
            findings = self._examine_first_result(result, request)
        del result, first  # later peaks must not hold this output
        if snapshot:
            findings.update(self._handle_changed_inputs(snapshot))
        if not self._is_live:
            if request.round:  # or a call whose time is random would take the same times in every round
                seed_everything((self._seed + request.round) % 2**31)
            self._process.reset_peak_memory()
        review = self.runner.review("first_call").merged(Setup(findings=findings))
        if self._prepared.restart:
            self._calls.runner = self._prepared.restart()
        if must_wait:
            self._calls.runner = _settling_results(self.runner)
        seconds = max(self._first_call_seconds, 1e-9)
        return m.Called(seconds, self._first_call_peak, review, whole_seconds, "inputs_changed" in findings)

    def _wait_for_ranks(self) -> None:
        """Wait until the other ranks have come this far, if there are any."""
        if self._barrier:
            self._barrier()

    def _snapshot_inputs(self) -> Snapshot | None:
        """Remember the inputs of the user's own callable, to see whether a call changes them."""
        inputs = self._prepared.inputs
        if inputs and any(inputs) and not self._barrier:
            return Snapshot(inputs)
        return None

    def _examine_first_result(self, result: Any, request: m.FirstCall) -> dict[str, str]:
        """Save the first output and begin to check later ones against it, as asked. Return the findings."""
        is_compared = self._prepared.evidence is None
        findings = {}
        if request.inspect:
            findings = self._inspect(result, request.outputs if is_compared else None)
        if request.sketch and is_compared:
            with suppress(Exception):  # an odd output must not cost the measurement. `inspect_output` reports it.
                self.first_sketch = Sketch.of(self._to_host(result))
                self._calls.checker = CallChecker(self.first_sketch, Path(request.sketch), self._to_host)
        if self._prepared.may_be_factory and _is_model(result):
            raise Unsupported(_RETURNS_A_MODEL)
        return findings

    def _handle_changed_inputs(self, snapshot: Snapshot) -> dict[str, str]:
        """If the first call changed its inputs, give later calls copies where that is possible. Return the finding."""
        if not snapshot.has_changed():
            snapshot.close()
            return {}
        # Live sides may share their inputs, which the other side would then find changed.
        if self.runner.call_on and not self._is_live and snapshot.can_copy():
            self._calls.copy_inputs = snapshot.copy
            return {"inputs_changed": _INPUTS_COPIED}
        snapshot.close()
        self._calls.checker = None  # later calls work on other values, and rightly give other outputs
        return {"inputs_changed": _INPUTS_NOT_COPIED}

    def take_block(self, request: m.TakeBlock) -> m.Taken:
        """Take one block of samples."""
        if request.core is not None:
            move_to(request.core)
        with self.runner.context():
            if request.watch:
                return self._take_watched_block(request)
            wanted = request.wanted
            dropped = self._lead_in(request)
            self._wait_for_ranks()
            if wanted.seconds is not None:
                wanted = replace(wanted, seconds=wanted.seconds - sum(dropped) * wanted.calls)
            if request.brief:
                samples = self._sampler.sample_briefly(self._calls, wanted)
            else:
                samples = self._sampler.sample(self._calls, wanted)
        return self._reply(samples, dropped)

    def _lead_in(self, request: m.TakeBlock) -> list[float]:
        """Take the samples that are dropped before a block, and return their seconds."""
        if request.lead_in:
            wanted = replace(request.wanted, most=_MAX_LEAD_IN_SAMPLES, seconds=request.lead_in, inputs=None)
        elif request.drop:
            wanted = replace(request.wanted, most=1, seconds=None, inputs=None)
        else:
            return []
        return self._sampler.lead_in(self._calls, wanted)

    def _calls_for(self, wanted: Wanted) -> Iterator[Call]:
        """Yield one call for each sample that is wanted, with its inputs in place."""
        if wanted.inputs:
            return self._calls.on_sequence(wanted.inputs)
        return (self.next_call() for _ in range(wanted.most))

    def _take_watched_block(self, request: m.TakeBlock) -> m.Taken:
        """Stamp the start and end of each call, and note what the process did, as slices of time need."""
        stamps = []
        threads_before = activity.thread_times()
        reads_clock = False
        watching_seconds = 0.0
        checker = None if request.wanted.inputs else self._calls.checker
        for call in self._calls_for(request.wanted):
            self._kept_result = []
            start = time.perf_counter()
            if request.probe:
                reads_clock, watching_seconds = activity.watch_clock_reads(call)
            else:
                self._kept_result = [call()]
            end = time.perf_counter()
            stamps.append([start, end])
            if checker and self._kept_result:
                checker.check(self._kept_result[0], end - start)
        if request.wanted.inputs:
            self._kept_result = []
        busiest_thread, all_threads = activity.busy_seconds_since(threads_before)
        holds_device = request.probe and activity.holds_accelerator()
        reply = self._reply(Samples([end - start for start, end in stamps]), [])
        observed = m.Activity(busiest_thread, all_threads, holds_device, reads_clock, watching_seconds)
        return replace(reply, stamps=stamps, activity=observed)

    def take_turn(self, request: m.TakeTurn) -> m.Taken | None:
        """Go on with a sample for some steps. The reply is None until the sample is whole."""
        if request.core is not None:
            move_to(request.core)
        with self.runner.context():
            samples = self._sampler.take_turn(self._calls, request)
        return self._reply(samples, []) if samples else None

    def _reply(self, samples: Samples, dropped: list[float]) -> m.Taken:
        """Return a block, with the CPU time, the core and the memory in use after it."""
        is_under_load = samples.rate or samples.concurrency
        if samples.values and not is_under_load:
            self._usual_call_seconds = median(islice(samples.values, _SAMPLES_FOR_USUAL_CALL))
        if self._is_live:
            return m.Taken(samples, dropped, self.cpu_seconds())
        sizes = {"host": self._process.private_memory(), "device": self.runner.device.memory_in_use()}
        known_sizes = {place: size for place, size in sizes.items() if size}
        core = self._process.core()
        return m.Taken(samples, dropped, self.cpu_seconds(), core, known_sizes or None)

    def finish(self, request: m.Finish) -> m.Finished:
        """Read the peaks of memory, and only then make the calls that would disturb them."""
        peak = max(self._first_call_peak, self._process.peak_memory())
        device_peaks = self.runner.device.peak_memory()
        may_call_again = not (self._is_live or self._barrier)
        with self.runner.context():
            peak = self._process.final_peak_memory(peak, self.call_once if may_call_again else None)
        if self._calls.copy_inputs:  # the copies are ours, so only the first call's peak is the program's
            peak = self._first_call_peak
        late_parts = self._sampler.late_parts()
        setup = self.runner.review(request.phase)
        if request.inspect:
            with self.runner.context():
                setup = setup.merged(self._final_checks(request.outputs))
        return m.Finished(peak, setup, device_peaks, late_parts, self.consistency())

    def call_once(self) -> Any:
        """Make one untimed call, and return its result."""
        return self.next_call()()

    def _final_checks(self, output_file: str | None) -> Setup:
        """Run the checks that take calls of their own, and so are made in one process only."""
        runner = self.runner
        inputs = self._prepared.inputs
        setup = runner.audit()
        if output_file or self._prepared.evidence is None:
            setup.findings.update(self._inspect(self._late_result(), output_file))
            if runner.transfers and not self._barrier:  # ranks would not agree on how many calls that takes
                setup.phases["output_transfer"] = time_transfer(runner.call, runner.to_host)
        if inputs and runner.call_on and not (self._calls.copy_inputs or self._barrier):
            message = detect_answer_cache(
                runner.call, runner.call_on, inputs, self._first_call_seconds, self._usual_call_seconds
            )
            if message:
                setup.findings["repeat_is_cheap"] = message
        return setup

    def _late_result(self) -> Any:
        """Return an output from after the timing, to compare between sides."""
        if self._prepared.evidence:
            return self._prepared.evidence()
        if self._kept_result:
            return self._kept_result.pop()
        return self.call_once()

    def _to_host(self, result: Any) -> Any:
        """Copy a result to the host, through whichever runner is the current one."""
        return self.runner.to_host(result)

    def _inspect(self, result: Any, output_file: str | None) -> dict[str, str]:
        """Return the findings on an output, and save it if there is a file to save it in."""
        return inspect_output(self._to_host(result), output_file, self.private_inputs)


def _is_model(result: Any) -> bool:
    """Return whether a call's result looks like what a factory returns: a model, alone or with its inputs."""
    is_pair = isinstance(result, tuple) and len(result) == 2
    model = result[0] if is_pair else result
    return is_module(model) or isinstance(model, (FunctionType, partial))


def _settling_results(runner: Runner) -> Runner:
    """Return a runner whose calls wait for the futures, generators or coroutines that they return."""

    def settling(call: Call) -> Call:
        return lambda: wait_for_result(call())

    call_on = runner.call_on
    if call_on is None:
        return replace(runner, call=settling(runner.call))
    return replace(runner, call=settling(runner.call), call_on=lambda inputs: settling(call_on(inputs)))
