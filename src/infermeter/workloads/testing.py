"""The call that a test hands to its `benchmark` fixture. The test calls us, so it is driven and not prepared."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.models import Program, pytest_suite
from infermeter.models.benchmark_fixture import Benchmark, Target
from infermeter.runtimes import Runner, python
from infermeter.spec.case import Case
from infermeter.spec.messages import Conversion
from infermeter.spec.suites import STOPPED_WORK_REMEDY
from infermeter.workloads import Job, Prepared
from infermeter.workloads.used_up_state import StateWatch


def check(source: str, case: Case, free: int) -> str | None:
    return None


def convert(job: Job, inputs: Path) -> Conversion | None:
    return None


def _around_each_call(case: Case, target: Target) -> Runner:
    """A call's teardown is left until just before the next one's setup, so that neither is timed."""
    current: list[Any] = []

    def before() -> None:
        if current and target.teardown:
            target.teardown(*current[0], **current[1])
        current[:] = target.arguments()

    runner = python.start(case, Program(lambda: target.function(*current[0], **current[1])))
    return replace(runner, before=before, call_on=None)


def _prepared(case: Case, target: Target) -> Prepared:
    if target.setup or target.teardown:
        runner = replace(_around_each_call(case, target), evidence=tuple, audit=None)
        return Prepared(runner, runner.setup)
    inputs = tuple(target.args), dict(target.kwargs)
    program = Program(target.function, *inputs)
    watch = StateWatch(program, STOPPED_WORK_REMEDY)

    def start() -> Runner:
        return watch.for_later_calls(replace(python.start(case, program), evidence=tuple, audit=None))

    runner = start()
    return Prepared(watch.for_first_call(runner), runner.setup, start, inputs=inputs)


def drive(job: Job, measure: Callable[[Prepared], None]) -> None:
    def on_call(fixture: Benchmark, target: Target) -> None:
        measure(_prepared(job.case, target))

    pytest_suite.collected().measure(job.case.params["test"], on_call)
