"""Declares the runtime of plain callables."""

from __future__ import annotations

from infermeter.core.spec.parts import Runtime

RUNTIME = Runtime(
    "python",
    "infermeter.runtimes.python.running",
    native=True,
    runs_modules=False,
    candidates=lambda situation: (),
)
