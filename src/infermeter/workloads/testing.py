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
from infermeter.workloads import Job, Prepared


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
    inputs = tuple(target.args), dict(target.kwargs)

    def start() -> Runner:
        has_steps = target.setup or target.teardown
        runner = _around_each_call(case, target) if has_steps else python.start(case, Program(target.function, *inputs))
        return replace(runner, evidence=tuple, audit=None)

    runner = start()
    return Prepared(runner, runner.setup, None if runner.before else start, inputs=None if runner.before else inputs)


def drive(job: Job, measure: Callable[[Prepared], None]) -> None:
    def on_call(fixture: Benchmark, target: Target) -> None:
        measure(_prepared(job.case, target))

    pytest_suite.collected().measure(job.case.params["test"], on_call)
