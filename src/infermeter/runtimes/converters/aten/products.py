"""Matrix products, convolution and attention. The caller's `jax.default_matmul_precision` holds."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from infermeter.runtimes.converters.aten.operators import Family, Target, Unmapped, compute_dtype, widened

FAMILY = Family()


def _accumulation_dtype(out: Target) -> Any:
    """Return the dtype in which a product is to be accumulated: the result's, or float32 if it must be widened."""
    return compute_dtype(out.dtype) if out.widen_products else out.dtype


@FAMILY.implements("mm.default", "bmm.default", "matmul.default")
def _matmul(out: Target, a: Any, b: Any) -> Any:
    """Return the matrix product of `a` and `b`, batched over any leading axes."""
    return jnp.matmul(a, b, preferred_element_type=_accumulation_dtype(out))


@FAMILY.implements("linear.default")
def _linear(out: Target, x: Any, weight: Any, bias: Any) -> Any:
    """Apply a linear layer: `x @ weight.T`, plus the bias if there is one."""
    # Contracting the weight's last axis uses it as torch stores it, with no transpose.
    contracted_axes = ((x.ndim - 1,), (weight.ndim - 1,))
    batch_axes = ((), ())
    product = lax.dot_general(x, weight, (contracted_axes, batch_axes), preferred_element_type=_accumulation_dtype(out))
    return product if bias is None else widened(product) + widened(bias)


@FAMILY.implements("addmm.default")
def _addmm(out: Target, bias: Any, a: Any, b: Any, beta: Any, alpha: Any) -> Any:
    """Return `beta * bias + alpha * (a @ b)`, leaving out the steps that change nothing."""
    product = widened(_matmul(out, a, b))
    if alpha != 1:
        product = product * alpha
    if beta == 0:
        return product
    if beta == 1:
        return product + out.operand(bias)
    return product + out.operand(bias) * beta


@FAMILY.implements("convolution.default")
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
    """Apply a plain or transposed convolution over any number of spatial axes, and add the bias if there is one."""
    rank = weight.ndim - 2
    stride, padding, dilation, output_padding = (
        sizes * rank if len(sizes) == 1 else sizes for sizes in (stride, padding, dilation, output_padding)
    )
    ones = [1] * rank
    if transposed:
        # It is a plain convolution of the spread-out input with the mirrored kernel.
        edge_padding = []
        for kernel_size, gap, pad, extra in zip(weight.shape[2:], dilation, padding, output_padding):
            margin = gap * (kernel_size - 1) - pad
            edge_padding.append((margin, margin + extra))
        weight = _mirror_kernel(weight, groups)
        window_strides = ones
        input_dilation = stride
    else:
        edge_padding = [(pad, pad) for pad in padding]
        window_strides = stride
        input_dilation = ones
    result = lax.conv_general_dilated(
        x,
        weight,
        window_strides=window_strides,
        padding=edge_padding,
        lhs_dilation=input_dilation,
        rhs_dilation=dilation,
        feature_group_count=groups,
        preferred_element_type=_accumulation_dtype(out),
    )
    if bias is None:
        return result
    return widened(result) + widened(bias).reshape(-1, *ones)


def _mirror_kernel(weight: Any, groups: int) -> Any:
    """Turn a transposed convolution's weight into a plain one's: swap each group's channel axes, and flip the rest."""
    grouped = weight.reshape(groups, weight.shape[0] // groups, *weight.shape[1:]).swapaxes(1, 2)
    spatial_axes = tuple(range(2, weight.ndim))
    return jnp.flip(grouped.reshape(-1, *grouped.shape[2:]), spatial_axes)


@FAMILY.implements("scaled_dot_product_attention.default")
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
    """Compute scaled dot-product attention, with a causal, boolean or additive mask and grouped queries."""
    if dropout:
        raise Unmapped("dropout")
    if enable_gqa:
        query_heads = query.shape[-3]
        key = jnp.repeat(key, query_heads // key.shape[-3], axis=-3)
        value = jnp.repeat(value, query_heads // value.shape[-3], axis=-3)
    scores = jnp.einsum("...qd,...kd->...qk", query, key, preferred_element_type=compute_dtype(out.dtype))
    if scale is None:
        scale = 1 / math.sqrt(query.shape[-1])
    if scale != 1:
        scores = scores * scale
    visible = jnp.tri(*scores.shape[-2:], dtype=bool) if is_causal else None
    if mask is not None and mask.dtype == jnp.bool_:
        visible = mask if visible is None else mask & visible
    elif mask is not None:
        scores = scores + mask.astype(scores.dtype)
    if visible is not None:
        scores = jnp.where(visible, scores, -jnp.inf)
    weights = jax.nn.softmax(scores, -1).astype(value.dtype)
    result = jnp.einsum("...qk,...kd->...qd", weights, value, preferred_element_type=_accumulation_dtype(out))
    if mask is None:
        return result
    # A query that may see no key gives zeros in torch. The mask tells which, at less cost than the scores.
    if mask.dtype != jnp.bool_:
        unmasked = mask != -jnp.inf
        visible = unmasked if visible is None else unmasked & visible
    return jnp.where(jnp.any(visible, -1, keepdims=True), result, 0)
