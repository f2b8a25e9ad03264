"""A runtime's code, imported in a worker on first use."""

from __future__ import annotations

from typing import Any

from infermeter.errors import UsageError, install_line
from infermeter.spec import registry
from infermeter.spec.case import Case
from infermeter.spec.parts import imported


def is_native(case: Case) -> bool:
    """Whether the user's object is called as it is, which a model's own runtime does too."""
    return case.runtime is None or registry.runtime(case.runtime).native


def runtime_of(case: Case) -> Any:
    """The runtime's module, with what it needs imported."""
    runtime = registry.runtime(str(case.runtime))
    try:
        module = imported(runtime.module)
        for needed in getattr(module, "IMPORTS", ()):
            imported(needed)
    except ModuleNotFoundError as error:
        remedy = install_line(runtime.extra) if runtime.extra else "install it"
        raise UsageError(f"The {runtime.name} runtime needs {error.name}: {remedy}") from None
    return module
