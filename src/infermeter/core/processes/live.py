"""Measures live objects in the user's own process, through the same requests as any worker."""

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
from infermeter.core.spec.applicability import option_applies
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
    """Watches the arrays that several sides are called with.

    The sides do not get a copy each, as that would lie elsewhere in memory, and run at another speed.
    """

    def __init__(self, programs: Iterable[Program]) -> None:
        arrays_by_id: dict[int, Any] = {}
        program_counts: Counter[int] = Counter()
        for program in programs:
            inputs = {id(value): value for _, value in leaves((program.args, program.kwargs)) if is_tensor(value)}
            arrays_by_id.update(inputs)
            program_counts.update(inputs.keys())
        self._arrays = [array for key, array in arrays_by_id.items() if program_counts[key] > 1]
        self._first_digest = self._digest()

    def _digest(self) -> str | None:
        """Return a hash of the arrays, or None if they cannot be read."""
        try:
            return digest(self._arrays)
        except Exception:  # an array whose bytes cannot be read must not cost the measurement
            return None

    def have_changed(self) -> bool:
        """Return whether any of the arrays has been written to since the run began."""
        return self._digest() != self._first_digest


class _LiveWorker:
    """A worker that answers its requests in this process."""

    def __init__(self, program: Program, shared_inputs: _SharedInputs) -> None:
        self.pid = os.getpid()
        self._shared_inputs = shared_inputs
        self._session = Session(lambda phase: None, Loaded(program, reason="a live object was loaded beforehand"))

    def ask(self, request: Request[Reply], expect: float = 0.0) -> Reply:
        """Answer a request. The reply to a first call gets a finding if the sides' shared inputs have changed."""
        reply: Reply = unwrap(self._session.answer(request, catch=Exception), request.phase)
        if isinstance(reply, Called) and self._shared_inputs.have_changed():
            reply.setup.findings["inputs_changed"] = SHARED_INPUTS_CHANGED
        return reply

    def pause(self) -> None:
        """Do nothing, as this worker runs only while it is asked."""

    def resume(self) -> None:
        """Do nothing, as this worker is never paused."""

    def close(self) -> None:
        """Do nothing, as the process is the user's."""


class LivePool:
    """Gives the measuring loop workers for live objects. `programs` holds those by the model names of their cases."""

    isolated = False

    def __init__(self, workspace: Workspace, programs: Mapping[str, Program]) -> None:
        self.scratch = workspace.scratch
        self.staging = workspace.staging
        self._workspace = workspace
        self._programs = programs
        self._conversion_count = 0
        self._shared_inputs = _SharedInputs(programs.values())

    def check(self, cases: list[Case]) -> None:
        """Raise `UsageError` if a case is no live object, or asks for batch sizes that its inputs cannot have."""
        for case in cases:
            if case.model not in self._programs:
                raise UsageError(f"{case.model} and a live object cannot be compared. Make both file.py:factory.")
        batches = {case.batch for case in cases}
        # Where the seed reaches a live object, its inputs are ours to make.
        inputs_are_generated = option_applies(registry.options()["seed"], LIVE, cases[0].workload)
        if MAX_BATCH in batches or (len(batches) > 1 and not inputs_are_generated):
            raise UsageError("batch only says how many samples a live object's inputs hold. Give one number.")

    def read_data(self, case: Case) -> bool:
        """Prepare a case's real inputs, and return whether their labels need checking against a call of the model."""
        return self._worker(case).ask(ReadData(self._task(case)))

    def environment(self, case: Case) -> dict[str, Any]:
        """Return this interpreter's description, and the commit of the current folder."""
        return {**describe_interpreter(), "git": describe_tree(Path.cwd())}

    def open(self, case: Case, fingerprint: bool) -> Opened:
        """Return a worker that is ready for its first call. With `fingerprint`, it hashes its weights and inputs."""
        worker = self._worker(case)
        task = self._task(case)
        for name, value in TELEMETRY_OFF.items():
            os.environ.setdefault(name, value)
        if case.runtime:
            worker.ask(PreloadRuntime(task.case))
        conversion = None
        if is_converted(task.case):
            self._conversion_count += 1
            inputs_file = self.scratch / f"inputs-{self._conversion_count}"
            with redirect_stdout(sys.stderr):  # exporters report their progress on stdout
                conversion = worker.ask(Convert(task, str(inputs_file)))
        ready = worker.ask(Prepare(task, unless_skipped(conversion), fingerprint))
        return Opened(worker, ready)

    def ask_untimed(self, case: Case, request: Callable[[Task], Request[Reply]]) -> Reply:
        """Return the reply to a request about a case, from a new worker. `request` makes it from the case's task."""
        worker = self._worker(case)
        with redirect_stdout(sys.stderr):
            return worker.ask(request(self._task(case)))

    def _worker(self, case: Case) -> _LiveWorker:
        return _LiveWorker(self._programs[case.model], self._shared_inputs)

    def _task(self, case: Case) -> Task:
        return self._workspace.task(LIVE.name, case, timeout=math.inf)

    def keep(self, cases: list[Case]) -> None:
        """Free nothing, as the objects are the user's."""

    def renew_servers(self, cases: list[Case]) -> None:
        """Do nothing, as live objects have no fork servers."""

    def forget(self) -> None:
        """Do nothing, as nothing is held from case to case."""

    def idle_on_gpus(self) -> int:
        """Return 0, as there are no other processes of ours."""
        return 0

    def fits(self, size: int) -> bool:
        """Return True, as the objects are in memory already."""
        return True

    def clock(self) -> float:
        """Return the time in seconds, from any fixed start."""
        return time.monotonic()

    def busy(self) -> float:
        """Return a running total of CPU seconds used by anyone but this process."""
        return host.busy_seconds() - time.process_time()
