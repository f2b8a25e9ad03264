"""Sums, extremes, orderings and softmax."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from infermeter.runtimes.converters.aten.operators import (
    Family,
    Implementation,
    Target,
    is_float,
    resolve_axes,
    widened,
)

FAMILY = Family()


def _reducing(function: Implementation) -> Implementation:
    """Wrap a JAX reduction as an operator that takes torch's `dim` and `keepdim`, and computes in its result's type."""

    def implementation(out: Target, x: Any, dims: Any = None, keepdim: bool = False) -> Any:
        return function(out.operand(x), axis=resolve_axes(x, dims), keepdims=keepdim)

    return implementation


FAMILY.implements("sum.dim_IntList")(_reducing(jnp.sum))
FAMILY.implements("prod.default", "prod.dim_int")(_reducing(jnp.prod))
FAMILY.implements("mean.default", "mean.dim")(_reducing(jnp.mean))
FAMILY.implements("amax.default", "max.default")(_reducing(jnp.max))
FAMILY.implements("amin.default", "min.default")(_reducing(jnp.min))
FAMILY.implements("any.default", "any.dim")(_reducing(jnp.any))


@FAMILY.implements("any.dims")
def _any(out: Target, x: Any, dims: list[int] | None, keepdim: bool) -> Any:
    """Return whether any element is true along these axes."""
    # Unlike the other reductions, it reads an empty list as no axes.
    axes = () if dims == [] else resolve_axes(x, dims)
    return jnp.any(x, axis=axes, keepdims=keepdim)


@FAMILY.implements("var.correction")
def _variance(out: Target, x: Any, dims: Any, correction: float | None, keepdim: bool) -> Any:
    """Return the variance along these axes, by default with Bessel's correction."""
    ddof = 1 if correction is None else correction
    return jnp.var(out.operand(x), axis=resolve_axes(x, dims), ddof=ddof, keepdims=keepdim)


@FAMILY.implements("linalg_vector_norm.default")
def _norm(out: Target, x: Any, order: float, dims: Any, keepdim: bool) -> Any:
    """Return the vector norm of this order along these axes."""
    return jnp.linalg.vector_norm(out.operand(x), ord=order, axis=resolve_axes(x, dims), keepdims=keepdim)


@FAMILY.implements("argmax.default")
def _argmax(out: Target, x: Any, dim: int | None, keepdim: bool) -> Any:
    """Return the index of the largest element along an axis, or in the flattened tensor if `dim` is None."""
    return jnp.argmax(jnp.atleast_1d(x), dim).reshape(out.shape)


@FAMILY.implements("argmin.default")
def _argmin(out: Target, x: Any, dim: int | None, keepdim: bool) -> Any:
    """Return the index of the smallest element along an axis, or in the flattened tensor if `dim` is None."""
    return jnp.argmin(jnp.atleast_1d(x), dim).reshape(out.shape)


@FAMILY.implements("max.dim")
def _max_and_index(out: Target, x: Any, dim: int, keepdim: bool) -> Any:
    """Return the largest elements along an axis, and their indices."""
    return jnp.max(x, resolve_axes(x, dim), keepdims=keepdim), _argmax(out, x, dim, keepdim)


@FAMILY.implements("min.dim")
def _min_and_index(out: Target, x: Any, dim: int, keepdim: bool) -> Any:
    """Return the smallest elements along an axis, and their indices."""
    return jnp.min(x, resolve_axes(x, dim), keepdims=keepdim), _argmin(out, x, dim, keepdim)


@FAMILY.implements("cumsum.default")
def _cumsum(out: Target, x: Any, dim: int) -> Any:
    """Return the running sums along an axis."""
    return jnp.cumsum(out.operand(x), dim) if x.ndim else x


@FAMILY.implements("sort.default", "sort.stable")
def _sort(out: Target, x: Any, dim: int, descending: bool, stable: bool | None = None) -> Any:
    """Return the elements sorted along an axis, and their original indices. The sort is always stable."""
    order = jnp.argsort(x, dim, stable=True, descending=descending)
    return jnp.take_along_axis(x, order, dim, mode="clip"), order


@FAMILY.implements("topk.default")
def _topk(out: Target, x: Any, k: int, dim: int, largest: bool, ordered: bool) -> Any:
    """Return the `k` largest or smallest elements along an axis, in order, and their indices."""
    rows = jnp.moveaxis(x, dim, -1)
    if largest:
        values, indices = lax.top_k(rows, k)
    else:
        # The complement reverses the order of integers without overflowing.
        reverse_order = jnp.negative if is_float(x.dtype) else jnp.invert
        reversed_values, indices = lax.top_k(reverse_order(rows), k)
        values = reverse_order(reversed_values)
    return jnp.moveaxis(values, -1, dim), jnp.moveaxis(indices, -1, dim)


@FAMILY.implements("_softmax.default")
def _softmax(out: Target, x: Any, dim: int, half_to_float: bool) -> Any:
    """Return the softmax along an axis, computed in at least float32."""
    return jax.nn.softmax(widened(x), resolve_axes(x, dim))


@FAMILY.implements("_log_softmax.default")
def _log_softmax(out: Target, x: Any, dim: int, half_to_float: bool) -> Any:
    """Return the logarithm of the softmax along an axis, computed in at least float32."""
    return jax.nn.log_softmax(widened(x), resolve_axes(x, dim))
