"""Runs any callable as it is. If the callable leaves work queued on a device, the call waits for that."""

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
    """Return a runner that calls the program as it is, and waits for JAX and torch if the process has imported them."""
    jax = sys.modules.get("jax")

    def call_on(inputs: Inputs | None) -> Callable[[], Any]:
        launch = program.bound(inputs)
        if jax is None:
            return launch
        return lambda: jax.block_until_ready(launch())

    if "torch" in sys.modules:
        return _start_with_torch(case, call_on)
    return Runner(call_on(None), call_on=call_on)


def _start_with_torch(case: Case, launch_on: Callable[[Inputs | None], Callable[[], Any]]) -> Runner:
    """Return a runner for a callable that may use torch: it sets torch's threads, and waits for torch's devices.

    `launch_on` returns the call on some inputs, or on the program's own for None.
    """
    from infermeter.devices.cuda.gpu import opened_places
    from infermeter.devices.torch_devices import device_at, place_in_use
    from infermeter.runtimes.torch import hidden, settings
    from infermeter.runtimes.torch import running as eager

    place = place_in_use()
    torch_runner = eager.start(replace(case, device=None), Program(lambda: None), device=place, inferring=False)
    facts = {name: torch_runner.setup.facts.get(name) for name in ("threads", "inter_op_threads")}
    if case.matmul_precision:
        facts["matmul_precision"] = torch_runner.setup.facts["matmul_precision"]
    if place.type != "cpu":
        facts["device"] = str(place)
    # Unless it is asked to change, torch's precision stays as the callable has it.
    context = torch_runner.context if case.matmul_precision else partial(settings.threads, case.threads)

    def call_on(inputs: Inputs | None) -> Callable[[], Any]:
        return device_at(place, *opened_places()).waiting(launch_on(inputs))

    # A callable may not go to its device until its first call. It is then started again, and the review reports where.
    placement = {}
    if torch_runner.device.uuid:
        placement = {"device": str(place), "device_uuid": torch_runner.device.uuid}
    call = call_on(None)
    return replace(
        torch_runner,
        call=call,
        call_on=call_on,
        setup=Setup(facts),
        to_host=Runner.to_host,
        review=lambda phase: Setup(placement),
        context=context,
        audit=partial(hidden.audit, call),
    )
