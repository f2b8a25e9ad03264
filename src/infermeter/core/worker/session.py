"""What a worker can be asked, and how it answers."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from infermeter.core.exchange import protocol
from infermeter.core.spec import messages as m
from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.core.text.private import without_words_of
from infermeter.core.worker import binding
from infermeter.core.worker.executor import CallExecutor
from infermeter.core.worker.interpreter import describe_interpreter
from infermeter.core.worker.layout import fill_holes, shuffle_heap
from infermeter.core.worker.redirect import Redirect
from infermeter.errors import CommandFailed, Unsupported, UsageError
from infermeter.runtimes.interface import Checks, runtime_of
from infermeter.runtimes.runner import Runner
from infermeter.sources.interface import HostsWorker, Outlines, load_source
from infermeter.sources.program import Loaded
from infermeter.workloads.interface import (
    DrivesItself,
    Job,
    Prepared,
    ReadsOwnData,
    Releases,
    Workload,
    WritesOwnInputs,
    workload,
)

if TYPE_CHECKING:
    from infermeter.core.worker.judging import Judge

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
        self._calling: CallExecutor
        self._prepared: Prepared | None = None
        self._seed: int | None = None
        #: The workloads whose cases this process has worked on.
        self._workloads: set[Workload] = set()
        #: For code that calls us and cannot return yet, as pytest does. It sends the reply to the present request, and
        #: answers later ones from there, until one of the given kind comes. That one's reply is then still owed.
        self.converse: Callable[[object, type | None], Any]
        self._judge: Callable[[], Judge] | None = None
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
            return self._without_real_inputs(_fault(error), request)

    def _without_real_inputs(self, fault: m.Fault, request: m.Request[Any]) -> m.Fault:
        """An exception may quote the input that it was raised on, and a failure is stored."""
        prepared = self._prepared
        if not (prepared and prepared.sequence):
            return fault
        places = request.wanted.inputs if isinstance(request, m.TakeBlock) else None
        inputs = [prepared.example, *(prepared.sequence[place] for place in places or ())]
        error_type, colon, detail = fault.message.partition(":")
        return replace(fault, message=error_type + colon + without_words_of(detail, inputs))

    def _job(self, task: m.Task) -> Job:
        self._workloads.add(workload(task.case.workload))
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
        from infermeter.core.worker import ranks

        self._torchrun = self._torchrun or ranks.launch(request.count, request.address, request.folder)
        if (status := self._torchrun.poll()) is not None:
            raise RuntimeError(f"torchrun ended with status {status}, before every rank had started")

    @_answers(m.Join)
    def _join(self, request: m.Join) -> None:
        from infermeter.core.worker import ranks

        self._barrier = ranks.join(request.folder, request.device, request.timeout)

    @_answers(m.Build)
    def _build(self, request: m.Build) -> None:
        from infermeter.workloads.command.worker import Command

        os.chdir(request.folder)
        Command(request.command, {}, quiet=False).run()

    @_answers(m.TryTests)
    def _try_tests(self, request: m.TryTests) -> dict[str, str]:
        from infermeter.workloads.pytest_suite.worker import suite as pytest_suite

        return pytest_suite.collected().try_all()

    @_answers(m.Describe)
    def _describe(self, request: m.Describe) -> dict[str, Any]:
        return describe_interpreter()

    @_answers(m.Preload)
    def _preload(self, request: m.Preload) -> None:
        if isinstance(source := load_source(request.task.source), HostsWorker):
            source.within(lambda: self.converse(None, None))
        gc.disable()  # importing makes little garbage, and looking for it takes a third of the time
        try:
            load_source(request.task.source).preload(request.task.case)
            workload(request.task.case.workload)
        finally:
            gc.freeze()
            gc.enable()

    @_answers(m.PreloadRuntime)
    def _preload_runtime(self, request: m.PreloadRuntime) -> None:
        if isinstance(runtime := runtime_of(request.case), Checks):
            runtime.check(request.case)

    @_answers(m.Check)
    def _check(self, request: m.Check) -> list[str | None]:
        return [workload(case.workload).check(request.source, case, request.free) for case in request.cases]

    @_answers(m.ReadData)
    def _read_data(self, request: m.ReadData) -> bool:
        from infermeter.core.building.program import read_data

        module, job = workload(request.task.case.workload), self._job(request.task)
        return bool(module.read_data(job) if isinstance(module, ReadsOwnData) else read_data(job))

    @_answers(m.WriteInputs)
    def _write_inputs(self, request: m.WriteInputs) -> None:
        from infermeter.core.building.program import write_inputs

        module, job = workload(request.task.case.workload), self._job(request.task)
        if isinstance(module, WritesOwnInputs):
            module.write_inputs(job, Path(request.path))
        else:
            write_inputs(job, Path(request.path))

    @_answers(m.Download)
    def _download(self, request: m.Download) -> m.Downloaded:
        from infermeter.sources.downloading import progress

        return progress(request.task)

    @_answers(m.Load)
    def _load(self, request: m.Load) -> None:
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # a thread pool would not survive a fork
        self._loaded = load_source(request.task.source).load(request.task.case)

    @_answers(m.Convert)
    def _convert(self, request: m.Convert) -> m.Conversion | None:
        return workload(request.task.case.workload).convert(self._job(request.task), Path(request.inputs))

    @_answers(m.ListOperators)
    def _list_operators(self, request: m.ListOperators) -> list[dict[str, Any]]:
        from infermeter.workloads.op.worker.listing import entries

        return entries(self._job(request.task))

    @_answers(m.RecordLayers)
    def _record_layers(self, request: m.RecordLayers) -> None:
        from infermeter.workloads.layers.worker import errors

        errors.record(self._job(request.task), request.rows, request.runtime, Path(request.folder))

    @_answers(m.CompareLayers)
    def _compare_layers(self, request: m.CompareLayers) -> m.LayerErrors:
        from infermeter.workloads.layers.worker import errors

        return errors.compare(self._job(request.task), request.rows, Path(request.folder))

    @_answers(m.CheckSaving)
    def _check_saving(self, request: m.CheckSaving) -> str:
        from infermeter import shipping

        return shipping.check(self._job(request.task))

    @_answers(m.Save)
    def _save(self, request: m.Save) -> m.Saved:
        from infermeter import shipping

        return shipping.save(self._job(request.task), Path(request.folder), request.weights, request.is_timed)

    @_answers(m.FindTraits)
    def _find_traits(self, request: m.FindTraits) -> m.Traits:
        from infermeter.sources.traits import traits_of

        source, case = load_source(request.task.source), request.task.case
        if isinstance(source, Outlines):
            return traits_of(*source.outline(case))
        return traits_of(source.build(case, self._loaded or source.load(case)).function, None)

    @_answers(m.Release)
    def _release(self, request: m.Release) -> None:
        self._calling, self._judge = CallExecutor(Prepared(Runner(tuple), Setup()), 0, self._live, None), None
        self._prepared = None
        gc.collect()
        gc.freeze()  # so that the next collection need not look at what has been imported
        for module in self._workloads:
            if isinstance(module, Releases):
                module.release()

    @_answers(m.Prepare)
    def _prepare(self, request: m.Prepare) -> m.Ready:
        case = request.task.case
        if not self._live:
            shuffle_heap()
        module, job = workload(case.workload), self._job(request.task)
        if not isinstance(module, DrivesItself):
            return self._ready(module.prepare(job, request.conversion, request.fingerprint), case)
        replies = []
        module.drive(job, lambda made: replies.append(self.answer(self.converse(self._ready(made, case), m.Finish))))
        return cast(m.Ready, replies[0])  # by now it is the reply to `Finish` that is owed

    def _ready(self, prepared: Prepared, case: Case) -> m.Ready:
        if not self._live:
            fill_holes()
        self._calling = CallExecutor(prepared, case.seed or 0, self._live, self._barrier)
        self._prepared, self._seed = prepared, None if self._live else case.seed or 0
        self._judge = prepared.judge and cache(prepared.judge)
        if prepared.sequence and not prepared.runner.call_on:
            raise Unsupported(f"The {case.runtime} runtime cannot take other inputs from call to call. Use another.")
        bound = {"cpus": binding.spelt(os.sched_getaffinity(0))} if case.cpus or case.numa_node is not None else {}
        setup = prepared.setup.merged(Setup(used=bound))
        return m.Ready(setup, prepared.runner.device.uuid, len(prepared.sequence), self._calling.turns)

    @_answers(m.FirstCall)
    def _first_call(self, request: m.FirstCall) -> m.Called:
        called = self._calling.first_call(request)
        return replace(called, setup=called.setup.merged(self._shared_builds())) if request.inspect else called

    @_answers(m.CheckOutputs)
    def _check_outputs(self, request: m.CheckOutputs) -> m.CheckedOutputs:
        from infermeter.core.worker.output_checker import OutputChecker

        assert self._prepared
        return OutputChecker(self._calling, self._prepared, self._seed, request).run()

    @_answers(m.TakeBlock)
    def _take_block(self, request: m.TakeBlock) -> m.Taken:
        return self._calling.take_block(request)

    @_answers(m.TakeTurn)
    def _take_turn(self, request: m.TakeTurn) -> m.Taken | None:
        return self._calling.take_turn(request)

    @_answers(m.Answer)
    def _answer(self, request: m.Answer) -> m.Answered:
        if not self._judge:
            raise Unsupported("this workload cannot be judged on real inputs. Use infermeter run")
        return self._judge()(request)

    @_answers(m.CheckLabels)
    def _check_labels(self, request: m.CheckLabels) -> None:
        if self._judge:
            self._judge().check_labels()

    @_answers(m.Profile)
    def _profile(self, request: m.Profile) -> m.Profiled:
        from infermeter.core.worker.profiling import profile

        return profile(self._calling.runner, self._calling.call_once, request.runtime)

    @_answers(m.Review)
    def _review(self, request: m.Review) -> m.Reviewed:
        return m.Reviewed(self._calling.runner.review(request.phase), self._calling.cpu_seconds())

    @_answers(m.Finish)
    def _finish(self, request: m.Finish) -> m.Finished:
        finished = self._calling.finish(request)
        return replace(finished, setup=finished.setup.merged(self._shared_builds())) if request.inspect else finished

    def _shared_builds(self) -> Setup:
        """Report code that ran in place of the revision's own. The controller then fails the side."""
        programs = self._prepared.programs if self._prepared else ()
        if self._redirect and (copies := self._redirect.installed_copies()):
            message = (
                f"{copies[0]} was imported from an installed copy, and not from the revision. "
                "Install it with pip install -e."
            )
        elif self._redirect and (shared := self._redirect.shared_builds(programs)):
            message = (
                f"{shared[0]} was built in the working tree, and not from the revision. "
                "Give --build COMMAND to build each revision."
            )
        else:
            return Setup()
        return Setup(findings={"shared_build": message})


def _fault(error: BaseException) -> m.Fault:
    import traceback

    told = error
    while isinstance(told, ImportError) and (
        cause := told.__cause__ or (not told.__suppress_context__ and told.__context__)
    ):
        told = cause  # libraries wrap a failed import in a guess of their own
    message = f"{type(error).__name__}: {error}".strip(": ")[:_LONGEST_MESSAGE]
    if told is not error and str(told) not in message:
        message = f"{type(told).__name__}: {told}"[: _LONGEST_MESSAGE // 2] + f" (which led to {message})"
        error = told
    ours = os.path.dirname(os.path.dirname(__file__))
    where = [
        f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith((os.path.join(ours, "worker"), "<frozen"))
    ]
    # Libraries often wrap the allocator's error in one of their own.
    texts = [message, repr(error.__cause__), repr(error.__context__)]
    kind = "out_of_memory" if any(map(protocol.OUT_OF_MEMORY.search, texts)) else "exception"
    return m.Fault(kind, message, [] if isinstance(error, CommandFailed) else where[-_MOST_FRAMES:])
