"""Exports attention as the plain ONNX nodes that runtimes expect.

The exporter's own form transposes the keys through two reshapes, and looks for NaN after each softmax, though its mask
is finite. Both take passes over the data that no runtime removes.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from onnxscript import ir
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.nn import aten_scaled_dot_product_attention as default_attention

#: The axes are the batch, the heads, the positions and the width of a head.
_ATTENTION_RANK = 4


@functools.wraps(getattr(default_attention, "func", default_attention))  # the exporter reads the arguments' types
def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Emit scaled dot-product attention as MatMul, Add, Softmax and MatMul. Other forms get the exporter's default."""
    if dropout_p or is_causal or not _has_plain_shapes(query, key, value, enable_gqa):
        return default_attention(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)

    def constant(number: float) -> Any:
        return op.Constant(value=ir.tensor(number, dtype=query.dtype))

    if scale is None:
        scale = query.shape[-1] ** -0.5
    scaled_query = op.Mul(query, constant(scale))  # before the product, which may overflow
    scores = op.MatMul(scaled_query, op.Transpose(key, perm=[0, 1, 3, 2]))
    if attn_mask is not None:
        if attn_mask.dtype == ir.DataType.BOOL:
            attn_mask = op.Where(attn_mask, constant(0.0), constant(query.dtype.min))
        scores = op.Add(scores, attn_mask)
    return op.MatMul(op.Softmax(scores, axis=-1), value)


def _has_plain_shapes(query: Any, key: Any, value: Any, enable_gqa: bool) -> bool:
    """Return whether an attention's inputs have four axes, a fixed head width, and no heads that share their keys."""
    if any(len(tensor.shape) != _ATTENTION_RANK for tensor in (query, key, value)):
        return False
    if enable_gqa and query.shape[1] != key.shape[1]:
        return False
    return isinstance(query.shape[-1], int)


#: The operators that we translate ourselves, for the exporter's `custom_translation_table`.
TRANSLATIONS = {torch.ops.aten.scaled_dot_product_attention.default: _attention}
