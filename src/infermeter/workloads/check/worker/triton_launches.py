"""Notices whether a candidate's Triton kernels are launched, and lets tuned ones run through the interpreter."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from functools import wraps
from importlib import import_module
from itertools import cycle
from typing import Any


def has_triton_kernel(values: Iterable[Any]) -> bool:
    """Return whether any of these values is a Triton kernel."""
    if "triton" not in sys.modules:
        return False
    kernel_type = import_module("triton.runtime").KernelInterface
    return any(isinstance(value, kernel_type) for value in values)


class LaunchCounter:
    """Counts the launches of Triton's kernels in this process, once the candidate has imported Triton."""

    def __init__(self) -> None:
        self.compiled = 0
        self.interpreted = 0
        self._is_installed = False

    def install(self) -> None:
        """Begin to count, if Triton has been imported."""
        if self._is_installed or "triton" not in sys.modules:
            return
        self._is_installed = True
        runtime = import_module("triton.runtime")
        self._count_runs(runtime.JITFunction, "compiled")
        if interpreter := sys.modules.get("triton.runtime.interpreter"):
            self._count_runs(interpreter.InterpretedFunction, "interpreted")
            _take_configs_in_turn(runtime.Autotuner)

    def _count_runs(self, kernel_type: Any, counter_name: str) -> None:
        """Have each launch of a type of kernel add one to the counter with this name."""
        run = kernel_type.run

        @wraps(run)
        def counting_run(*args: Any, **kwargs: Any) -> Any:
            setattr(self, counter_name, getattr(self, counter_name) + 1)
            return run(*args, **kwargs)

        kernel_type.run = counting_run


def _take_configs_in_turn(autotuner_type: Any) -> None:
    """Have a tuned kernel use its next configuration at each launch. A GPU could pick any of them."""
    run = autotuner_type.run
    configs_by_kernel: dict[int, Iterator[Any]] = {}

    @wraps(run)
    def run_untuned(autotuner: Any, *args: Any, **kwargs: Any) -> Any:
        configs = configs_by_kernel.setdefault(id(autotuner), cycle(autotuner.configs))
        autotuner.configs = [next(configs)]
        return run(autotuner, *args, **kwargs)

    autotuner_type.run = run_untuned
