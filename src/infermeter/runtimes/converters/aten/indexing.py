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


def _without_wraparound(index: Any, size: int) -> Any:
    """Put negative positions out of range. JAX counts them from the end, which only torch's subscripts do."""
    return jnp.where(index < 0, size, index)


def _invalidate_unless(values: Any, is_in_range: Any) -> Any:
    """Return the values to write, or NaN in place of them all if any of their positions is out of range."""
    if values.dtype == jnp.bool_:
        return values
    invalid_value = jnp.nan if is_float(values.dtype) else jnp.iinfo(values.dtype).min
    return jnp.where(is_in_range, values, cast(invalid_value, values.dtype))


@FAMILY.implements("embedding.default")
def _embedding(out: Target, table: Any, index: Any, *gradient_options: Any) -> Any:
    """Look up the rows of an embedding table at these indices."""
    return jnp.take(table, _without_wraparound(index, len(table)), 0, mode="fill")


@FAMILY.implements("index_select.default")
def _index_select(out: Target, x: Any, dim: int, index: Any) -> Any:
    """Return the slices of `x` at these positions along one axis."""
    x = jnp.atleast_1d(x)
    return jnp.take(x, _without_wraparound(index, x.shape[dim]), dim, mode="fill").reshape(out.shape)


@FAMILY.implements("gather.default")
def _gather(out: Target, x: Any, dim: int, index: Any, sparse_grad: bool) -> Any:
    """Return, for each element of `index`, the element of `x` at that position along `dim`."""
    x, index = jnp.atleast_1d(x, index)
    # Where the index is the shorter, torch reads a corner, and NumPy would broadcast.
    corner = tuple(slice(None if axis == dim % x.ndim else size) for axis, size in enumerate(index.shape))
    gathered = jnp.take_along_axis(x[corner], _without_wraparound(index, x.shape[dim]), dim, mode="fill")
    return gathered.reshape(out.shape)


def _subscript(indices: list[Any]) -> tuple[Any, ...]:
    """Convert torch's list of index tensors to a NumPy subscript, with `:` for each None. Masks are refused."""
    if any(index is not None and index.dtype in (jnp.bool_, jnp.uint8) for index in indices):
        raise Unmapped("a mask for an index")
    return tuple(slice(None) if index is None else index for index in indices)


@FAMILY.implements("index.Tensor")
def _index(out: Target, x: Any, indices: list[Any]) -> Any:
    """Return `x[indices]`, where each index is a tensor of positions, or None for a whole axis."""
    return x.at[_subscript(indices)].get(mode="fill")


@FAMILY.implements("index_put.default")
def _index_put(out: Target, x: Any, indices: list[Any], values: Any, accumulate: bool) -> Any:
    """Return a copy of `x` with `x[indices]` set to the values, or increased by them with `accumulate`."""
    values = cast(values, out.dtype)
    first_index = indices[0]
    is_single_mask = len(indices) == 1 and first_index.dtype == jnp.bool_
    if is_single_mask and values.ndim <= x.ndim - first_index.ndim:
        # Every selected position gets the same values, so their number need not be known.
        mask = first_index.reshape(first_index.shape + (1,) * (x.ndim - first_index.ndim))
        new_values = x + values if accumulate else values
        return jnp.where(mask, new_values, x)
    positions = x.at[_subscript(indices)]
    is_in_range = jnp.bool_(True)
    for index, size in zip(indices, x.shape):
        if index is not None:
            is_in_range &= jnp.all((-size <= index) & (index < size))
    values = _invalidate_unless(values, is_in_range)
    return positions.add(values, mode="clip") if accumulate else positions.set(values, mode="clip")


def _scatter_positions_and_values(x: Any, dim: int, index: Any, source: Any) -> tuple[Any, Any]:
    """Return the positions of `x` that a scatter along `dim` writes to, as `x.at[...]`, and the values to write."""
    coordinates = [lax.broadcasted_iota(index.dtype, index.shape, axis) for axis in range(index.ndim)]
    coordinates[dim] = index
    values = cast(source, x.dtype)
    is_in_range = jnp.all((index >= 0) & (index < x.shape[dim]))
    values = _invalidate_unless(values, is_in_range)
    if values.ndim:
        # The source may be larger than the index, and torch then reads its corner.
        values = values[tuple(slice(size) for size in index.shape)]
    return x.at[tuple(coordinates)], values


@FAMILY.implements("scatter.src", "scatter.value")
def _scatter(out: Target, x: Any, dim: int, index: Any, source: Any) -> Any:
    """Return a copy of `x` with the source's elements written at the positions that `index` gives along `dim`."""
    positions, values = _scatter_positions_and_values(x, dim, index, source)
    return positions.set(values, mode="clip")


@FAMILY.implements("scatter_add.default")
def _scatter_add(out: Target, x: Any, dim: int, index: Any, source: Any) -> Any:
    """Return a copy of `x` with the source's elements added at the positions that `index` gives along `dim`."""
    positions, values = _scatter_positions_and_values(out.operand(x), dim, index, source)
    return positions.add(values, mode="clip")
