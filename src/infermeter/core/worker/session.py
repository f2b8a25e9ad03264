"""Answers each request that a worker can be sent."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from infermeter.core.spec import messages as m
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.saved import Saved
from infermeter.core.spec.setup import Setup
from infermeter.core.text.private import without_words_of
from infermeter.core.worker import binding
from infermeter.core.worker.executor import CallExecutor
from infermeter.core.worker.faults import fault_from
from infermeter.core.worker.interpreter import describe_interpreter
from infermeter.core.worker.layout import fill_holes, shuffle_heap
from infermeter.core.worker.redirect import Redirect
from infermeter.errors import Unsupported, UsageError
from infermeter.runtimes.interface import Checks, runtime_of
from infermeter.runtimes.runner import Runner
from infermeter.sources.interface import HostsWorker, Outlines, load_source
from infermeter.sources.program import Loaded
from infermeter.workloads.interface import (
    AnswersOwnRequests,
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
    from infermeter.core.worker.judging.judge import Judge

_Reply = TypeVar("_Reply")
_Handler = Callable[[Any, Any], _Reply]
_HANDLERS: dict[type, Callable[..., Any]] = {}


def _answers(request_type: type[m.Request[_Reply]]) -> Callable[[_Handler[_Reply]], _Handler[_Reply]]:
    """Register a method as the handler of a type of request. mypy holds it to the reply that the request names."""

    def register(method: _Handler[_Reply]) -> _Handler[_Reply]:
        _HANDLERS[request_type] = method
        return method

    return register


def _load_declarations() -> None:
    """Look for all workloads and runtimes, which takes milliseconds that each later fork would spend again."""
    registry.workloads()
    registry.runtimes()


class Session:
    """The state of one worker. Given a live object, it runs in the user's own process."""

    def __init__(self, announce: Callable[[str], None], live: Loaded | None = None) -> None:
        self._announce = announce
        self._is_live = live is not None
        self._loaded = live
        self._redirect: Redirect | None = None
        self._executor: CallExecutor
        self._prepared: Prepared | None = None
        self._seed: int | None = None
        #: The workloads whose cases this process has worked on.
        self._workloads: set[Workload] = set()
        #: For code that calls us and cannot return yet, as pytest does. It sends the reply to the present request, and
        #: answers later ones from there, until one of the given kind comes. That one's reply is then still owed.
        self.converse: Callable[[object, type | None], Any]
        #: Returns the judge of the quality pass, which it makes on first use.
        self._judge: Callable[[], Judge] | None = None
        self._torchrun: Any = None
        #: In a rank, this waits for the other ranks.
        self._barrier: Callable[[], Any] | None = None

    def answer(self, request: m.Request[_Reply], catch: type[BaseException] = BaseException) -> _Reply | m.Fault:
        """Return the reply to a request. An exception of the type `catch` becomes a `Fault` in its place."""
        try:
            request_type = m.WorkloadRequest if isinstance(request, m.WorkloadRequest) else type(request)
            reply: _Reply = _HANDLERS[request_type](self, request)
            return reply
        except UsageError as error:
            return m.Fault("usage", str(error))
        except Unsupported as error:
            return m.Fault("unsupported", str(error))
        except catch as error:
            return self._without_real_inputs(fault_from(error), request)

    def _without_real_inputs(self, fault: m.Fault, request: m.Request[Any]) -> m.Fault:
        """Return a fault without any words of the user's data, which an exception may quote. Faults are stored."""
        prepared = self._prepared
        if not (prepared and prepared.sequence):
            return fault
        places = request.wanted.inputs if isinstance(request, m.TakeBlock) else None
        inputs = [prepared.example, *(prepared.sequence[place] for place in places or ())]
        error_type, colon, detail = fault.message.partition(":")
        return replace(fault, message=error_type + colon + without_words_of(detail, inputs))

    def _job(self, task: m.Task) -> Job:
        """Return a task as the job that this worker does, and note that its workload has been used."""
        self._workloads.add(workload(task.case.workload))
        return Job(**vars(task), loaded=self._loaded, live=self._is_live, announce=self._announce)

    @_answers(m.Enter)
    def _enter(self, request: m.Enter) -> None:
        """Bind this process to cores and a NUMA node, and import from a checkout, as far as asked."""
        if request.cpus or request.node is not None:
            binding.bind(request.cpus, request.node)
        if request.redirect:
            self._redirect = Redirect(*request.redirect)
            self._redirect.install()

    @_answers(m.Launch)
    def _launch(self, request: m.Launch) -> None:
        """Start the ranks through torchrun, unless that is done, and raise if it has ended."""
        from infermeter.core.worker import ranks

        if self._torchrun is None:
            self._torchrun = ranks.launch(request.count, request.address, request.folder)
        status = self._torchrun.poll()
        if status is not None:
            raise RuntimeError(f"torchrun ended with status {status}, before every rank had started")

    @_answers(m.Join)
    def _join(self, request: m.Join) -> None:
        """Join this rank to the others."""
        from infermeter.core.worker import ranks

        self._barrier = ranks.join(request.folder, request.device, request.timeout)

    @_answers(m.Build)
    def _build(self, request: m.Build) -> None:
        """Run the user's build command in a revision's checkout."""
        from infermeter.workloads.command.worker import Command

        os.chdir(request.folder)
        Command(request.command, {}, quiet=False).run()

    @_answers(m.TryTests)
    def _try_tests(self, request: m.TryTests) -> dict[str, str]:
        """Run each benchmark of the test suite once. Return their ids, each with why it cannot be measured, if so."""
        from infermeter.workloads.pytest_suite.worker import suite

        return suite.collected_suite().try_all()

    @_answers(m.Describe)
    def _describe(self, request: m.Describe) -> dict[str, Any]:
        """Return the interpreter's version and its packages."""
        return describe_interpreter()

    @_answers(m.Preload)
    def _preload(self, request: m.Preload) -> None:
        """Import what a task's source and workload need, so that later forks need not."""
        _load_declarations()
        source = load_source(request.task.source)
        if isinstance(source, HostsWorker):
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
        """Import a case's runtime, and let it refuse the case."""
        _load_declarations()
        runtime = runtime_of(request.case)
        if isinstance(runtime, Checks):
            runtime.check(request.case)

    @_answers(m.Check)
    def _check(self, request: m.Check) -> list[str | None]:
        """Refuse any case that cannot be right. For each, return why it surely will not fit in memory, or None."""
        return [workload(case.workload).check(request.source, case, request.free) for case in request.cases]

    @_answers(m.ReadData)
    def _read_data(self, request: m.ReadData) -> bool:
        """Prepare a case's real inputs, and return whether their labels need checking against the model too."""
        from infermeter.core.building.program import read_data

        module = workload(request.task.case.workload)
        job = self._job(request.task)
        return bool(module.read_data(job) if isinstance(module, ReadsOwnData) else read_data(job))

    @_answers(m.WriteInputs)
    def _write_inputs(self, request: m.WriteInputs) -> None:
        """Save the inputs that a case's source makes, so that other sides can get the same."""
        from infermeter.core.building.program import write_inputs

        module = workload(request.task.case.workload)
        job = self._job(request.task)
        if isinstance(module, WritesOwnInputs):
            module.write_inputs(job, Path(request.path))
        else:
            write_inputs(job, Path(request.path))

    @_answers(m.Download)
    def _download(self, request: m.Download) -> m.Downloaded:
        """Begin to download the weights, unless that is under way, and return how far it has come."""
        from infermeter.sources.downloading import progress

        return progress(request.task)

    @_answers(m.Load)
    def _load(self, request: m.Load) -> None:
        """Load the weights, so that later forks need not."""
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # a thread pool would not survive a fork
        self._loaded = load_source(request.task.source).load(request.task.case)

    @_answers(m.Convert)
    def _convert(self, request: m.Convert) -> m.Conversion | None:
        """Do the untimed work that is done once for a case, such as an export, and return its result."""
        return workload(request.task.case.workload).convert(self._job(request.task), Path(request.inputs))

    @_answers(m.WorkloadRequest)
    def _pass_to_workload(self, request: m.WorkloadRequest[Any]) -> Any:
        """Have the prepared case, or else the case's workload, answer a request that a workload has defined."""
        if self._prepared and self._prepared.answer:
            return self._prepared.answer(request)
        module = workload(request.task.case.workload)
        assert isinstance(module, AnswersOwnRequests)
        return module.answer(self._job(request.task), request)

    @_answers(m.ListOperators)
    def _list_operators(self, request: m.ListOperators) -> list[dict[str, Any]]:
        """Return an entry for each operator that a task's source offers."""
        from infermeter.workloads.op.worker.listing import entries

        return entries(self._job(request.task))

    @_answers(m.RecordLayers)
    def _record_layers(self, request: m.RecordLayers) -> None:
        """Save what the baseline's layers take and give, for a candidate to be compared with."""
        from infermeter.workloads.layers.worker import layer_errors

        layer_errors.record(self._job(request.task), request.rows, request.runtime, Path(request.folder))

    @_answers(m.CompareLayers)
    def _compare_layers(self, request: m.CompareLayers) -> m.LayerErrors:
        """Return the error of each of a candidate's layers, against what the baseline saved."""
        from infermeter.workloads.layers.worker import layer_errors

        return layer_errors.compare(self._job(request.task), request.rows, Path(request.folder))

    @_answers(m.CheckSaving)
    def _check_saving(self, request: m.CheckSaving) -> str:
        """Refuse a model that cannot be saved, or else return a hash of its weights."""
        from infermeter import shipping

        return shipping.check(self._job(request.task))

    @_answers(m.Save)
    def _save(self, request: m.Save) -> Saved:
        """Write the model into a folder with a `predict.py`, and return what checking that folder showed."""
        from infermeter import shipping

        return shipping.save(self._job(request.task), Path(request.folder), request.weights, request.is_timed)

    @_answers(m.FindTraits)
    def _find_traits(self, request: m.FindTraits) -> m.Traits:
        """Return the traits of a model by which `tune` picks candidates. It is built only if it has no outline."""
        from infermeter.sources.traits import traits_of

        source = load_source(request.task.source)
        case = request.task.case
        if isinstance(source, Outlines):
            return traits_of(*source.outline(case))
        return traits_of(source.build(case, self._loaded or source.load(case)).function, None)

    @_answers(m.Release)
    def _release(self, request: m.Release) -> None:
        """Drop the present case and free its memory, so that this worker can serve another."""
        self._executor = CallExecutor(Prepared(Runner(lambda: None), Setup()), 0, self._is_live, None)
        self._judge = None
        self._prepared = None
        gc.collect()
        gc.freeze()  # so that the next collection need not look at what has been imported
        for module in self._workloads:
            if isinstance(module, Releases):
                module.release()

    @_answers(m.Prepare)
    def _prepare(self, request: m.Prepare) -> m.Ready:
        """Get a case ready for its first call. A workload that drives itself is served from here until `Finish`."""
        case = request.task.case
        if not self._is_live:
            shuffle_heap()
        module = workload(case.workload)
        job = self._job(request.task)
        if not isinstance(module, DrivesItself):
            return self._ready(module.prepare(job, request.conversion, request.fingerprint), case)
        finish_replies = []

        def serve_case(prepared: Prepared) -> None:
            finish = self.converse(self._ready(prepared, case), m.Finish)
            finish_replies.append(self.answer(finish))

        module.drive(job, serve_case)
        return cast(m.Ready, finish_replies[0])  # by now it is the reply to `Finish` that is owed

    def _ready(self, prepared: Prepared, case: Case) -> m.Ready:
        """Make a prepared case the present one, and return the reply that says it is ready."""
        if not self._is_live:
            fill_holes()
        seed = case.seed or 0
        self._executor = CallExecutor(prepared, seed, self._is_live, self._barrier)
        self._prepared = prepared
        self._seed = None if self._is_live else seed
        self._judge = cache(prepared.judge) if prepared.judge else None
        if prepared.sequence and not prepared.runner.call_on:
            raise Unsupported(f"The {case.runtime} runtime cannot take other inputs from call to call. Use another.")
        binding_used = {}
        if case.cpus or case.numa_node is not None:
            binding_used["cpus"] = binding.format_ranges(os.sched_getaffinity(0))
        setup = prepared.setup.merged(Setup(used=binding_used))
        return m.Ready(setup, prepared.runner.device.uuid, len(prepared.sequence), self._executor.turns)

    @_answers(m.FirstCall)
    def _first_call(self, request: m.FirstCall) -> m.Called:
        """Make and time the first call. With `inspect`, also check that the revision's own code ran."""
        called = self._executor.first_call(request)
        if not request.inspect:
            return called
        return replace(called, setup=called.setup.merged(self._check_revision()))

    @_answers(m.CheckOutputs)
    def _check_outputs(self, request: m.CheckOutputs) -> m.CheckedOutputs:
        """Call the case on fresh inputs, repeat those calls, and return what that showed."""
        from infermeter.core.worker.output_checker import OutputChecker

        assert self._prepared
        return OutputChecker(self._executor, self._prepared, self._seed, request).run()

    @_answers(m.TakeBlock)
    def _take_block(self, request: m.TakeBlock) -> m.Taken:
        """Take one block of samples."""
        return self._executor.take_block(request)

    @_answers(m.TakeTurn)
    def _take_turn(self, request: m.TakeTurn) -> m.Taken | None:
        """Go on with a sample for some steps, and return it once it is whole."""
        return self._executor.take_turn(request)

    @_answers(m.Answer)
    def _answer_real_inputs(self, request: m.Answer) -> m.Answered:
        """Run real inputs for the quality pass. The baseline saves its answers, and a candidate is scored."""
        if not self._judge:
            raise Unsupported("this workload cannot be judged on real inputs. Use infermeter run")
        return self._judge()(request)

    @_answers(m.CheckLabels)
    def _check_labels(self, request: m.CheckLabels) -> None:
        """Refuse labels or a metric that cannot score this model's answers."""
        if self._judge:
            self._judge().check_labels()

    @_answers(m.Profile)
    def _profile(self, request: m.Profile) -> m.Profiled:
        """Return where the time of the present case's call goes."""
        from infermeter.core.worker.profiling import profile

        return profile(self._executor.runner, self._executor.call_once, request.runtime)

    @_answers(m.Review)
    def _review(self, request: m.Review) -> m.Reviewed:
        """Return what the runtime has learnt in the warm-up, and the CPU time so far."""
        return m.Reviewed(self._executor.runner.review(request.phase), self._executor.cpu_seconds())

    @_answers(m.Finish)
    def _finish(self, request: m.Finish) -> m.Finished:
        """Return the peaks of memory and the last checks. With `inspect`, check that the revision's code ran."""
        finished = self._executor.finish(request)
        if not request.inspect:
            return finished
        return replace(finished, setup=finished.setup.merged(self._check_revision()))

    def _check_revision(self) -> Setup:
        """Return a finding if other code ran in place of the revision's own. The controller then fails the side."""
        if not self._redirect:
            return Setup()
        programs = self._prepared.programs if self._prepared else ()
        if copies := self._redirect.installed_copies():
            message = (
                f"{copies[0]} was imported from an installed copy, and not from the revision. "
                "Install it with pip install -e."
            )
        elif shared := self._redirect.shared_builds(programs):
            message = (
                f"{shared[0]} was built in the working tree, and not from the revision. "
                "Give --build COMMAND to build each revision."
            )
        else:
            return Setup()
        return Setup(findings={"shared_build": message})
