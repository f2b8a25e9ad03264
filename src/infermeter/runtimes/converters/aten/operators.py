"""What the operator families share: how one is declared, and torch's rules for types.

An implementation takes a `Target`, then the operator's arguments as its schema lists them. The interpreter
rounds what it returns to the type that torch gives, so it may answer in a wider one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

Implementation = Callable[..., Any]

_DTYPE_OF_NUMBER = {bool: "bool", int: "int64", float: "float32"}


@dataclass(frozen=True)
class Target:
    """The dtype and shape that torch gives an operator's result. Of several results, it is the first that is used."""

    dtype: Any
    shape: tuple[int, ...]
    #: XLA sums half-precision products in float32 by itself. Other compilers must be told to.
    widen_products: bool

    def operand(self, value: Any) -> Any:
        """Return a tensor or number as torch computes with it: promoted to the result's type, then widened.

        A number, or a tensor without axes for a floating-point result, is not rounded to the result's type first.
        """
        if hasattr(value, "dtype") and (value.ndim > 0 or not is_float(self.dtype)):
            value = value.astype(self.dtype)
        return cast(value, compute_dtype(self.dtype))


class Family(dict[str, Implementation]):
    """The JAX implementations of a group of ATen overloads, by name."""

    def implements(self, *operators: str) -> Callable[[Implementation], Implementation]:
        """Return a decorator that registers a function as the implementation of these ATen overloads."""

        def register(implementation: Implementation) -> Implementation:
            self.update(dict.fromkeys(operators, implementation))
            return implementation

        return register


class Unmapped(Exception):
    """An operator has an implementation, but not for this use. The message completes "with ..."."""


def is_float(dtype: Any) -> bool:
    """Return whether a dtype is a floating-point one, bfloat16 included."""
    return bool(jnp.issubdtype(dtype, jnp.floating))


def compute_dtype(dtype: Any) -> Any:
    """Return the type in which torch computes on values of `dtype`: float32 for half precision, or else the same."""
    if is_float(dtype) and jnp.dtype(dtype).itemsize < 4:
        return jnp.dtype("float32")
    return dtype


def widened(value: Any) -> Any:
    """Return a half-precision array as float32, and any other as it is. Torch computes so, and rounds once."""
    return value.astype(compute_dtype(value.dtype))


def cast(value: Any, dtype: Any) -> Any:
    """Return an array or a number as a JAX array of `dtype`."""
    return jnp.asarray(value).astype(dtype)


def common_type(*values: Any) -> Any:
    """Return the dtype to which torch promotes these tensors and numbers. Only those of the top priority decide it."""
    top_priority = max(map(_promotion_priority, values))
    return jnp.result_type(*(_dtype_of(value) for value in values if _promotion_priority(value) == top_priority))


def _dtype_of(value: Any) -> Any:
    """Return the dtype of an array, or the one that torch assumes for a Python number."""
    if hasattr(value, "dtype"):
        return value.dtype
    return jnp.dtype(_DTYPE_OF_NUMBER[type(value)])


def _promotion_priority(value: Any) -> tuple[bool, ...]:
    """Return a key that orders operands by their say in torch's type promotion.

    Floats outrank integers, which outrank booleans. Within a kind, tensors with axes outrank those without, which
    outrank Python numbers.
    """
    dtype = _dtype_of(value)
    is_array = hasattr(value, "ndim")
    has_axes = is_array and value.ndim > 0
    return is_float(dtype), dtype != jnp.bool_, has_axes, is_array


def resolve_axes(value: Any, dims: Any) -> tuple[int, ...]:
    """Return torch's `dim` argument for an array as a tuple of non-negative axes.

    Torch reads no axes as all of them, and lets a tensor without axes be asked for one.
    """
    if dims is None or dims == [] or value.ndim == 0:
        return tuple(range(value.ndim))
    if not isinstance(dims, list):
        dims = [dims]
    return tuple(dim % value.ndim for dim in dims)
