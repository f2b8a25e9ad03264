"""Eager PyTorch. A plug-in whose runtime runs inside torch can build on `start`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from infermeter.core.spec.parts import import_named

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case
    from infermeter.runtimes.runner import Runner
    from infermeter.sources.program import Program


def start(case: Case, program: Program) -> Runner:
    """Return a runner that calls the program on the case's device, with its threads and precision."""
    # The controller reads this package's declaration, so torch must not be imported before a worker needs it.
    runner: Runner = import_named("infermeter.runtimes.torch.running:start")(case, program)
    return runner
