"""What a worker can be asked. Each public method of `Session` is a request."""

from __future__ import annotations

import gc
import inspect
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from infermeter import models
from infermeter.errors import Unsupported, UsageError
from infermeter.exchange import protocol
from infermeter.meters import memory
from infermeter.meters.clock import time_calls, time_transfer
from infermeter.models import Loaded
from infermeter.models.seeding import seed_everything
from infermeter.runtimes import Runner, Setup, Wanted, registry
from infermeter.spec.case import Case
from infermeter.worker import binding
from infermeter.worker.interpreter import describe_interpreter
from infermeter.worker.layout import shuffle_heap
from infermeter.worker.outputs import inspect_output
from infermeter.worker.placement import current_core, move_to
from infermeter.worker.redirect import Redirect
from infermeter.workloads import Job, workload

_MOST_FRAMES = 8
_LONGEST_MESSAGE = 2000

Reply = dict[str, Any]


class Session:
    """The state of one worker. Given a live object, it runs in the user's own process."""

    def __init__(self, announce: Callable[[str], None], live: Loaded | None = None) -> None:
        self._announce = announce
        self._live = live is not None
        self._loaded = live
        self._redirect: Redirect | None = None
        self._runner: Runner
        self._restart: Callable[[], Runner] | None = None
        self._peak = 0
        self._seed = 0
        #: Of a rank: where it waits for the others.
        self._barrier: Callable[[], Any] | None = None

    def bind(self, cpus: str | None, node: int | None) -> Reply:
        binding.bind(cpus, node)
        return {}

    def launch(self, count: int, address: str, folder: str) -> Reply:
        from infermeter.worker import ranks

        self._torchrun = ranks.launch(count, address, folder)
        return {}

    def watch_launch(self) -> Reply:
        if (status := self._torchrun.poll()) is not None:
            raise RuntimeError(f"torchrun ended with status {status}, before every rank had started")
        return {}

    def join(self, folder: str, device: str | None, timeout: float) -> Reply:
        from infermeter.worker import ranks

        self._barrier = ranks.join(folder, device, timeout)
        return {}

    def redirect(self, tree: str, checkout: str) -> Reply:
        self._redirect = Redirect(tree, checkout)
        self._redirect.install()
        return {}

    def describe(self) -> Reply:
        return describe_interpreter()

    def preload(self, source: str, case: dict[str, Any]) -> Reply:
        gc.disable()  # importing makes little garbage, and looking for it takes a third of the time
        try:
            models.source(source).preload(Case(**case))
            workload(case["workload"])
        finally:
            gc.freeze()
            gc.enable()
        return {}

    def preload_runtime(self, case: dict[str, Any]) -> Reply:
        wanted = Case(**case)
        assert wanted.runtime
        runtime = registry.runtime(wanted.runtime)
        if hasattr(runtime, "check"):
            runtime.check(wanted)
        return {"converts": hasattr(runtime, "convert")}

    def check(self, source: str, cases: list[dict[str, Any]], free: int) -> Reply:
        wanted = (Case(**case) for case in cases)
        return {"shortages": [workload(case.workload).check(source, case, free) for case in wanted]}

    def load(self, source: str, case: dict[str, Any]) -> Reply:
        """Load for the sake of later forks. A thread pool would not survive them."""
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)
        self._loaded = models.source(source).load(Case(**case))
        return {}

    def convert(self, job: dict[str, Any], inputs: str) -> Reply:
        wanted = self._job(**job)
        return {"conversion": workload(wanted.case.workload).convert(wanted, Path(inputs))}

    def operators(self, job: dict[str, Any]) -> Reply:
        from infermeter.workloads.op.listing import entries

        return {"entries": entries(self._job(**job))}

    def release(self) -> Reply:
        """Get ready to serve another operator."""
        from infermeter.workloads.op import release

        self._runner, self._restart, self._peak = Runner(tuple), None, 0
        gc.collect()
        gc.freeze()  # so that the next collection need not look at what has been imported
        release()
        return {}

    def prepare(self, job: dict[str, Any], conversion: dict[str, Any] | None, fingerprint: bool) -> Reply:
        wanted = self._job(**job)
        self._seed = wanted.case.seed or 0
        if not self._live:
            shuffle_heap()
        prepared = workload(wanted.case.workload).prepare(wanted, conversion, fingerprint)
        self._runner, self._restart = prepared.runner, prepared.restart
        bound = wanted.case.cpus or wanted.case.numa_node is not None
        setup = prepared.setup.merged(Setup({"cpus": binding.spelt(os.sched_getaffinity(0))} if bound else {}))
        return {"setup": asdict(setup), "device_uuid": prepared.runner.device_uuid}

    def _job(self, case: dict[str, Any], **means: Any) -> Job:
        return Job(case=Case(**case), loaded=self._loaded, live=self._live, announce=self._announce, **means)

    def first_call(self, inspect: bool, outputs: str | None) -> Reply:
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
            findings = self._inspect(result, None if runner.evidence else outputs) if inspect else {}
        _refuse_lazy(result)
        del result
        if not self._live:
            memory.reset_peak(runner.child)
        review = runner.review("first_call")
        if self._restart:
            self._runner = self._restart()
        return {
            "seconds": max(seconds, 1e-9),
            "peak": self._peak,
            "setup": asdict(review.merged(Setup(findings=findings))),
        }

    def block(
        self, most: int, seconds: float | None, calls: int, drop: bool, core: int | None, round: int, timed: bool
    ) -> Reply:
        runner = self._runner
        if core is not None:
            move_to(core)
        with runner.context():
            dropped = time_calls(runner.call, 1, None, calls) if drop else []
            (self._barrier or tuple)()
            left = None if seconds is None else seconds - sum(dropped) * calls
            if runner.sample:
                taken = vars(runner.sample(Wanted(most, left, calls, round, timed)))
            else:
                taken = {"values": time_calls(runner.call, most, left, calls)}
        core = None if self._live or runner.child else current_core()
        return {"dropped": dropped, **taken, "cpu": _cpu_seconds(runner.child), "core": core}

    def review(self, phase_name: str) -> Reply:
        return {"setup": asdict(self._runner.review(phase_name)), "cpu": _cpu_seconds(self._runner.child)}

    def finish(self, inspect: bool, outputs: str | None) -> Reply:
        """Read the meters, and only then do what would disturb them."""
        runner = self._runner
        reply: Reply = {"peak": max(self._peak, memory.peak(runner.child)), "device_peaks": runner.device_peaks()}
        reply["late_parts"] = runner.late_parts()
        setup = runner.review("timed")
        copies = runner.transfers and not self._barrier  # ranks would not agree on how many calls that takes
        if inspect and runner.audit:
            with runner.context():
                setup = setup.merged(runner.audit())
        if inspect and (outputs or not runner.evidence):
            with runner.context():
                findings = self._inspect((runner.evidence or runner.call)(), outputs)
                phases = {"output_transfer": time_transfer(runner.call, runner.to_host)} if copies else {}
            setup = setup.merged(Setup(phases=phases, findings=findings))
        return {**reply, "setup": asdict(setup)}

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


def answer(session: Session, request: dict[str, Any], catch: type[BaseException] = BaseException) -> Reply:
    """Carry out a request. Whatever goes wrong becomes a reply."""
    arguments = dict(request)
    try:
        return {"ok": getattr(session, arguments.pop("op"))(**arguments)}
    except UsageError as error:
        return {"usage": str(error)}
    except Unsupported as error:
        return {"error": {"kind": "unsupported", "message": str(error)}}
    except catch as error:
        return {"error": _describe(error)}


def _describe(error: BaseException) -> Reply:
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
    return {"kind": kind, "message": message, "where": where[-_MOST_FRAMES:]}
