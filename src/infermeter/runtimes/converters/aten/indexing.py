"""Reading and writing at positions that a tensor gives.

Torch raises on a position out of range. Compiled code cannot, so it reads or writes NaN there, which shows in the
outputs. An integer gets its type's lowest value instead.
"""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import lax

from infermeter.runtimes.converters.aten.operators import Family, Target, Unmapped, cast, is_float

FAMILY = Family()


def _never_wrapping(index: Any, size: int) -> Any:
    """Put negative positions out of range. JAX counts them from the end, which only torch's subscripts do."""
    return jnp.where(index < 0, size, index)


def _marked(values: Any, is_in_range: Any) -> Any:
    """Return the values to write, or NaN in place of them all if any of their positions is out of range."""
    if values.dtype == jnp.bool_:
        return values
    mark = jnp.nan if is_float(values.dtype) else jnp.iinfo(values.dtype).min
    return jnp.where(is_in_range, values, cast(mark, values.dtype))


@FAMILY.maps("embedding.default")
def _embedding(out: Target, table: Any, index: Any, *gradient_options: Any) -> Any:
    return jnp.take(table, _never_wrapping(index, len(table)), 0, mode="fill")


@FAMILY.maps("index_select.default")
def _index_select(out: Target, x: Any, dim: int, index: Any) -> Any:
    x = jnp.atleast_1d(x)
    return jnp.take(x, _never_wrapping(index, x.shape[dim]), dim, mode="fill").reshape(out.shape)


@FAMILY.maps("gather.default")
def _gather(out: Target, x: Any, dim: int, index: Any, sparse_grad: bool) -> Any:
    x, index = jnp.atleast_1d(x, index)
    # Where the index is the shorter, torch reads a corner, and NumPy would broadcast.
    corner = tuple(slice(None if axis == dim % x.ndim else size) for axis, size in enumerate(index.shape))
    return jnp.take_along_axis(x[corner], _never_wrapping(index, x.shape[dim]), dim, mode="fill").reshape(out.shape)


def _subscript(indices: list[Any]) -> tuple[Any, ...]:
    if any(index is not None and index.dtype in (jnp.bool_, jnp.uint8) for index in indices):
        raise Unmapped("a mask for an index")
    return tuple(slice(None) if index is None else index for index in indices)


@FAMILY.maps("index.Tensor")
def _index(out: Target, x: Any, indices: list[Any]) -> Any:
    return x.at[_subscript(indices)].get(mode="fill")


@FAMILY.maps("index_put.default")
def _index_put(out: Target, x: Any, indices: list[Any], values: Any, accumulate: bool) -> Any:
    values = cast(values, out.dtype)
    mask = indices[0]
    if len(indices) == 1 and mask.dtype == jnp.bool_ and values.ndim <= x.ndim - mask.ndim:
        mask = mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
        return jnp.where(mask, x + values if accumulate else values, x)
    place = x.at[_subscript(indices)]
    is_in_range = jnp.bool_(True)
    for index, size in zip(indices, x.shape):
        if index is not None:
            is_in_range &= jnp.all((-size <= index) & (index < size))
    values = _marked(values, is_in_range)
    return place.add(values, mode="clip") if accumulate else place.set(values, mode="clip")


def _scatter_parts(x: Any, dim: int, index: Any, source: Any) -> tuple[Any, Any]:
    """The places that a scatter writes to, and what it writes."""
    position = [lax.broadcasted_iota(index.dtype, index.shape, axis) for axis in range(index.ndim)]
    position[dim] = index
    source = _marked(cast(source, x.dtype), jnp.all((index >= 0) & (index < x.shape[dim])))
    return x.at[tuple(position)], source[tuple(map(slice, index.shape))] if source.ndim else source


@FAMILY.maps("scatter.src", "scatter.value")
def _scatter(out: Target, x: Any, dim: int, index: Any, source: Any) -> Any:
    place, values = _scatter_parts(x, dim, index, source)
    return place.set(values, mode="clip")


@FAMILY.maps("scatter_add.default")
def _scatter_add(out: Target, x: Any, dim: int, index: Any, source: Any) -> Any:
    place, values = _scatter_parts(out.operand(x), dim, index, source)
    return place.add(values, mode="clip")
