"""Sums, extremes, orderings and softmax."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from infermeter.runtimes.converters.aten.operators import Family, Mapping, Target, axes, is_float, widened

FAMILY = Family()


def _reducing(function: Mapping) -> Mapping:
    def mapping(out: Target, x: Any, dims: Any = None, keepdim: bool = False) -> Any:
        return function(out.operand(x), axis=axes(x, dims), keepdims=keepdim)

    return mapping


FAMILY.maps("sum.dim_IntList")(_reducing(jnp.sum))
FAMILY.maps("prod.default", "prod.dim_int")(_reducing(jnp.prod))
FAMILY.maps("mean.default", "mean.dim")(_reducing(jnp.mean))
FAMILY.maps("amax.default", "max.default")(_reducing(jnp.max))
FAMILY.maps("amin.default", "min.default")(_reducing(jnp.min))
FAMILY.maps("any.default", "any.dim")(_reducing(jnp.any))


@FAMILY.maps("any.dims")
def _any(out: Target, x: Any, dims: list[int] | None, keepdim: bool) -> Any:
    # Unlike the other reductions, it reads an empty list as no axes.
    return jnp.any(x, axis=() if dims == [] else axes(x, dims), keepdims=keepdim)


@FAMILY.maps("var.correction")
def _variance(out: Target, x: Any, dims: Any, correction: float | None, keepdim: bool) -> Any:
    ddof = 1 if correction is None else correction
    return jnp.var(out.operand(x), axis=axes(x, dims), ddof=ddof, keepdims=keepdim)


@FAMILY.maps("linalg_vector_norm.default")
def _norm(out: Target, x: Any, order: float, dims: Any, keepdim: bool) -> Any:
    return jnp.linalg.vector_norm(out.operand(x), ord=order, axis=axes(x, dims), keepdims=keepdim)


@FAMILY.maps("argmax.default")
def _argmax(out: Target, x: Any, dim: int | None, keepdim: bool) -> Any:
    return jnp.argmax(jnp.atleast_1d(x), dim).reshape(out.shape)


@FAMILY.maps("argmin.default")
def _argmin(out: Target, x: Any, dim: int | None, keepdim: bool) -> Any:
    return jnp.argmin(jnp.atleast_1d(x), dim).reshape(out.shape)


@FAMILY.maps("max.dim")
def _max_and_index(out: Target, x: Any, dim: int, keepdim: bool) -> Any:
    return jnp.max(x, axes(x, dim), keepdims=keepdim), _argmax(out, x, dim, keepdim)


@FAMILY.maps("min.dim")
def _min_and_index(out: Target, x: Any, dim: int, keepdim: bool) -> Any:
    return jnp.min(x, axes(x, dim), keepdims=keepdim), _argmin(out, x, dim, keepdim)


@FAMILY.maps("cumsum.default")
def _cumsum(out: Target, x: Any, dim: int) -> Any:
    return jnp.cumsum(out.operand(x), dim) if x.ndim else x


@FAMILY.maps("sort.default", "sort.stable")
def _sort(out: Target, x: Any, dim: int, descending: bool, stable: bool | None = None) -> Any:
    order = jnp.argsort(x, dim, stable=True, descending=descending)
    return jnp.take_along_axis(x, order, dim, mode="clip"), order


@FAMILY.maps("topk.default")
def _topk(out: Target, x: Any, k: int, dim: int, largest: bool, ordered: bool) -> Any:
    # The complement reverses the order of integers without overflowing.
    reverse = jnp.negative if is_float(x.dtype) else jnp.invert
    rows = jnp.moveaxis(x, dim, -1)
    values, index = lax.top_k(rows if largest else reverse(rows), k)
    return jnp.moveaxis(values if largest else reverse(values), -1, dim), jnp.moveaxis(index, -1, dim)


@FAMILY.maps("_softmax.default")
def _softmax(out: Target, x: Any, dim: int, half_to_float: bool) -> Any:
    return jax.nn.softmax(widened(x), axes(x, dim))


@FAMILY.maps("_log_softmax.default")
def _log_softmax(out: Target, x: Any, dim: int, half_to_float: bool) -> Any:
    return jax.nn.log_softmax(widened(x), axes(x, dim))
