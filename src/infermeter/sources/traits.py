"""What a model is made of, as far as that decides what is worth trying on it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from infermeter.core.spec.messages import Traits
from infermeter.sources.program import is_module, module_weights


def traits_of(model: Any, task: str | None) -> Traits:
    if isinstance(model, Path):
        from infermeter.sources.onnx import graph as onnx_graph

        graph = onnx_graph.read_graph(model)
        kinds = {node.op_type for part in onnx_graph.graphs(graph) for node in part.node}
        attends = "Softmax" in kinds and "MatMul" in kinds
        generates = any(each.name.startswith("past") for each in graph.input)
        found = {"is_onnx": True, "has_attention": attends, "has_convolutions": "Conv" in kinds, "generates": generates}
        return Traits(found, onnx_graph.weight_bytes(graph))
    if not is_module(model):
        return Traits({}, 0)
    kinds = {type(each).__name__ for each in model.modules()}
    found = {
        "is_module": True,
        "generates": task == "text-generation",
        "has_attention": any("Attention" in name for name in kinds),
        "has_convolutions": "Conv2d" in kinds,
        "is_transformers": hasattr(model, "set_attn_implementation"),
    }
    return Traits(found, sum(4 * each.numel() for each in module_weights(model)))
