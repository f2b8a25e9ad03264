"""Finds what a model is made of, as far as that decides which optimisations are worth trying on it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from infermeter.core.spec.messages import Traits
from infermeter.sources.program import is_module, module_weights

_FLOAT32_BYTES = 4


def traits_of(model: Any, task: str | None) -> Traits:
    """Return the features and the weights' size of an ONNX file or a torch module. Any other model has none."""
    if isinstance(model, Path):
        return _onnx_traits(model)
    if is_module(model):
        return _module_traits(model, task)
    return Traits({}, 0)


def _onnx_traits(path: Path) -> Traits:
    """Return an ONNX file's features, judged by its operators and inputs, and the bytes of its weights."""
    from infermeter.sources.onnx import graph as onnx_graph

    graph = onnx_graph.read_graph(path)
    operators = {node.op_type for subgraph in onnx_graph.graphs(graph) for node in subgraph.node}
    features = {
        "is_onnx": True,
        "has_attention": "Softmax" in operators and "MatMul" in operators,
        "has_convolutions": "Conv" in operators,
        "generates": any(value.name.startswith("past") for value in graph.input),
    }
    return Traits(features, onnx_graph.weight_bytes(graph))


def _module_traits(module: Any, task: str | None) -> Traits:
    """Return a torch module's features, judged by its layers' class names, and its weights' bytes in float32."""
    class_names = {type(layer).__name__ for layer in module.modules()}
    features = {
        "is_module": True,
        "generates": task == "text-generation",
        "has_attention": any("Attention" in name for name in class_names),
        "has_convolutions": "Conv2d" in class_names,
        "is_transformers": hasattr(module, "set_attn_implementation"),
    }
    return Traits(features, sum(_FLOAT32_BYTES * weight.numel() for weight in module_weights(module)))
