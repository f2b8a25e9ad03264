"""Operators that make tensors, or move their elements without looking at them."""

from __future__ import annotations

import itertools
from typing import Any

import jax.numpy as jnp
from jax import lax

from infermeter.runtimes.converters.aten.operators import Family, Target, cast, compute_dtype, resolve_axes

FAMILY = Family()


@FAMILY.implements("alias.default", "clone.default", "_to_copy.default")
def _identity(out: Target, x: Any) -> Any:
    """Return `x` as it is. JAX's arrays need no copies, and the interpreter makes any cast."""
    return x


@FAMILY.implements("view.default", "unsqueeze.default", "squeeze.dims")
def _reshape(out: Target, x: Any, sizes: Any) -> Any:
    """Reshape `x` to the result's shape, which torch has worked out from `sizes` already."""
    return x.reshape(out.shape)


@FAMILY.implements("expand.default")
def _expand(out: Target, x: Any, sizes: list[int], implicit: bool) -> Any:
    """Broadcast `x` to the result's shape."""
    return jnp.broadcast_to(x, out.shape)


@FAMILY.implements("copy.default")
def _copy(out: Target, destination: Any, source: Any, non_blocking: bool) -> Any:
    """Return what the destination holds after the copy: the source, broadcast to its shape."""
    return jnp.broadcast_to(source, out.shape)


@FAMILY.implements("permute.default")
def _permute(out: Target, x: Any, dims: list[int]) -> Any:
    """Reorder the axes of `x`."""
    return jnp.transpose(x, dims)


@FAMILY.implements("flip.default")
def _flip(out: Target, x: Any, dims: list[int]) -> Any:
    """Reverse the elements along these axes. An empty list reverses none."""
    return jnp.flip(x, resolve_axes(x, dims)) if dims else x


@FAMILY.implements("repeat.default")
def _repeat(out: Target, x: Any, repeats: list[int]) -> Any:
    """Tile `x` so many times along each axis."""
    return jnp.tile(x, repeats)


@FAMILY.implements("cat.default")
def _concatenate(out: Target, tensors: list[Any], dim: int) -> Any:
    """Join tensors along an axis, in the type of the result."""
    # Torch lets an empty vector join tensors of any rank, which is how key-value caches start.
    parts = [cast(tensor, out.dtype) for tensor in tensors if tensor.size]
    return jnp.concatenate(parts, dim) if parts else jnp.zeros(out.shape, out.dtype)


@FAMILY.implements("split_with_sizes.default")
def _split(out: Target, x: Any, sizes: list[int], dim: int) -> Any:
    """Split `x` along an axis into consecutive parts of these sizes."""
    offsets = [0, *itertools.accumulate(sizes)]
    return [lax.slice_in_dim(x, start, end, axis=dim % x.ndim) for start, end in zip(offsets, offsets[1:])]


@FAMILY.implements("slice.Tensor")
def _slice(out: Target, x: Any, dim: int, start: int | None, end: int | None, step: int) -> Any:
    """Return the slice `start:end:step` of `x` along one axis."""
    start, end, step = slice(start, end, step).indices(x.shape[dim])
    return lax.slice_in_dim(x, start, max(start, end), step, dim % x.ndim)


@FAMILY.implements("select.int")
def _select(out: Target, x: Any, dim: int, index: int) -> Any:
    """Return the slice of `x` at one index of an axis, without that axis."""
    return lax.index_in_dim(x, index, dim % x.ndim, keepdims=False)


@FAMILY.implements("slice_scatter.default")
def _replace_slice(out: Target, x: Any, source: Any, dim: int, start: int | None, end: int | None, step: int) -> Any:
    """Return a copy of `x` whose slice `start:end:step` along one axis is replaced by the source."""
    start, end, step = slice(start, end, step).indices(x.shape[dim])
    axis = dim % x.ndim
    if step == 1:
        return lax.dynamic_update_slice_in_dim(x, cast(source, out.dtype), start, axis)
    subscript = [slice(None)] * axis + [slice(start, end, step)]
    return x.at[tuple(subscript)].set(cast(source, out.dtype))


@FAMILY.implements("select_scatter.default")
def _replace_row(out: Target, x: Any, source: Any, dim: int, index: int) -> Any:
    """Return a copy of `x` whose slice at one index of an axis is replaced by the source."""
    return lax.dynamic_update_index_in_dim(x, cast(source, out.dtype), index % x.shape[dim], dim % x.ndim)


@FAMILY.implements("diagonal.default")
def _diagonal(out: Target, x: Any, offset: int, first: int, second: int) -> Any:
    """Return the diagonal of `x` across two axes, at an offset from the main one."""
    return jnp.diagonal(x, offset, first, second)


@FAMILY.implements("unfold.default")
def _windows(out: Target, x: Any, dim: int, size: int, step: int) -> Any:
    """Return the sliding windows of `size` along an axis, `step` apart, with a new last axis for their elements."""
    dim %= x.ndim
    index = jnp.arange(out.shape[dim])[:, None] * step + jnp.arange(size)
    return jnp.moveaxis(jnp.take(x, index, dim, mode="clip"), dim + 1, -1)


@FAMILY.implements("constant_pad_nd.default")
def _pad(out: Target, x: Any, widths: list[int], value: Any) -> Any:
    """Pad the last axes of `x` with a constant. `widths` has the amounts before and after each of them."""
    # Torch lists the last axis first. Negative widths crop, on both sides.
    padded_axes = [(low, high, 0) for low, high in zip(widths[::2], widths[1::2])]
    padded_axes.reverse()
    unpadded_axes = [(0, 0, 0)] * (x.ndim - len(padded_axes))
    return lax.pad(x, cast(value, out.dtype), unpadded_axes + padded_axes)


@FAMILY.implements("full.default", "full_like.default")
def _full(out: Target, template: Any, value: Any) -> Any:
    """Return a tensor of the result's shape and type that is filled with one value."""
    return jnp.broadcast_to(cast(value, out.dtype), out.shape)


@FAMILY.implements("scalar_tensor.default")
def _scalar(out: Target, value: Any) -> Any:
    """Return a number as a tensor without axes."""
    return cast(value, out.dtype)


@FAMILY.implements("empty.memory_format", "empty_like.default")
def _empty(out: Target, template: Any) -> Any:
    """Return zeros of the result's shape and type, in place of torch's uninitialised memory."""
    return jnp.zeros(out.shape, out.dtype)


@FAMILY.implements("arange.start_step")
def _arange(out: Target, start: Any, end: Any, step: Any) -> Any:
    """Return the numbers from `start`, `step` apart, as many as the result has."""
    dtype = compute_dtype(out.dtype)
    return cast(start, dtype) + cast(step, dtype) * lax.iota(dtype, out.shape[0])
