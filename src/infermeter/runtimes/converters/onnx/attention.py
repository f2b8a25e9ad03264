"""Attention as the plain ONNX nodes that runtimes expect.

The exporter's own form transposes the keys through two reshapes, and looks for NaN after each softmax, though its mask
is finite. Both take passes over the data that no runtime removes.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from onnxscript import ir
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.nn import aten_scaled_dot_product_attention as exporters_own

_AXES = 4


@functools.wraps(getattr(exporters_own, "func", exporters_own))  # the exporter reads the types of its arguments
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
    is_plain = not (dropout_p or is_causal) and {len(each.shape) for each in (query, key, value)} == {_AXES}
    if not is_plain or not isinstance(width := query.shape[-1], int) or (enable_gqa and query.shape[1] != key.shape[1]):
        return exporters_own(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)

    def constant(number: float) -> Any:
        return op.Constant(value=ir.tensor(number, dtype=query.dtype))

    scaled = op.Mul(query, constant(width**-0.5 if scale is None else scale))  # before the product, which may overflow
    scores = op.MatMul(scaled, op.Transpose(key, perm=[0, 1, 3, 2]))
    if attn_mask is not None:
        is_boolean = attn_mask.dtype == ir.DataType.BOOL
        mask = op.Where(attn_mask, constant(0.0), constant(query.dtype.min)) if is_boolean else attn_mask
        scores = op.Add(scores, mask)
    return op.MatMul(op.Softmax(scores, axis=-1), value)


TRANSLATIONS = {torch.ops.aten.scaled_dot_product_attention.default: _attention}
