"""The FLOPs of one call of a torch operator.

Only matrix products, convolutions and attention count, with two FLOPs for a multiply-add. Each formula here takes
the positional arguments of its operator.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry


def _matrix_product(left: Any, right: Any, *rest: Any) -> int:
    """Return the FLOPs of `left @ right`, for matrices or for batches of them."""
    return int(2 * left.numel() * right.shape[-1])


def _matrix_product_with_bias(bias: Any, left: Any, right: Any, *rest: Any) -> int:
    """Return the FLOPs of `bias + left @ right`."""
    return _matrix_product(left, right)


def _vector_product(left: Any, vector: Any) -> int:
    """Return the FLOPs of the product of a matrix or a vector with a vector."""
    return int(2 * left.numel())


def _vector_product_with_bias(bias: Any, matrix: Any, vector: Any) -> int:
    """Return the FLOPs of `bias + matrix @ vector`."""
    return _vector_product(matrix, vector)


def _int8_weight_product(activations: Any, weight: Any, scales: Any) -> int:
    """Return the FLOPs of a linear layer whose weight is stored in 8 bits."""
    return _matrix_product(activations, weight.T)


def _grouped_product(rows: Any, experts: Any, group_ends: Any = None, *rest: Any) -> int | None:
    """Return the FLOPs of multiplying each group of rows by its own expert's matrix, or None for another layout."""
    if group_ends is None:
        return _matrix_product(rows, experts)
    if experts.dim() != 3:
        return None
    return int(2 * int(group_ends[-1]) * math.prod(experts.shape[1:]))


def _attention(query: Any, key: Any, value: Any, *rest: Any) -> int:
    """Return the FLOPs of attention's two products: the one that gives the scores, and the one with the values."""
    score_count = math.prod(query.shape[:-1]) * key.shape[-2]
    return int(2 * score_count * (query.shape[-1] + value.shape[-1]))


def _attention_backward(gradient: Any, query: Any, key: Any, value: Any, *rest: Any) -> int:
    """Return the FLOPs of attention's backward pass, which computes the scores again, and then four gradients."""
    score_count = math.prod(query.shape[:-1]) * key.shape[-2]
    return int(2 * score_count * (3 * query.shape[-1] + 2 * value.shape[-1]))


def _multi_head_attention(query: Any, key: Any, value: Any, width: int, *rest: Any) -> int:
    """Return the FLOPs of attention together with its query, key, value and output projections."""
    projection_flops = 4 * width * (query.numel() + key.numel())
    attention_flops = 4 * query.numel() * key.shape[-2]
    return int(projection_flops + attention_flops)


def _encoder_layer(tokens: Any, width: int, *rest: Any) -> int:
    """Return the FLOPs of a fused transformer encoder layer: self-attention, and then two linear layers."""
    matrices = [argument for argument in rest if torch.is_tensor(argument) and argument.dim() == 2]
    feed_forward_weights = matrices[2:4]  # The first two are attention's.
    token_count = tokens.numel() // width
    feed_forward_flops = 2 * token_count * sum(weight.numel() for weight in feed_forward_weights)
    return int(_multi_head_attention(tokens, tokens, tokens, width) + feed_forward_flops)


def _recurrent_layer(sequence: Any, input_weight: Any, hidden_weight: Any, *rest: Any) -> int:
    """Return the FLOPs of one recurrent layer, which multiplies by both of its weights at each step."""
    step_count = math.prod(sequence.shape[:-1])
    return int(2 * step_count * (input_weight.numel() + hidden_weight.numel()))


def _recurrent_stack(sequence: Any, parameters: Any, *rest: Any) -> int:
    """Return the FLOPs of a stack of recurrent layers, which multiplies by each of its matrices at each step."""
    step_count = math.prod(sequence.shape[:-1])
    return int(2 * step_count * sum(parameter.numel() for parameter in parameters if parameter.dim() == 2))


def _convolution_backward(gradient: Any, images: Any, weight: Any, *rest: Any) -> int:
    """Return the FLOPs of a convolution's gradients. The input's and the weight's each cost a forward pass."""
    is_transposed = rest[4]
    wants_input_gradient, wants_weight_gradient = rest[-1][:2]
    feature_maps = images if is_transposed else gradient
    position_count = feature_maps.numel() // feature_maps.shape[1]
    gradient_count = sum((wants_input_gradient, wants_weight_gradient))
    return int(2 * weight.numel() * position_count * gradient_count)


#: The operators for which torch has no formula; and a convolution's gradient, where its formula overlooks groups.
_FORMULAS: dict[str, Callable[..., int | None]] = {
    "_int_mm": _matrix_product,
    "addmm_": _matrix_product_with_bias,
    "addbmm": _matrix_product_with_bias,
    "addbmm_": _matrix_product_with_bias,
    "baddbmm_": _matrix_product_with_bias,
    "_addmm_activation": _matrix_product_with_bias,
    "mv": _vector_product,
    "dot": _vector_product,
    "vdot": _vector_product,
    "addmv": _vector_product_with_bias,
    "addmv_": _vector_product_with_bias,
    "_weight_int8pack_mm": _int8_weight_product,
    "_grouped_mm": _grouped_product,
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
    "_native_multi_head_attention": _multi_head_attention,
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "mkldnn_rnn_layer": _recurrent_layer,
    "_cudnn_rnn": _recurrent_stack,
    "convolution_backward": _convolution_backward,
}

#: Matches the names of operators that compute products, so that one without a formula is not taken for free.
_PRODUCT_NAME = re.compile(
    r"""
    (^|_)(add|badd)?b?mm(_|$) | matmul | gemm | einsum | tensordot | _euclidean_dist
    | (?<!upsample_)(?<!upsample_bi)(?<!upsample_tri)linear  # but not linear interpolation
    | conv(?!ert)
    | attention
    | (?<!_fused)_(rnn|lstm|gru) | ^(rnn|lstm|gru)  # but not a fused cell, which only applies the gates
    """,
    re.VERBOSE,
)


def flops_of(packet: Any, args: Any, kwargs: dict[str, Any], output: Any) -> int | None:
    """Return the FLOPs of one call: 0 if the operator is no product, and None for a product whose work is not known.

    `packet` is the operator without its overload, such as `torch.ops.aten.mm`.
    """
    name = packet.__name__
    if name not in _FORMULAS and packet not in flop_registry:
        return None if _PRODUCT_NAME.search(name) else 0
    if any(_is_sparse_or_nested(argument) for argument in args):
        return None
    if name in _FORMULAS:
        return _FORMULAS[name](*args)
    return int(flop_registry[packet](*args, **kwargs, out_val=output))


def _is_sparse_or_nested(value: Any) -> bool:
    """Return whether a value is a tensor whose shape does not tell how many elements it holds."""
    return bool(torch.is_tensor(value) and (value.is_nested or value.layout != torch.strided))
