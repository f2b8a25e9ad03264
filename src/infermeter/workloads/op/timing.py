"""An operator's samples: several calls to each where they are short, on fresh inputs, with the caches hot or cold."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from statistics import median
from time import perf_counter, perf_counter_ns
from typing import Any

from infermeter.errors import Unsupported
from infermeter.meters.clock import time_calls
from infermeter.models import Program
from infermeter.runtimes import Runner, Samples, Setup, Wanted
from infermeter.spec.case import Case
from infermeter.workloads.op.flushing import flusher
from infermeter.workloads.op.inputs import Fresh

_Calls = list[Callable[[], Any]]
# On a GPU a sample ends with one wait, of some microseconds. The launches must fit in the driver's queue.
_GPU_SAMPLE, _MOST_LAUNCHES = 2e-3, 200
# Above any GPU's clock, so that a sleep of this many cycles a second is never too short.
_CYCLES = 3e9


def _nothing() -> None:
    """The loop's own cost is that of calling this."""


def _span(calls: _Calls, wait: Callable[[], Any] | None = None) -> float:
    start = perf_counter_ns()
    for call in calls:
        call()
    if wait:
        wait()
    return max(1, perf_counter_ns() - start) / 1e9


class _Host:
    def __init__(self, fresh: Fresh, flush: Callable[[], Any] | None) -> None:
        self.fresh, self.flush = fresh, flush

    def context(self) -> AbstractContextManager[None]:
        return nullcontext()

    def count(self, wanted: Wanted) -> int:
        """Each call that writes needs a copy of its own, and those must stay in the caches."""
        return wanted.calls if self.fresh.call else math.ceil(wanted.calls / 10)

    def take(self, count: int, cold: bool, timed: bool) -> tuple[float, float | None]:
        """Seconds for `count` calls: by the host's clock, and if they are `timed` by the device's."""
        return _span(self.ready(count, cold)), None

    def ready(self, count: int, cold: bool) -> _Calls:
        calls = self.fresh.calls(count)
        if cold and self.flush:
            self.flush()
        return calls


class _Gpu(_Host):
    def __init__(self, fresh: Fresh, flush: Callable[[], Any] | None, graph: bool) -> None:
        import torch

        super().__init__(fresh, flush)
        self._cuda, self._graphs = torch.cuda, dict[int, Any]() if graph else None
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        self._count = 0
        # The default stream cannot be captured, and a backward pass runs on the stream of its forward pass.
        # So with a graph all calls are made on this one, the first included.
        self._stream = torch.cuda.Stream() if graph else None

    @contextmanager
    def context(self) -> Iterator[None]:
        if self._stream is None:
            yield
            return
        self._cuda.synchronize()
        with self._cuda.stream(self._stream):
            yield
        self._cuda.synchronize()

    def count(self, wanted: Wanted) -> int:
        if not self._count:
            once = min(_span(self.fresh.calls(1), self._cuda.synchronize) for _ in range(3))
            self._count = min(_MOST_LAUNCHES, math.ceil(_GPU_SAMPLE / once))
        return self._count

    def ready(self, count: int, cold: bool) -> _Calls:
        if self._graphs is not None and count not in self._graphs:
            self._graphs[count] = self._captured(self.fresh.calls(count))
        calls = super().ready(count, cold)
        self._cuda.synchronize()
        return calls if self._graphs is None else [self._graphs[count].replay]

    def _captured(self, calls: _Calls) -> Any:
        graph = self._cuda.CUDAGraph()
        try:
            with self._cuda.graph(graph, stream=self._stream):
                _span(calls)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise Unsupported(f"The operator cannot be captured in a CUDA graph: {cause}. Leave --graph out.") from None
        return graph

    def take(self, count: int, cold: bool, timed: bool) -> tuple[float, float | None]:
        wall = _span(self.ready(count, cold), self._cuda.synchronize)
        if not timed:  # an energy counter would count the calls below, and the sleep
            return wall, None
        calls, (start, end) = self.ready(count, cold), self._events
        # The device sleeps until all the launches are queued, so the events see no time between them.
        self._cuda._sleep(int(min(1.5 * wall, 0.01) * _CYCLES))
        start.record()
        _span(calls)
        end.record()
        end.synchronize()
        return wall, max(start.elapsed_time(end) / 1e3, 1e-9)


def timed(case: Case, runner: Runner, fresh: Fresh, gpu: Any) -> Runner:
    """`gpu` is the torch device that the calls leave work queued on."""
    if case.cache == "cold" and not gpu and runner.device_uuid:
        raise Unsupported("Only torch can empty a GPU's cache. Leave --cache out.")
    flush = flusher(gpu) if case.cache == "cold" else None
    timer = _Gpu(fresh, flush, case.graph) if gpu else _Host(fresh, flush)
    extra = _span([flush] * 2) / 2 if flush else 0.0
    count = 1

    def take(timer: _Host, wanted: Wanted) -> Samples:
        """Only timed calls need cold caches."""
        cold = bool(flush) and wanted.timed
        if timer.fresh.call and not cold and not gpu:
            values = time_calls(timer.fresh.call, wanted.most, wanted.seconds, count)
            return Samples(values, {}, sum(values) * count, median(values) + extra, count)
        spans: list[tuple[float, float | None]] = []
        began, spent = perf_counter(), 0.0
        while not spans or (len(spans) < wanted.most and spent + spent / len(spans) <= (wanted.seconds or math.inf)):
            spans.append(timer.take(count, cold, wanted.timed))
            spent = perf_counter() - began
        parts = {"device_time": [[device / count] for _, device in spans if device]} if gpu and wanted.timed else {}
        return Samples(
            [wall / count for wall, _ in spans], parts, spent, spent / len(spans) + extra * (not cold), count
        )

    def sample(wanted: Wanted) -> Samples:
        nonlocal count
        count = timer.count(wanted) if fresh.has_copies and not (flush and wanted.timed) else 1
        return take(
            timer, replace(wanted, seconds=wanted.seconds if wanted.seconds is None else max(wanted.seconds, 1e-9))
        )

    def review(phase: str) -> Setup:
        if phase != "timed":
            return runner.review(phase)
        idle = Fresh(Program(_nothing))
        empty = take(
            _Gpu(idle, flush, False) if gpu else _Host(idle, flush), Wanted(3 if flush else 9, None, count, 0, True)
        )
        return runner.review(phase).merged(Setup(readings={"loop_overhead": median(empty.values)}))

    def call() -> Any:
        result = fresh.calls(1)[0]()
        if gpu:
            import torch

            torch.cuda.synchronize(gpu)
        return result

    @contextmanager
    def context() -> Iterator[None]:
        with runner.context(), timer.context():
            yield
        fresh.calls(1)  # a live object's inputs are the user's

    setup = runner.setup.merged(Setup(reasons=_no_energy(bool(flush), fresh)))
    return replace(runner, call=call, setup=setup, sample=sample, review=review, context=context)


def _no_energy(cold: bool, fresh: Fresh) -> dict[str, str]:
    """The clock leaves out what is done between calls. An energy counter cannot."""
    if fresh.call and not cold:
        return {}
    between = "emptying the caches" if cold else "restoring the inputs that it writes"
    return dict.fromkeys(("cpu_energy", "ram_energy", "gpu_energy"), f"a counter would count {between} too")
