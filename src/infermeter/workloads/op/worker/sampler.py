"""Takes an operator's samples: several short calls to each, on fresh inputs, with the caches hot or cold."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import median
from time import perf_counter
from typing import Any, Protocol

from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Samples, Wanted
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.calls import Call, Calls
from infermeter.core.worker.sampler import Sampler
from infermeter.devices.cpu.clock import time_batch, time_calls
from infermeter.devices.device import HOST, BatchTime, BatchTimer, Device
from infermeter.errors import Unsupported
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Program
from infermeter.workloads.op.worker.inputs import FreshCalls

#: A call that writes into its inputs needs a copy of them, and a sample's copies must all stay in the caches.
_FEWER_CALLS_WITH_COPIES = 10


def _nothing() -> None:
    """Do nothing. The time of calling this is the cost of the timing loop itself."""


class CallSource(Protocol):
    """Gets the calls of an operator or a kernel ready, outside the timed span."""

    #: Whether several calls can be ready at once.
    can_copy_inputs: bool

    @property
    def reusable_call(self) -> Call | None:
        """Return the call that can simply be repeated, or None if each call needs its inputs put in place."""

    def calls(self, count: int) -> list[Call]:
        """Return this many calls. Each may be made once."""


class OperatorSampler(Sampler):
    """Times an operator, whose calls may be far too short to time one by one."""

    def __init__(self, case: Case, runner: Runner, fresh: CallSource, device: Device = HOST) -> None:
        """`device` is the one that the calls of `fresh` leave work queued on. It is the host if they wait for it."""
        if case.cache == "cold" and device is HOST and runner.device.uuid:
            raise Unsupported("Only torch can empty a GPU's cache. Leave --cache out.")
        self._plain_runner = runner
        self._fresh = fresh
        self._device = device
        self._timer = device.batch_timer(fresh.calls, as_graph=case.graph)
        self._flush = device.cache_flusher() if case.cache == "cold" else None
        self._flush_seconds = time_batch([self._flush] * 2) / 2 if self._flush else 0.0
        self._calls_per_sample = 1

    def runner(self) -> Runner:
        """Return the runner that goes with this sampler. Its call gets fresh inputs, and waits for the device."""
        setup = self._plain_runner.setup.merged(Setup(reasons=self._why_no_energy()))
        return replace(self._plain_runner, call=self._call, setup=setup, review=self._review, context=self._context)

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Take a block. With cold caches, or written inputs that cannot be copied, each sample is a single call."""
        needs_cold_caches = self._flush is not None and wanted.timed
        if needs_cold_caches or not self._fresh.can_copy_inputs:
            self._calls_per_sample = 1
        elif self._fresh.reusable_call:
            self._calls_per_sample = self._timer.batch_size(wanted.calls)
        else:
            self._calls_per_sample = self._timer.batch_size(math.ceil(wanted.calls / _FEWER_CALLS_WITH_COPIES))
        if wanted.seconds is not None:
            wanted = replace(wanted, seconds=max(wanted.seconds, 1e-9))
        return self._take(self._fresh, self._timer, wanted)

    def _take(self, fresh: CallSource, timer: BatchTimer, wanted: Wanted) -> Samples:
        """Time the calls of `fresh`. Only timed blocks get cold caches."""
        count = self._calls_per_sample
        flush = self._flush if wanted.timed else None
        skipped_flush_seconds = 0.0 if flush else self._flush_seconds
        if fresh.reusable_call and not flush and self._device is HOST:
            values = time_calls(fresh.reusable_call, wanted.most, wanted.seconds, count)
            return Samples(values, {}, sum(values) * count, median(values) + skipped_flush_seconds, count)
        times: list[BatchTime] = []
        began = perf_counter()
        while True:
            times.append(timer.time(count, flush, read_device_clock=wanted.timed))
            spent = perf_counter() - began
            spent_after_next = spent + spent / len(times)
            if len(times) >= wanted.most or spent_after_next > (wanted.seconds or math.inf):
                break
        device_seconds = [[batch.device / count] for batch in times if batch.device]
        parts = {"device_time": device_seconds} if device_seconds else {}
        values = [batch.wall / count for batch in times]
        return Samples(values, parts, spent, spent / len(times) + skipped_flush_seconds, count)

    def _review(self, phase: str) -> Setup:
        """After the timing, add what the same loop takes around a call that does nothing."""
        setup = self._plain_runner.review(phase)
        if phase != "timed":
            return setup
        idle = FreshCalls(Program(_nothing))
        wanted = Wanted(3 if self._flush else 9, None, self._calls_per_sample, 0, timed=True)
        samples = self._take(idle, self._device.batch_timer(idle.calls), wanted)
        return setup.merged(Setup(readings={"loop_overhead": median(samples.values)}))

    def _call(self) -> Any:
        """Make one call on fresh inputs, and wait for it."""
        (call,) = self._fresh.calls(1)
        result = call()
        self._device.wait()
        return result

    @contextmanager
    def _context(self) -> Iterator[None]:
        """Enter the runtime's settings and the timer's, and restore the inputs afterwards."""
        with self._plain_runner.context(), self._timer.context():
            yield
        self._fresh.calls(1)  # A live object's inputs are the user's.

    def _why_no_energy(self) -> dict[str, str]:
        """Return why energy cannot be measured, if so. The clock leaves out work between calls; a counter cannot."""
        if self._flush:
            between_calls = "emptying the caches"
        elif not self._fresh.reusable_call:
            between_calls = "putting its inputs in place"
        else:
            return {}
        return dict.fromkeys(("cpu_energy", "ram_energy", "gpu_energy"), f"a counter would count {between_calls} too")
