"""Operators that make tensors, or move their elements without looking at them."""

from __future__ import annotations

import itertools
from typing import Any

import jax.numpy as jnp
from jax import lax

from infermeter.runtimes.converters.aten.operators import Family, Target, axes, cast, wide

FAMILY = Family()


@FAMILY.maps("alias.default", "clone.default", "_to_copy.default")
def _same(out: Target, x: Any) -> Any:
    return x


@FAMILY.maps("view.default", "unsqueeze.default", "squeeze.dims")
def _reshape(out: Target, x: Any, sizes: Any) -> Any:
    return x.reshape(out.shape)


@FAMILY.maps("expand.default")
def _expand(out: Target, x: Any, sizes: list[int], implicit: bool) -> Any:
    return jnp.broadcast_to(x, out.shape)


@FAMILY.maps("copy.default")
def _copy(out: Target, destination: Any, source: Any, non_blocking: bool) -> Any:
    return jnp.broadcast_to(source, out.shape)


@FAMILY.maps("permute.default")
def _permute(out: Target, x: Any, dims: list[int]) -> Any:
    return jnp.transpose(x, dims)


@FAMILY.maps("flip.default")
def _flip(out: Target, x: Any, dims: list[int]) -> Any:
    return jnp.flip(x, axes(x, dims)) if dims else x


@FAMILY.maps("repeat.default")
def _repeat(out: Target, x: Any, repeats: list[int]) -> Any:
    return jnp.tile(x, repeats)


@FAMILY.maps("cat.default")
def _concatenate(out: Target, tensors: list[Any], dim: int) -> Any:
    # Torch lets an empty vector join tensors of any rank, which is how key-value caches start.
    parts = [cast(tensor, out.dtype) for tensor in tensors if tensor.size]
    return jnp.concatenate(parts, dim) if parts else jnp.zeros(out.shape, out.dtype)


@FAMILY.maps("split_with_sizes.default")
def _split(out: Target, x: Any, sizes: list[int], dim: int) -> Any:
    edges = [0, *itertools.accumulate(sizes)]
    return [lax.slice_in_dim(x, start, end, axis=dim % x.ndim) for start, end in zip(edges, edges[1:])]


@FAMILY.maps("slice.Tensor")
def _slice(out: Target, x: Any, dim: int, start: int | None, end: int | None, step: int) -> Any:
    start, end, step = slice(start, end, step).indices(x.shape[dim])
    return lax.slice_in_dim(x, start, max(start, end), step, dim % x.ndim)


@FAMILY.maps("select.int")
def _select(out: Target, x: Any, dim: int, index: int) -> Any:
    return lax.index_in_dim(x, index, dim % x.ndim, keepdims=False)


@FAMILY.maps("slice_scatter.default")
def _replace_slice(out: Target, x: Any, source: Any, dim: int, start: int | None, end: int | None, step: int) -> Any:
    span = slice(*slice(start, end, step).indices(x.shape[dim]))
    if step == 1:
        return lax.dynamic_update_slice_in_dim(x, cast(source, out.dtype), span.start, dim % x.ndim)
    return x.at[(slice(None),) * (dim % x.ndim) + (span,)].set(cast(source, out.dtype))


@FAMILY.maps("select_scatter.default")
def _replace_row(out: Target, x: Any, source: Any, dim: int, index: int) -> Any:
    return lax.dynamic_update_index_in_dim(x, cast(source, out.dtype), index % x.shape[dim], dim % x.ndim)


@FAMILY.maps("diagonal.default")
def _diagonal(out: Target, x: Any, offset: int, first: int, second: int) -> Any:
    return jnp.diagonal(x, offset, first, second)


@FAMILY.maps("unfold.default")
def _windows(out: Target, x: Any, dim: int, size: int, step: int) -> Any:
    dim %= x.ndim
    index = jnp.arange(out.shape[dim])[:, None] * step + jnp.arange(size)
    return jnp.moveaxis(jnp.take(x, index, dim, mode="clip"), dim + 1, -1)


@FAMILY.maps("constant_pad_nd.default")
def _pad(out: Target, x: Any, widths: list[int], value: Any) -> Any:
    # Torch lists the last axis first. Negative widths crop, on both sides.
    edges = [(low, high, 0) for low, high in zip(widths[::2], widths[1::2])][::-1]
    return lax.pad(x, cast(value, out.dtype), [(0, 0, 0)] * (x.ndim - len(edges)) + edges)


@FAMILY.maps("full.default", "full_like.default")
def _full(out: Target, template: Any, value: Any) -> Any:
    return jnp.broadcast_to(cast(value, out.dtype), out.shape)


@FAMILY.maps("scalar_tensor.default")
def _scalar(out: Target, value: Any) -> Any:
    return cast(value, out.dtype)


@FAMILY.maps("empty.memory_format", "empty_like.default")
def _empty(out: Target, template: Any) -> Any:
    return jnp.zeros(out.shape, out.dtype)


@FAMILY.maps("arange.start_step")
def _arange(out: Target, start: Any, end: Any, step: Any) -> Any:
    dtype = wide(out.dtype)
    return cast(start, dtype) + cast(step, dtype) * lax.iota(dtype, out.shape[0])
