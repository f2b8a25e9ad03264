"""The operators of a suite, or those that a model calls, as plain data for the controller."""

from __future__ import annotations

from typing import Any

from infermeter.errors import UsageError
from infermeter.models import suite
from infermeter.operators import listed
from infermeter.workloads import Job
from infermeter.workloads.building import build


def entries(job: Job) -> list[dict[str, Any]]:
    if job.case.workload == "op":
        return listed(suite.operators(job.case))
    built = build(job, fingerprint=False)
    try:
        import torch
    except ModuleNotFoundError:
        raise UsageError("--from needs a model that runs on torch. Return (module, inputs).") from None
    from infermeter.operators.dispatched import collect
    from infermeter.runtimes import torch as eager

    runner = eager.start(built.case, built.program)
    job.announce("survey")
    with runner.context():
        return collect(runner.call, eager.waiting(tuple, torch.device(runner.setup.facts["device"])))
