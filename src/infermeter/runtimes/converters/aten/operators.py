"""What the operator families share: how one is declared, and torch's rules for types.

A mapping takes a `Target`, then the operator's arguments as its schema lists them. The interpreter
rounds what it returns to the type that torch gives, so it may answer in a wider one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

Mapping = Callable[..., Any]


@dataclass(frozen=True)
class Target:
    """The first result that is used, as torch has it."""

    dtype: Any
    shape: tuple[int, ...]
    #: XLA sums half-precision products in float32 by itself. Other compilers must be told to.
    widen_products: bool

    def operand(self, value: Any) -> Any:
        """A tensor or number as torch computes with it: promoted to the result's type, then widened."""
        if hasattr(value, "dtype") and (value.ndim or not is_float(self.dtype)):
            value = value.astype(self.dtype)
        return cast(value, wide(self.dtype))


class Family(dict[str, Mapping]):
    def maps(self, *operators: str) -> Callable[[Mapping], Mapping]:
        def declare(mapping: Mapping) -> Mapping:
            self.update(dict.fromkeys(operators, mapping))
            return mapping

        return declare


class Unmapped(Exception):
    """An operator has a mapping, but not for this use. The message completes "with ..."."""


def is_float(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating))


def wide(dtype: Any) -> Any:
    """Torch computes on half-precision values in float32, and rounds once."""
    return jnp.dtype("float32") if is_float(dtype) and jnp.dtype(dtype).itemsize < 4 else dtype


def widened(value: Any) -> Any:
    return value.astype(wide(value.dtype))


def cast(value: Any, dtype: Any) -> Any:
    return jnp.asarray(value).astype(dtype)


def common_type(*values: Any) -> Any:
    """Torch's promotion: the highest kind wins, and within it tensors with axes outrank those without."""

    def dtype_of(value: Any) -> Any:
        if hasattr(value, "dtype"):
            return value.dtype
        return jnp.dtype({bool: "bool", int: "int64", float: "float32"}[type(value)])

    def rank(value: Any) -> tuple[int, int]:
        dtype = dtype_of(value)
        kind = 2 if is_float(dtype) else int(dtype != jnp.bool_)
        return kind, min(value.ndim, 1) if hasattr(value, "ndim") else -1

    top = max(map(rank, values))
    return jnp.result_type(*(dtype_of(value) for value in values if rank(value) == top))


def axes(value: Any, dims: Any) -> tuple[int, ...]:
    """Torch reads no axes as all of them, and lets a tensor without axes be asked for one."""
    if dims is None or dims == [] or not value.ndim:
        return tuple(range(value.ndim))
    return tuple(dim % value.ndim for dim in (dims if isinstance(dims, list) else [dims]))
