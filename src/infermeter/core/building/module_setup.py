"""Puts a torch module into the mode and dtype that a case asks for, and refuses such options for any other model."""

from __future__ import annotations

import sys
from copy import deepcopy
from dataclasses import replace
from typing import Any

from infermeter.core.building.adapting import ADAPTERS
from infermeter.core.exchange.tensors import is_torch_tensor, map_tensors
from infermeter.core.spec import applicability, registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.options import TORCH
from infermeter.core.spec.registry import flag
from infermeter.errors import Unsupported
from infermeter.runtimes.interface import is_native
from infermeter.sources.program import Program, module_weights

#: Weights below this size may fit in a CPU cache, where their speed depends on which physical pages hold them.
_SMALL_WEIGHTS_BYTES = 64 << 20


def set_mode_and_dtype(case: Case, program: Program, is_live: bool) -> Program:
    """Put a program's module into training or evaluation mode, and cast it unless its source has seen to the dtype.

    A live module keeps its mode unless the case asks for training, and is copied before anything changes it.
    """
    if is_live and _changes_module(case):
        program = replace(program, function=deepcopy(program.function))
    if case.train or case.train_mode:
        program.function.train()  # A module may do more there than set a flag.
    elif not is_live:
        program.function.eval()
    if not case.dtype or "dtype" in program.facts or program.identity:
        return program
    dtype = getattr(sys.modules["torch"], case.dtype)

    def cast_if_floating(tensor: Any) -> Any:
        return tensor.to(dtype) if is_torch_tensor(tensor) and tensor.is_floating_point() else tensor

    args, kwargs = map_tensors((program.args, program.kwargs), cast_if_floating)
    return replace(program, function=program.function.to(dtype), args=args, kwargs=kwargs)


def _changes_module(case: Case) -> bool:
    """Return whether measuring a case would modify its torch module, as casting, moving or exporting it does."""
    fields = ("train", "train_mode", "compile_target", "dtype", "device", *ADAPTERS)
    return any(getattr(case, field) for field in fields) or not is_native(case)


def unshare_small_weights(module: Any) -> None:
    """Write to a forked module's weights if they are small, so that the kernel gives this process its own pages.

    Each round then has its own luck with where the weights lie in the CPU's caches.
    """
    plain_tensors = (weight.data for weight in module_weights(module) if not hasattr(weight, "__tensor_flatten__"))
    weights = [tensor for tensor in plain_tensors if tensor.is_floating_point() and tensor.is_contiguous()]
    if sum(weight.numel() * weight.element_size() for weight in weights) < _SMALL_WEIGHTS_BYTES:
        for weight in weights:
            weight.mul_(1)


def refuse_module_options(case: Case, program: Program) -> None:
    """Raise `Unsupported` for an option that cannot take effect on a model that does not run as a torch module.

    A plain callable can be neither cast nor moved, and its result must not claim that it was.
    """
    for name in applicability.in_effect(case):
        if _needs_module(case, name):
            raise Unsupported(f"{flag(name)} needs a torch.nn.Module, and this is none. Return (module, inputs).")
    if "torch" not in sys.modules:
        runtimes_without_setting = {"matmul_precision": ("python",), "inter_op_threads": ("python", "jax")}
        for name, runtimes in runtimes_without_setting.items():
            if getattr(case, name) and case.runtime in runtimes:
                raise Unsupported(
                    f"{flag(name)} is a setting of torch, which this callable does not use. Leave it out."
                )
    if is_native(case):
        for name in ("dtype", "device"):
            value = getattr(case, name)
            is_in_effect = name in program.facts or (name == "device" and _has_tensors_on(value))
            if value and value != "cpu" and not is_in_effect:
                raise Unsupported(
                    f"--{name} cannot reach a plain callable. Give the factory a parameter {name}, "
                    "or return a torch.nn.Module."
                )


def _has_tensors_on(device: str | None) -> bool:
    """Return whether a factory has put torch tensors on this accelerator by itself."""
    if not device or device == "cpu" or "torch" not in sys.modules:
        return False
    from infermeter.devices.torch_devices import place_in_use

    place = place_in_use()
    return device in (place.type, str(place))


def _needs_module(case: Case, option: str) -> bool:
    """Return whether an option, as this case uses it, can take effect only on a torch module."""
    if option == "quantize":
        return is_native(case)  # An export is quantised by its runtime.
    if option == "autocast":
        return case.runtime not in TORCH  # Only torch's own context has autocast.
    if option == "parallel":
        return case.parallel != "data"
    return registry.options()[option].needs_module
