"""Measure ML inference on any runtime, and learn whether a difference is real.

What `__all__` lists is public, and so is `plugin`. Workers import this package too, in interpreters
that may have only the standard library, so its names are loaded on first use.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from infermeter.api import Report, bisect, check, compare, generate, layers, load, ops, run, tune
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
    "check",
    "compare",
    "generate",
    "layers",
    "load",
    "op",
    "ops",
    "run",
    "tune",
]

#: The module that defines each public name, for those that are not in `api`.
_DEFINING_MODULES = {
    "Comparison": "infermeter.core.spec.record",
    "Finding": "infermeter.core.spec.record",
    "Metric": "infermeter.core.spec.record",
    "Result": "infermeter.core.spec.record",
    "UsageError": "infermeter.errors",
    "op": "infermeter.workloads.op.decorator",
}


def __getattr__(name: str) -> Any:
    """Import the module that defines a public name, and return what the name stands for."""
    if name not in __all__:
        raise AttributeError(f"module 'infermeter' has no attribute {name!r}")
    module = importlib.import_module(_DEFINING_MODULES.get(name, "infermeter.api"))
    return getattr(module, name)


def __dir__() -> list[str]:
    """Return the public names, including those that have not been loaded yet."""
    return [*__all__, "__version__"]
