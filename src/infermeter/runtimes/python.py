"""Any callable, run as it is. If it leaves work queued on a device, the call waits for that."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from infermeter.models import Program
from infermeter.runtimes import Runner, Setup
from infermeter.spec.case import Case

IMPORTS = ()


def start(case: Case, program: Program) -> Runner:
    call = program.bound()
    if jax := sys.modules.get("jax"):
        queued = call

        def call() -> Any:
            return jax.block_until_ready(queued())

    if "torch" not in sys.modules:
        return Runner(call)
    from infermeter.runtimes import torch as torch_runtime

    device = torch_runtime.device_in_use()
    facts = {"threads": case.threads, **({} if device.type == "cpu" else {"device": str(device)})}
    return Runner(
        torch_runtime.waiting(call, device),
        Setup(facts),
        device_peaks=partial(torch_runtime.device_peaks, device),
        device_uuid=torch_runtime.device_uuid(device),
        context=partial(torch_runtime.threads, case.threads),
    )
