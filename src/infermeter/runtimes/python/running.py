"""Any callable, run as it is. If it leaves work queued on a device, the call waits for that."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Inputs, Program

IMPORTS = ()


def start(case: Case, program: Program) -> Runner:
    jax = sys.modules.get("jax")

    def call_on(inputs: Inputs | None) -> Callable[[], Any]:
        queued = program.bound(inputs)
        return (lambda: jax.block_until_ready(queued())) if jax else queued

    if "torch" not in sys.modules:
        return Runner(call_on(None), call_on=call_on)
    from infermeter.devices.cuda.gpu import opened_places
    from infermeter.devices.torch_devices import device_at, place_in_use
    from infermeter.runtimes.torch import hidden
    from infermeter.runtimes.torch import running as eager

    device = place_in_use()
    runner = eager.start(replace(case, device=None), Program(lambda: None), device=device, inferring=False)
    known = {name: runner.setup.facts.get(name) for name in ("threads", "inter_op_threads")}
    known.update({"matmul_precision": runner.setup.facts["matmul_precision"]} if case.matmul_precision else {})
    facts = {**known, **({} if device.type == "cpu" else {"device": str(device)})}
    # Unless it is asked to change, torch's precision stays as the callable has it.
    context = runner.context if case.matmul_precision else partial(eager.threads, case.threads)

    def waiting(inputs: Inputs | None) -> Callable[[], Any]:
        return device_at(device, *opened_places()).waiting(call_on(inputs))

    # A callable may first go to its device in its first call. It is then started again, and this tells of it.
    placed = {"device": str(device), "device_uuid": runner.device.uuid} if runner.device.uuid else {}
    call = waiting(None)
    own = {"setup": Setup(facts), "to_host": Runner.to_host, "context": context, "audit": partial(hidden.audit, call)}
    return replace(runner, call=call, call_on=waiting, review=lambda phase: Setup(placed), **own)  # type: ignore[arg-type]
