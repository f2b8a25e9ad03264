"""Starts the whole model without any instruments. The layers' times are compared with its time."""

from __future__ import annotations

from infermeter.core.building.program import Built
from infermeter.core.spec.setup import Setup
from infermeter.workloads.call.worker import runners
from infermeter.workloads.interface import Job, Prepared


def start_untouched(job: Job, built: Built) -> Prepared:
    """Start a module in this process, ready to go through its real inputs if it has any."""
    started = Prepared(runners.start(job, built), Setup())
    runner = runners.with_real_inputs(job, started, built.feed).runner
    return Prepared(runner, runner.setup, sequence=built.program.sequence)
