"""Runtimes by name. Others can add one under the entry point group `infermeter.runtimes`."""

from __future__ import annotations

import importlib
from typing import Any

from infermeter.errors import UsageError, install_line, suggestion
from infermeter.spec.plugins import plugged_in

# Each with the extra that installs it.
BUILT_IN = {
    "python": "",
    "torch": "torch",
    "torch-compile": "torch",
    "onnxruntime": "onnx",
    "jax": "jax",
    "openvino": "openvino",
    "iree": "iree",
}
# These run a program in the process that built it.
IN_PLACE = ("python", "torch", "torch-compile")


def check_name(name: str) -> None:
    if name not in BUILT_IN and name not in plugged_in("runtimes"):
        raise UsageError(f"There is no runtime {name}. {suggestion(name, [*BUILT_IN, *plugged_in('runtimes')])}")


def runtime(name: str) -> Any:
    """The runtime's module, with what it needs imported."""
    check_name(name)
    try:
        if name in BUILT_IN:
            module = importlib.import_module(f"infermeter.runtimes.{name.replace('-compile', '.compiled')}")
        else:
            module = plugged_in("runtimes")[name].load()
        for needed in module.IMPORTS:
            importlib.import_module(needed)
    except ModuleNotFoundError as error:
        remedy = install_line(BUILT_IN[name]) if name in BUILT_IN else "install it"
        raise UsageError(f"The {name} runtime needs {error.name}: {remedy}") from None
    return module
