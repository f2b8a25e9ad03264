"""The whole model, with no instruments in it, whose time the layers are held against."""

from __future__ import annotations

from infermeter.core.building.program import Built
from infermeter.core.spec.setup import Setup
from infermeter.workloads.call import worker as call
from infermeter.workloads.interface import Job, Prepared


def start_untouched(job: Job, built: Built) -> Prepared:
    """Start a module in this process, ready to go through its real inputs if it has any."""
    runner = call.fed(job, Prepared(call.start(job, built), Setup()), built.feed).runner
    return Prepared(runner, runner.setup, sequence=built.program.sequence)
