"""Matrix products, convolution and attention. The caller's `jax.default_matmul_precision` holds."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from infermeter.runtimes.converters.aten.operators import Family, Target, Unmapped, wide, widened

FAMILY = Family()


def _sum_type(out: Target) -> Any:
    return wide(out.dtype) if out.widen_products else out.dtype


@FAMILY.maps("mm.default", "bmm.default", "matmul.default")
def _matmul(out: Target, a: Any, b: Any) -> Any:
    return jnp.matmul(a, b, preferred_element_type=_sum_type(out))


@FAMILY.maps("linear.default")
def _linear(out: Target, x: Any, weight: Any, bias: Any) -> Any:
    # Contracting the weight's last axis uses it as torch stores it, with no transpose.
    contracted = (((x.ndim - 1,), (weight.ndim - 1,)), ((), ()))
    product = lax.dot_general(x, weight, contracted, preferred_element_type=_sum_type(out))
    return product if bias is None else widened(product) + widened(bias)


@FAMILY.maps("addmm.default")
def _addmm(out: Target, bias: Any, a: Any, b: Any, beta: Any, alpha: Any) -> Any:
    product = widened(_matmul(out, a, b))
    product = product if alpha == 1 else product * alpha
    if beta == 0:
        return product
    return product + (out.operand(bias) if beta == 1 else out.operand(bias) * beta)


@FAMILY.maps("convolution.default")
def _convolution(
    out: Target,
    x: Any,
    weight: Any,
    bias: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Any:
    rank = weight.ndim - 2
    stride, padding, dilation, output_padding = (
        sizes * rank if len(sizes) == 1 else sizes for sizes in (stride, padding, dilation, output_padding)
    )
    edges = [(size, size) for size in padding]
    spread = ones = [1] * rank
    if transposed:
        # It is a plain convolution of the spread-out input with the mirrored kernel.
        kernel = weight.shape[2:]
        grouped = weight.reshape(groups, weight.shape[0] // groups, *weight.shape[1:]).swapaxes(1, 2)
        weight = jnp.flip(grouped.reshape(-1, *grouped.shape[2:]), tuple(range(2, 2 + rank)))
        reach = [gap * (size - 1) - pad for gap, size, pad in zip(dilation, kernel, padding)]
        edges = [(size, size + extra) for size, extra in zip(reach, output_padding)]
        stride, spread = ones, stride
    result = lax.conv_general_dilated(
        x,
        weight,
        stride,
        edges,
        spread,
        dilation,
        feature_group_count=groups,
        preferred_element_type=_sum_type(out),
    )
    return result if bias is None else widened(result) + widened(bias).reshape(-1, *ones)


@FAMILY.maps("scaled_dot_product_attention.default")
def _attention(
    out: Target,
    query: Any,
    key: Any,
    value: Any,
    mask: Any,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Any:
    if dropout:
        raise Unmapped("dropout")
    if enable_gqa:
        key, value = (jnp.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = jnp.einsum("...qd,...kd->...qk", query, key, preferred_element_type=wide(out.dtype))
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = scores if scale == 1 else scores * scale
    visible = jnp.tri(*scores.shape[-2:], dtype=bool) if is_causal else None
    if mask is not None and mask.dtype == jnp.bool_:
        visible = mask if visible is None else mask & visible
    elif mask is not None:
        scores = scores + mask.astype(scores.dtype)
    if visible is not None:
        scores = jnp.where(visible, scores, -jnp.inf)
    weights = jax.nn.softmax(scores, -1).astype(value.dtype)
    result = jnp.einsum("...qk,...kd->...qd", weights, value, preferred_element_type=_sum_type(out))
    if mask is None:
        return result
    # A query that may see no key gives zeros in torch. The mask tells which, at less cost than the scores.
    if mask.dtype != jnp.bool_:
        visible = mask != -jnp.inf if visible is None else (mask != -jnp.inf) & visible
    return jnp.where(jnp.any(visible, -1, keepdims=True), result, 0)
