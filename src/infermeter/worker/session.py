"""What a worker can be asked, and how it answers."""

from __future__ import annotations

import gc
import inspect
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from infermeter import models
from infermeter.errors import Unsupported, UsageError
from infermeter.exchange import protocol
from infermeter.meters import memory
from infermeter.meters.clock import time_calls, time_transfer
from infermeter.models import Inputs, Loaded
from infermeter.models.seeding import seed_everything
from infermeter.runtimes import Runner, Samples, Setup, sample_each
from infermeter.runtimes.loading import runtime_of
from infermeter.spec import messages as m
from infermeter.worker import binding
from infermeter.worker.interpreter import describe_interpreter
from infermeter.worker.layout import shuffle_heap
from infermeter.worker.outputs import inspect_output
from infermeter.worker.placement import current_core, move_to
from infermeter.worker.redirect import Redirect
from infermeter.workloads import Job, workload

_MOST_FRAMES = 8
_LONGEST_MESSAGE = 2000
_Reply = TypeVar("_Reply")
_HANDLERS: dict[type, Callable[..., Any]] = {}


def _answers(kind: type[m.Request[_Reply]]) -> Callable[[Callable[[Any, Any], _Reply]], None]:
    """mypy holds the method to the reply that its request names."""
    return lambda method: _HANDLERS.update({kind: method})


class Session:
    """The state of one worker. Given a live object, it runs in the user's own process."""

    def __init__(self, announce: Callable[[str], None], live: Loaded | None = None) -> None:
        self._announce = announce
        self._live = live is not None
        self._loaded = live
        self._redirect: Redirect | None = None
        self._runner: Runner
        self._restart: Callable[[], Runner] | None = None
        self._sequence: Sequence[Inputs] = ()
        self._judge: Callable[[], Callable[[m.Answer], m.Answered]] | None = None
        self._peak = 0
        self._seed = 0
        self._torchrun: Any = None
        #: Of a rank: where it waits for the others.
        self._barrier: Callable[[], Any] | None = None

    def answer(self, request: m.Request[_Reply], catch: type[BaseException] = BaseException) -> _Reply | m.Fault:
        """Whatever goes wrong becomes a reply."""
        try:
            reply: _Reply = _HANDLERS[type(request)](self, request)
            return reply
        except (UsageError, Unsupported) as error:
            return m.Fault("usage" if isinstance(error, UsageError) else "unsupported", str(error))
        except catch as error:
            return _fault(error)

    def _job(self, task: m.Task) -> Job:
        return Job(**vars(task), loaded=self._loaded, live=self._live, announce=self._announce)

    @_answers(m.Enter)
    def _enter(self, request: m.Enter) -> None:
        if request.cpus or request.node is not None:
            binding.bind(request.cpus, request.node)
        if request.redirect:
            self._redirect = Redirect(*request.redirect)
            self._redirect.install()

    @_answers(m.Launch)
    def _launch(self, request: m.Launch) -> None:
        from infermeter.worker import ranks

        self._torchrun = self._torchrun or ranks.launch(request.count, request.address, request.folder)
        if (status := self._torchrun.poll()) is not None:
            raise RuntimeError(f"torchrun ended with status {status}, before every rank had started")

    @_answers(m.Join)
    def _join(self, request: m.Join) -> None:
        from infermeter.worker import ranks

        self._barrier = ranks.join(request.folder, request.device, request.timeout)

    @_answers(m.Describe)
    def _describe(self, request: m.Describe) -> dict[str, Any]:
        return describe_interpreter()

    @_answers(m.Preload)
    def _preload(self, request: m.Preload) -> None:
        gc.disable()  # importing makes little garbage, and looking for it takes a third of the time
        try:
            models.source(request.task.source).preload(request.task.case)
            workload(request.task.case.workload)
        finally:
            gc.freeze()
            gc.enable()

    @_answers(m.PreloadRuntime)
    def _preload_runtime(self, request: m.PreloadRuntime) -> None:
        getattr(runtime_of(request.case), "check", lambda case: None)(request.case)

    @_answers(m.Check)
    def _check(self, request: m.Check) -> list[str | None]:
        return [workload(case.workload).check(request.source, case, request.free) for case in request.cases]

    @_answers(m.ReadData)
    def _read_data(self, request: m.ReadData) -> None:
        from infermeter.workloads.building import read_data

        read_data(self._job(request.task))

    @_answers(m.Download)
    def _download(self, request: m.Download) -> m.Downloaded:
        from infermeter.models.downloading import progress

        return progress(request.task)

    @_answers(m.Load)
    def _load(self, request: m.Load) -> None:
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # a thread pool would not survive a fork
        self._loaded = models.source(request.task.source).load(request.task.case)

    @_answers(m.Convert)
    def _convert(self, request: m.Convert) -> m.Conversion | None:
        return workload(request.task.case.workload).convert(self._job(request.task), Path(request.inputs))

    @_answers(m.ListOperators)
    def _list_operators(self, request: m.ListOperators) -> list[dict[str, Any]]:
        from infermeter.workloads.op.listing import entries

        return entries(self._job(request.task))

    @_answers(m.RecordLayers)
    def _record_layers(self, request: m.RecordLayers) -> None:
        from infermeter.workloads.layers import errors

        errors.record(self._job(request.task), request.rows, request.runtime, Path(request.folder))

    @_answers(m.CompareLayers)
    def _compare_layers(self, request: m.CompareLayers) -> m.LayerErrors:
        from infermeter.workloads.layers import errors

        return errors.compare(self._job(request.task), request.rows, Path(request.folder))

    @_answers(m.CheckSaving)
    def _check_saving(self, request: m.CheckSaving) -> str:
        from infermeter import shipping

        return shipping.check(self._job(request.task))

    @_answers(m.Save)
    def _save(self, request: m.Save) -> m.Saved:
        from infermeter import shipping

        return shipping.save(self._job(request.task), Path(request.folder), request.weights)

    @_answers(m.Release)
    def _release(self, request: m.Release) -> None:
        from infermeter.workloads.op import release

        self._runner, self._restart, self._peak = Runner(tuple), None, 0
        gc.collect()
        gc.freeze()  # so that the next collection need not look at what has been imported
        release()

    @_answers(m.Prepare)
    def _prepare(self, request: m.Prepare) -> m.Ready:
        case = request.task.case
        self._seed = case.seed or 0
        if not self._live:
            shuffle_heap()
        prepared = workload(case.workload).prepare(self._job(request.task), request.conversion, request.fingerprint)
        self._runner, self._restart, self._sequence = prepared.runner, prepared.restart, prepared.sequence
        self._judge = prepared.judge and cache(prepared.judge)
        if prepared.sequence and not prepared.runner.call_on:
            raise Unsupported(f"The {case.runtime} runtime cannot take other inputs from call to call. Use another.")
        bound = {"cpus": binding.spelt(os.sched_getaffinity(0))} if case.cpus or case.numa_node is not None else {}
        return m.Ready(prepared.setup.merged(Setup(used=bound)), prepared.runner.device_uuid, len(prepared.sequence))

    @_answers(m.FirstCall)
    def _first_call(self, request: m.FirstCall) -> m.Called:
        runner = self._runner
        if not self._live:
            seed_everything(self._seed)
            memory.reset_peak(runner.child)
        with runner.context():
            (self._barrier or tuple)()
            start = time.perf_counter()
            result = runner.call()
            seconds = time.perf_counter() - start
            self._peak = memory.peak(runner.child)
            findings = self._inspect(result, None if runner.evidence else request.outputs) if request.inspect else {}
        _refuse_lazy(result)
        del result
        if not self._live:
            memory.reset_peak(runner.child)
        review = runner.review("first_call")
        if self._restart:
            self._runner = self._restart()
        return m.Called(max(seconds, 1e-9), self._peak, review.merged(Setup(findings=findings)))

    @_answers(m.TakeBlock)
    def _take_block(self, request: m.TakeBlock) -> m.Taken:
        runner, wanted = self._runner, request.wanted
        if request.core is not None:
            move_to(request.core)
        with runner.context():
            dropped = time_calls(runner.call, 1, None, wanted.calls) if request.drop else []
            (self._barrier or tuple)()
            left = None if wanted.seconds is None else wanted.seconds - sum(dropped) * wanted.calls
            if wanted.inputs and runner.runner_on:
                samples = sample_each(map(runner.runner_on, map(self._sequence.__getitem__, wanted.inputs)), wanted)
            elif wanted.inputs and runner.call_on and not runner.sample:
                calls = (runner.call_on(self._sequence[place]) for place in wanted.inputs)
                samples = Samples([time_calls(call, 1, None, 1)[0] for call in calls])
            elif runner.sample:
                samples = runner.sample(replace(wanted, seconds=left))
            else:
                samples = Samples(time_calls(runner.call, wanted.most, left, wanted.calls), calls=wanted.calls)
        core = None if self._live or runner.child else current_core()
        return m.Taken(samples, dropped, _cpu_seconds(runner.child), core)

    @_answers(m.Answer)
    def _answer(self, request: m.Answer) -> m.Answered:
        if not self._judge:
            raise Unsupported("this workload cannot be judged on real inputs. Use infermeter run")
        return self._judge()(request)

    @_answers(m.Review)
    def _review(self, request: m.Review) -> m.Reviewed:
        return m.Reviewed(self._runner.review(request.phase), _cpu_seconds(self._runner.child))

    @_answers(m.Finish)
    def _finish(self, request: m.Finish) -> m.Finished:
        runner = self._runner
        peak, device_peaks = max(self._peak, memory.peak(runner.child)), runner.device_peaks()
        if not (self._live or self._barrier or runner.child):
            with runner.context():
                peak = max(peak, memory.peak_with_brief_children(runner.call))
        late_parts, setup = runner.late_parts(), runner.review(request.phase)
        copies = runner.transfers and not self._barrier  # ranks would not agree on how many calls that takes
        if request.inspect and runner.audit:
            with runner.context():
                setup = setup.merged(runner.audit())
        if request.inspect and (request.outputs or not runner.evidence):
            with runner.context():
                findings = self._inspect((runner.evidence or runner.call)(), request.outputs)
                phases = {"output_transfer": time_transfer(runner.call, runner.to_host)} if copies else {}
            setup = setup.merged(Setup(phases=phases, findings=findings))
        return m.Finished(peak, setup, device_peaks, late_parts)

    def _inspect(self, result: Any, path: str | None) -> dict[str, str]:
        findings = inspect_output(self._runner.to_host(result), path)
        if self._redirect and (shared := self._redirect.shared_builds()):
            findings["shared_build"] = (
                f"{shared[0]} is compiled code from the working tree, not from the revision. "
                "Build each revision into an environment of its own, and use --python."
            )
        return findings


def _refuse_lazy(result: Any) -> None:
    if inspect.isgenerator(result) or inspect.isawaitable(result) or inspect.isasyncgen(result):
        raise Unsupported(
            f"The call returns a {type(result).__name__}, so its work would not be timed. "
            "Wrap it in a function that runs it to its end."
        )


def _cpu_seconds(child: int | None) -> float:
    ended, running = os.times(), 0.0
    if child:
        with suppress(OSError), open(f"/proc/{child}/stat", "rb") as file:
            running = sum(map(int, file.read().rpartition(b")")[2].split()[11:13])) / os.sysconf("SC_CLK_TCK")
    return time.process_time() + ended.children_user + ended.children_system + running


def _fault(error: BaseException) -> m.Fault:
    import traceback

    message = f"{type(error).__name__}: {error}".strip(": ")[:_LONGEST_MESSAGE]
    ours = os.path.dirname(os.path.dirname(__file__))
    where = [
        f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith((os.path.join(ours, "worker"), "<frozen"))
    ]
    # Libraries often wrap the allocator's error in one of their own.
    texts = [message, repr(error.__cause__), repr(error.__context__)]
    kind = "out_of_memory" if any(map(protocol.OUT_OF_MEMORY.search, texts)) else "exception"
    return m.Fault(kind, message, where[-_MOST_FRAMES:])
