"""Declares the runtime of plain callables."""

from __future__ import annotations

from infermeter.core.spec.parts import Runtime

RUNTIME = Runtime(
    "python",
    "infermeter.runtimes.python.running",
    native=True,
    runs_modules=False,
    candidates=lambda situation: (),
    server_deviation=0.045,  # measured on a loop of arithmetic, which spends its time in the interpreter
)
