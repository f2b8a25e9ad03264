"""Encodes the arguments of a torch operator's call as plain data, and makes that call again on random inputs.

A tensor is encoded as `float32[16,768]`; then its strides, as in `/[1,16]`, unless it is contiguous; then the range
of an integer one, as in `=0..99`, or `+` for a floating one that has no negative value.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from infermeter.core.text.operator_params import TENSOR_PATTERN
from infermeter.errors import Unsupported

#: Stands for any `torch.device`, as the call is made again on the case's own device.
_DEVICE_PLACEHOLDER = "the device"
_MINUS_INFINITY = "-torch.inf"
#: The names of arguments that cut another argument into groups, and whose values must therefore rise.
_OFFSET_ARGUMENTS = ("offs", "offsets")
_MAX_INT64 = 2**63 - 1


def encode_argument(value: Any) -> Any:
    """Return an operator's argument as JSON data, from which `replay` can make one like it."""
    if isinstance(value, (list, tuple)):
        return [encode_argument(member) for member in value]
    if torch.is_tensor(value):
        return _encode_tensor(value)
    if isinstance(value, torch.device):
        return _DEVICE_PLACEHOLDER
    if isinstance(value, float) and not math.isfinite(value):
        return _MINUS_INFINITY if value == -math.inf else f"torch.{value}"
    if value is None or type(value) in (bool, int, float):
        return value
    return str(value)


def _encode_tensor(tensor: Any) -> str:
    """Return the text that describes a tensor's dtype, shape, strides and range of values."""
    dtype = str(tensor.dtype).removeprefix("torch.")
    text = f"{dtype}{list(tensor.shape)}"
    if not tensor.is_contiguous():
        text += f"/{list(tensor.stride())}"
    if tensor.is_floating_point():
        if tensor.numel() > 1 and tensor.min() >= 0:
            text += "+"
    elif tensor.numel() and not tensor.is_complex():
        text += f"={int(tensor.min())}..{int(tensor.max())}"
    return text.replace(" ", "")


@dataclass(frozen=True)
class _TensorDescription:
    """What the encoding of a tensor says about it."""

    dtype: Any
    shape: list[int]
    #: None if it is contiguous.
    strides: list[int] | None
    #: The smallest and the largest value of an integer tensor.
    integer_range: tuple[int, int] | None
    #: Whether it is a floating tensor without negative values.
    is_positive: bool

    @property
    def storage_size(self) -> int:
        """Return how many elements the tensor's storage must hold."""
        if not self.strides:
            return math.prod(self.shape)
        return 1 + sum((length - 1) * stride for length, stride in zip(self.shape, self.strides))


def _parse_tensor(text: str) -> _TensorDescription | None:
    """Return the description in an encoded tensor, or None if the text is something else."""
    match = TENSOR_PATTERN.fullmatch(text)
    if not match:
        return None
    dtype, shape, strides, smallest, largest, plus_sign = match.groups()
    return _TensorDescription(
        dtype=getattr(torch, dtype),
        shape=json.loads(shape),
        strides=json.loads(strides) if strides else None,
        integer_range=(int(smallest), int(largest)) if smallest else None,
        is_positive=bool(plus_sign),
    )


def _random_tensor(description: _TensorDescription, device: str, float_dtype: str | None) -> Any:
    """Return a random tensor that fits the description. `float_dtype` replaces the dtype of a floating one."""
    size = description.storage_size
    if description.integer_range:
        smallest, largest = description.integer_range
        values = torch.randint(smallest, min(largest + 1, _MAX_INT64), (size,))
    elif description.is_positive:
        values = torch.rand(size) + 0.5
    else:
        values = torch.randn(size)
    dtype = description.dtype
    if float_dtype and dtype.is_floating_point:
        dtype = getattr(torch, float_dtype)
    values = values.to(device, dtype)
    if description.strides:
        return values.as_strided(description.shape, description.strides)
    return values.reshape(description.shape)


def _decode_argument(encoded: Any, device: str, float_dtype: str | None) -> Any:
    """Return an argument like the one that `encode_argument` was given, with random values in its tensors."""
    if isinstance(encoded, list):
        return [_decode_argument(member, device, float_dtype) for member in encoded]
    if not isinstance(encoded, str):
        return encoded
    description = _parse_tensor(encoded)
    if description:
        return _random_tensor(description, device, float_dtype)
    if encoded.startswith("torch."):  # It is a constant, such as a dtype or a memory format.
        return getattr(torch, encoded.removeprefix("torch."))
    if encoded == _DEVICE_PLACEHOLDER:
        return torch.device(device)
    if encoded == _MINUS_INFINITY:
        return -math.inf
    return encoded


def _spread_offsets(offsets: Any, encoded: Any) -> None:
    """Overwrite a vector of random integer offsets with values that rise evenly over their encoded range."""
    description = _parse_tensor(str(encoded))
    if description and description.integer_range and offsets.dim() == 1:
        smallest, largest = description.integer_range
        offsets.copy_(torch.linspace(smallest, largest, len(offsets), dtype=torch.float64))


def _operator_named(name: str) -> Any:
    """Return the torch operator with a name such as `aten.add.Tensor`. Without an overload, it is the default one."""
    library_name, packet_name, overload_name = [*name.split("."), "default"][:3]
    library = getattr(torch.ops, library_name)
    packet = getattr(library, packet_name, None)
    operator = getattr(packet, overload_name, None)
    if operator is None:
        raise Unsupported(f"torch {torch.__version__} has no operator {name}.")
    return operator


def replay(name: str, params: dict[str, Any], device: str, float_dtype: str | None) -> tuple[Any, tuple[Any, ...]]:
    """Return the function and the positional arguments that repeat a collected operator call on random inputs.

    `float_dtype` is a dtype for all the floating tensors, in place of their own.
    """
    operator = _operator_named(name)
    args = []
    kwargs = {}
    for argument in operator._schema.arguments:
        if argument.name not in params:
            continue
        value = _decode_argument(params[argument.name], device, float_dtype)
        if argument.name in _OFFSET_ARGUMENTS:
            _spread_offsets(value, params[argument.name])
        if argument.kwarg_only:
            kwargs[argument.name] = value
        else:
            args.append(value)
    return partial(operator, **kwargs), tuple(args)
