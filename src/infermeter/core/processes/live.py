"""Live objects, measured in the user's own process through the same requests as any worker."""

from __future__ import annotations

import math
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from infermeter.core.exchange.tensors import digest, is_tensor, leaves
from infermeter.core.measuring.workers import Opened, is_converted, unless_skipped, unwrap
from infermeter.core.processes.checkout import describe_tree
from infermeter.core.processes.telemetry import TELEMETRY_OFF
from infermeter.core.processes.workspace import Workspace
from infermeter.core.spec import registry
from infermeter.core.spec.applicability import reaches
from infermeter.core.spec.case import MAX_BATCH, Case
from infermeter.core.spec.findings import SHARED_INPUTS_CHANGED
from infermeter.core.spec.messages import Called, Convert, PreloadRuntime, Prepare, ReadData, Reply, Request, Task
from infermeter.core.worker.interpreter import describe_interpreter
from infermeter.core.worker.session import Session
from infermeter.devices.cpu import host
from infermeter.errors import UsageError
from infermeter.sources.declarations import LIVE
from infermeter.sources.program import Loaded, Program


class _SharedInputs:
    """The arrays that several sides are called with. A copy for each would lie elsewhere, and run at another speed."""

    def __init__(self, programs: Iterable[Program]) -> None:
        own = [{id(v): v for _, v in leaves((each.args, each.kwargs)) if is_tensor(v)} for each in programs]
        users = Counter(key for arrays in own for key in arrays)
        self._arrays = list({key: v for arrays in own for key, v in arrays.items() if users[key] > 1}.values())
        self._at_first = self._digest()

    def _digest(self) -> str | None:
        try:
            return digest(self._arrays)
        except Exception:  # an array whose bytes cannot be read must not cost the measurement
            return None

    def changed(self) -> bool:
        return self._digest() != self._at_first


class _LiveWorker:
    def __init__(self, program: Program, shared: _SharedInputs) -> None:
        self.pid = os.getpid()
        self._shared = shared
        self._session = Session(lambda phase: None, Loaded(program, reason="a live object was loaded beforehand"))

    def ask(self, request: Request[Reply], expect: float = 0.0) -> Reply:
        reply: Reply = unwrap(self._session.answer(request, catch=Exception), request.phase)
        if isinstance(reply, Called) and self._shared.changed():
            reply.setup.findings["inputs_changed"] = SHARED_INPUTS_CHANGED
        return reply

    def pause(self) -> None:
        """It runs only when it is asked."""

    resume = close = pause


class LivePool:
    isolated = False

    def __init__(self, workspace: Workspace, programs: Mapping[str, Program]) -> None:
        self.scratch, self.staging = workspace.scratch, workspace.staging
        self._workspace = workspace
        self._programs = programs
        self._opened = 0
        self._shared = _SharedInputs(programs.values())

    def check(self, cases: list[Case]) -> None:
        for case in (case for case in cases if case.model not in self._programs):
            raise UsageError(f"{case.model} and a live object cannot be compared. Make both file.py:factory.")
        # Where the seed reaches it, its inputs are ours to make.
        batches, made = {case.batch for case in cases}, reaches(registry.options()["seed"], LIVE, cases[0].workload)
        if MAX_BATCH in batches or (len(batches) > 1 and not made):
            raise UsageError("batch only says how many samples a live object's inputs hold. Give one number.")

    def read_data(self, case: Case) -> bool:
        task = self._workspace.task(LIVE.name, case, math.inf)
        return _LiveWorker(self._programs[case.model], self._shared).ask(ReadData(task))

    def environment(self, case: Case) -> dict[str, Any]:
        return {**describe_interpreter(), "git": describe_tree(Path.cwd())}

    def open(self, case: Case, fingerprint: bool) -> Opened:
        worker = _LiveWorker(self._programs[case.model], self._shared)
        task, conversion = self._workspace.task(LIVE.name, case, math.inf), None
        for name, value in TELEMETRY_OFF.items():
            os.environ.setdefault(name, value)
        if case.runtime:
            worker.ask(PreloadRuntime(task.case))
        if is_converted(task.case):
            self._opened += 1
            with redirect_stdout(sys.stderr):  # exporters report their progress on stdout
                conversion = worker.ask(Convert(task, str(self.scratch / f"inputs-{self._opened}")))
        return Opened(worker, worker.ask(Prepare(task, unless_skipped(conversion), fingerprint)))

    def ask_untimed(self, case: Case, request: Callable[[Task], Request[Reply]]) -> Reply:
        worker = _LiveWorker(self._programs[case.model], self._shared)
        with redirect_stdout(sys.stderr):
            return worker.ask(request(self._workspace.task(LIVE.name, case, math.inf)))

    def keep(self, cases: list[Case]) -> None:
        """The objects are the user's."""

    def renew_servers(self, cases: list[Case]) -> None:
        """There are none."""

    def forget(self) -> None:
        """Nothing is held from case to case."""

    def idle_on_gpus(self) -> int:
        return 0

    def fits(self, size: int) -> bool:
        return True

    def clock(self) -> float:
        return time.monotonic()

    def busy(self) -> float:
        return host.busy_seconds() - time.process_time()
