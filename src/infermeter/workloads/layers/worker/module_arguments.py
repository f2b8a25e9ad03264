"""Recovers the arguments that a torch module was constructed with, to describe a layer."""

from __future__ import annotations

import inspect
import math
from typing import Any

import torch

_MISSING = object()
#: A ResNet bottleneck has this many times as many output channels as `planes`.
_BOTTLENECK_EXPANSION = 4
#: The `base_width` at which a bottleneck's inner width equals its `planes`.
_DEFAULT_BASE_WIDTH = 64


def type_name_of(module: Any) -> str:
    """Return the name of a module's class. For a scripted module, it is that of the class it was scripted from."""
    return str(getattr(module, "original_name", type(module).__name__))


def constructor_arguments(module: Any) -> dict[str, Any]:
    """Return a module's constructor arguments as JSON data, as far as it keeps them under their own names."""
    arguments: dict[str, Any] = {}
    parameter_names = list(inspect.signature(type(module).__init__).parameters)[1:]
    for name in parameter_names:
        if name == "training":  # Every module has this attribute, whatever its constructor was given.
            continue
        value = getattr(module, name, _MISSING)
        if name == "bias" and (value is None or torch.is_tensor(value)):
            arguments[name] = value is not None
        elif isinstance(value, (tuple, list)) and all(type(member) is int for member in value):
            arguments[name] = list(value)
        elif _is_json_scalar(value):
            arguments[name] = value
    if "bottleneck" in type_name_of(module).lower():
        arguments.update(_bottleneck_arguments(module))
    return arguments


def _is_json_scalar(value: Any) -> bool:
    """Return whether a value is a plain boolean, integer, text or finite float."""
    if type(value) is float:
        return math.isfinite(value)
    return type(value) in (bool, int, str)


def _bottleneck_arguments(block: Any) -> dict[str, Any]:
    """Return the arguments of torchvision's `Bottleneck` that give this block, or nothing if it is built otherwise.

    A ResNet block keeps none of its arguments, so they are read from its convolutions.
    """
    convolutions = [module for module in block.modules() if isinstance(module, torch.nn.Conv2d)]
    kernel_sizes = [convolution.kernel_size for convolution in convolutions]
    if len(convolutions) not in (3, 4) or (3, 3) not in kernel_sizes:
        return {}
    position = kernel_sizes.index((3, 3))
    if position in (0, len(convolutions) - 1):
        return {}
    reducing, spatial, expanding = convolutions[position - 1 : position + 2]
    planes = max(1, expanding.out_channels // _BOTTLENECK_EXPANSION)
    return {
        "inplanes": reducing.in_channels,
        "planes": planes,
        "stride": reducing.stride[0] * spatial.stride[0],
        "groups": spatial.groups,
        "base_width": spatial.in_channels * _DEFAULT_BASE_WIDTH // (planes * spatial.groups),
        "dilation": spatial.dilation[0],
        "downsample": len(convolutions) == 4,
    }
