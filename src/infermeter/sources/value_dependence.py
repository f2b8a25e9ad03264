"""Whether the work of a model depends on the values of its inputs, so that made-up ones give another time."""

from __future__ import annotations

from pathlib import Path
from typing import Any

#: Operator to the first of its inputs whose values decide how much is computed.
_SIZED_BY = {
    **dict.fromkeys(("Range", "ConstantOfShape", "NonMaxSuppression", "Unique", "NonZero"), 0),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Slice", "TopK", "Compress"), 1),
}
_BRANCHES = {"If": 1, "Loop": 2}
_EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts")


def _deciding_operator(graph: Any) -> str | None:
    """Follows the inputs' values through the graph. A shape carries none of them, and a mask of ones is no guess."""
    from infermeter.sources.onnx.graph import fed_inputs

    reached = {value.name for value in fed_inputs(graph) if "mask" not in value.name.lower()}
    for node in graph.node:
        deciding = (
            node.input[: _BRANCHES.get(node.op_type, 0)] or node.input[_SIZED_BY.get(node.op_type, len(node.input)) :]
        )
        if reached.intersection(deciding):
            return str(node.op_type)
        if node.op_type not in ("Shape", "Size") and reached.intersection(node.input):
            reached.update(node.output)
    return None


def why_values_matter(model: Any) -> str | None:
    """`model` is an `.onnx` file's path, or a transformers model."""
    if isinstance(model, Path):
        from infermeter.sources.onnx.graph import read_graph

        operator = _deciding_operator(read_graph(model))
        return operator and f"they reach the size or the condition of its {operator}"
    config = getattr(model, "config", None)
    counts = (getattr(each, name, None) for each in (config, getattr(config, "text_config", None)) for name in _EXPERTS)
    return "they pick its experts" if any(isinstance(count, int) and count > 1 for count in counts) else None
