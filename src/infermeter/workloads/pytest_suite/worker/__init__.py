"""Measures the call that a test hands to its `benchmark` fixture, from inside that test."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Conversion
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.sampler import PreparedCallSampler
from infermeter.runtimes.python import running as python
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Program
from infermeter.workloads.call.worker.used_up_state import StateWatch
from infermeter.workloads.interface import Job, Prepared
from infermeter.workloads.pytest_suite.declaration import STOPPED_WORK_REMEDY
from infermeter.workloads.pytest_suite.worker.fixture import Target
from infermeter.workloads.pytest_suite.worker.suite import collected_suite


def check(source: str, case: Case, free: int) -> str | None:
    """Accept every case, as the tests have been tried already."""
    return None


def convert(job: Job, inputs: Path) -> Conversion | None:
    """Return nothing, as a test's call needs no conversion."""
    return None


def drive(job: Job, measure: Callable[[Prepared], None]) -> None:
    """Run the job's test, and call `measure` once the test hands its call to the fixture."""

    def measure_target(target: Target) -> None:
        prepare_target = _prepare_with_setup if target.setup or target.teardown else _prepare_plain
        measure(prepare_target(job.case, target))

    collected_suite().measure(job.case.params["test"], measure_target)


def _prepare_plain(case: Case, target: Target) -> Prepared:
    """Get a call ready that gets the same arguments every time. It is watched for using up its state."""
    inputs = tuple(target.args), dict(target.kwargs)
    program = Program(target.function, *inputs)
    watch = StateWatch(program, STOPPED_WORK_REMEDY)

    def start() -> Runner:
        return watch.for_later_calls(replace(python.start(case, program), audit=Setup))

    runner = start()
    return Prepared(watch.for_first_call(runner), runner.setup, start, inputs=inputs, evidence=_no_outputs)


def _prepare_with_setup(case: Case, target: Target) -> Prepared:
    """Get a call ready whose setup and teardown run around every call, outside the timing."""
    calls = _CallsWithSetup(target)
    runner = replace(python.start(case, Program(calls.call)), call_on=None, audit=Setup)
    return Prepared(runner, runner.setup, sampler=PreparedCallSampler(calls.set_up_next), evidence=_no_outputs)


def _no_outputs() -> tuple[()]:
    """Return nothing to compare between the revisions, as each test's own assertions check its outputs."""
    return ()


class _CallsWithSetup:
    """Calls a target with the arguments from its latest setup."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._args: Sequence[Any] = ()
        self._kwargs: Mapping[str, Any] = {}
        self._is_set_up = False

    def set_up_next(self) -> None:
        """Tear the last call down, and set the next one up. The teardown waits until now so that it is not timed."""
        if self._is_set_up and self._target.teardown:
            self._target.teardown(*self._args, **self._kwargs)
        self._args, self._kwargs = self._target.set_up()
        self._is_set_up = True

    def call(self) -> Any:
        """Make the call that is timed."""
        return self._target.function(*self._args, **self._kwargs)
