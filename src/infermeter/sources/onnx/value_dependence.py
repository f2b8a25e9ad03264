"""Finds whether an ONNX graph's work depends on its inputs' values, so that synthetic ones give another time."""

from __future__ import annotations

from typing import Any

from infermeter.sources.onnx.graph import fed_inputs

#: Maps an operator to the slice of its inputs whose values decide how much is computed: a condition or a size.
_DECIDING_INPUTS = {
    "If": slice(1),
    "Loop": slice(2),
    **dict.fromkeys(("Range", "ConstantOfShape", "NonMaxSuppression", "Unique", "NonZero"), slice(None)),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Slice", "TopK", "Compress"), slice(1, None)),
}


def value_dependent_operator(graph: Any) -> str | None:
    """Return the type of the first operator whose size or condition depends on the inputs' values, or None."""
    # Masks are left out, because a mask of ones is no guess.
    carries_values = {value.name for value in fed_inputs(graph) if "mask" not in value.name.lower()}
    for node in graph.node:
        if node.op_type in _DECIDING_INPUTS and carries_values.intersection(node.input[_DECIDING_INPUTS[node.op_type]]):
            return str(node.op_type)
        # A tensor's shape carries none of its values.
        if node.op_type not in ("Shape", "Size") and carries_values.intersection(node.input):
            carries_values.update(node.output)
    return None
