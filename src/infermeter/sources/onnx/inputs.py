"""Seeded inputs that are valid for an ONNX graph."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

from infermeter.errors import UsageError
from infermeter.sources.onnx import graph as onnx_graph

# Operators whose output holds the values of their first input.
_REARRANGING = frozenset(
    {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
)
# Fused embeddings: the position of each input of ids, to that of its table.
_TABLES = {"Gather": {1: 0}, "GatherBlockQuantized": {1: 0}, "EmbedLayerNormalization": {0: 2, 1: 4}}


def check(value: Any) -> None:
    """Refuse a graph input that no array can be made for."""
    tensor = value.type.tensor_type
    if not tensor.elem_type or onnx_graph.numpy_dtype(tensor.elem_type).kind == "O":
        fault = "is not a tensor of numbers"
    elif not tensor.HasField("shape"):
        fault = "declares no shape"
    else:
        return
    raise UsageError(f"the input {value.name} {fault}. Measure this file from a factory that makes its inputs.")


def make(graph: Any, shapes: dict[str, list[int]], seed: int) -> dict[str, Any]:
    import numpy

    random = numpy.random.default_rng(seed)
    arrays = {}
    for value in onnx_graph.fed_inputs(graph):
        dtype = onnx_graph.numpy_dtype(value.type.tensor_type.elem_type)
        name, shape = value.name.lower(), shapes[value.name]
        array: Any
        if dtype.kind == "b":
            # A lone flag picks a branch, such as a decoder's cached one, which needs a real past.
            array = numpy.full(shape, "mask" in name or numpy.prod(shape) > 1)
        elif "mask" in name:
            array = numpy.ones(shape)
        elif dtype.kind not in "iu":
            array = random.standard_normal(shape, numpy.float32)
        elif re.search("token_type|segment", name):
            array = numpy.zeros(shape)
        elif "position" in name and shape:
            array = numpy.broadcast_to(numpy.arange(shape[-1]), shape)
        elif rows := _table_rows(graph, value.name):
            array = random.integers(min(rows, numpy.iinfo(dtype).max), size=shape)
        elif re.search("len(gth)?s?$", name):
            array = numpy.full(shape, next((sizes[1] for sizes in shapes.values() if len(sizes) > 1), 1))
        elif dtype.itemsize == 1:
            array = random.integers(numpy.iinfo(dtype).min, numpy.iinfo(dtype).max, shape, endpoint=True)
        else:
            # Of unknown meaning. One is valid as an index, a count and a divisor.
            array = numpy.ones(shape)
        arrays[value.name] = numpy.array(array, dtype, order="C")
    return arrays


def _table_rows(graph: Any, name: str) -> int | None:
    """The length of the shortest table that this input's values are looked up in."""
    tables = {table: tensor.dims for table, tensor in onnx_graph.constants(graph)}
    readers = defaultdict(list)
    for part in onnx_graph.graphs(graph):
        for node in part.node:
            for index, source in enumerate(node.input):
                readers[source].append((node, index))
            if node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in tables:
                tables[node.output[0]] = tables[node.input[0]]
    rows, pending, seen = [], [name], {name}
    while pending:
        for node, index in readers[pending.pop()]:
            position = _TABLES.get(node.op_type, {}).get(index)
            if position is not None and node.input[position] in tables:
                axis = next((a.i for a in node.attribute if a.name in ("axis", "gather_axis")), 0)
                rows.append(tables[node.input[position]][axis])
            elif node.op_type in _REARRANGING and index == 0 and node.output[0] not in seen:
                seen.add(node.output[0])
                pending.append(node.output[0])
    return min(rows, default=None)
