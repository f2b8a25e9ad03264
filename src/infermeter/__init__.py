"""Measure ML inference on any runtime, and learn whether a difference is real.

What `__all__` lists is public, and so is `plugin`. Workers import this package too, in interpreters
that may have only the standard library, so its names are loaded on first use.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from infermeter.api import Report, bisect, compare, generate, layers, load, ops, run, tune
    from infermeter.core.spec.record import Comparison, Finding, Metric, Result
    from infermeter.errors import UsageError
    from infermeter.workloads.op.decorator import op

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "Finding",
    "Metric",
    "Report",
    "Result",
    "UsageError",
    "bisect",
    "compare",
    "generate",
    "layers",
    "load",
    "op",
    "ops",
    "run",
    "tune",
]

_HOMES = {
    "UsageError": "errors",
    "op": "workloads.op.decorator",
    **dict.fromkeys(("Comparison", "Finding", "Metric", "Result"), "core.spec.record"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'infermeter' has no attribute {name!r}")
    return getattr(importlib.import_module(f"infermeter.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
