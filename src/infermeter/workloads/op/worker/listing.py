"""The operators of a suite, or those that a model calls, as plain data for the controller."""

from __future__ import annotations

from typing import Any

from infermeter.core.building.program import build
from infermeter.errors import UsageError
from infermeter.workloads.interface import Job
from infermeter.workloads.op.decorator import listed
from infermeter.workloads.op.worker import source


def entries(job: Job) -> list[dict[str, Any]]:
    if job.case.workload == "op":
        return listed(source.operators(job.case))
    built = build(job, fingerprint=False)
    try:
        import torch  # noqa: F401
    except ModuleNotFoundError:
        raise UsageError("--from needs a model that runs on torch. Return (module, inputs).") from None
    from infermeter.runtimes.torch import running as eager
    from infermeter.workloads.op.worker.dispatched import collect

    runner = eager.start(built.case, built.program)
    job.announce("survey")
    with runner.context():
        return collect(runner.call, runner.device.wait)
