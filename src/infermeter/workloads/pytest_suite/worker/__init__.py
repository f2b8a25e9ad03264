"""The call that a test hands to its `benchmark` fixture. The test calls us, so it is driven and not prepared."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Conversion
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.sampler import (
    PreparedCallSampler,
)
from infermeter.runtimes.python import running as python
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Program
from infermeter.workloads.call.worker.used_up_state import StateWatch
from infermeter.workloads.interface import Job, Prepared
from infermeter.workloads.pytest_suite.marks import STOPPED_WORK_REMEDY
from infermeter.workloads.pytest_suite.worker import suite as pytest_suite
from infermeter.workloads.pytest_suite.worker.fixture import Benchmark, Target


def check(source: str, case: Case, free: int) -> str | None:
    return None


def convert(job: Job, inputs: Path) -> Conversion | None:
    return None


def _around_each_call(case: Case, target: Target) -> Prepared:
    """A call's teardown is left until just before the next one's setup, so that neither is timed."""
    current: list[Any] = []

    def before() -> None:
        if current and target.teardown:
            target.teardown(*current[0], **current[1])
        current[:] = target.arguments()

    runner = python.start(case, Program(lambda: target.function(*current[0], **current[1])))
    runner = replace(runner, call_on=None, audit=Setup)
    return Prepared(runner, runner.setup, sampler=PreparedCallSampler(before), evidence=tuple)


def _prepared(case: Case, target: Target) -> Prepared:
    if target.setup or target.teardown:
        return _around_each_call(case, target)
    inputs = tuple(target.args), dict(target.kwargs)
    program = Program(target.function, *inputs)
    watch = StateWatch(program, STOPPED_WORK_REMEDY)

    def start() -> Runner:
        return watch.for_later_calls(replace(python.start(case, program), audit=Setup))

    runner = start()
    return Prepared(watch.for_first_call(runner), runner.setup, start, inputs=inputs, evidence=tuple)


def drive(job: Job, measure: Callable[[Prepared], None]) -> None:
    def on_call(fixture: Benchmark, target: Target) -> None:
        measure(_prepared(job.case, target))

    pytest_suite.collected().measure(job.case.params["test"], on_call)
