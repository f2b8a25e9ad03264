"""Lists the operators of a suite, or those that a model calls, as plain data for the controller."""

from __future__ import annotations

from typing import Any

from infermeter.core.building.program import build
from infermeter.errors import UsageError
from infermeter.workloads.interface import Job
from infermeter.workloads.op.declaration import WORKLOAD
from infermeter.workloads.op.decorator import case_entries
from infermeter.workloads.op.worker import source


def entries(job: Job) -> list[dict[str, Any]]:
    """Return an entry for each case of the job's suite. If the job is a model, list the operator calls it makes."""
    if job.case.workload == WORKLOAD.name:
        return case_entries(source.suite_operators(job.case))
    return _entries_of_model(job)


def _entries_of_model(job: Job) -> list[dict[str, Any]]:
    """Run the job's model in eager torch, and return an entry for each distinct operator call that it makes."""
    built = build(job, fingerprint=False)
    try:
        import torch  # noqa: F401
    except ModuleNotFoundError:
        raise UsageError("--from needs a model that runs on torch. Return (module, inputs).") from None
    from infermeter.runtimes.torch import running as eager
    from infermeter.workloads.op.worker.collecting import collect_operators

    runner = eager.start(built.case, built.program)
    job.announce("survey")
    with runner.context():
        return collect_operators(runner.call, runner.device)
