"""Makes seeded synthetic inputs that are valid for an ONNX graph."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

from infermeter.errors import UsageError
from infermeter.sources.onnx import graph as onnx_graph

#: The output of each of these operators holds the values of its first input.
_VALUE_PRESERVING_OPERATORS = frozenset(
    {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
)
#: Maps each lookup operator to {the position of an input of ids: the position of that input's table}.
_TABLE_POSITIONS = {"Gather": {1: 0}, "GatherBlockQuantized": {1: 0}, "EmbedLayerNormalization": {0: 2, 1: 4}}


def check_can_be_made(value: Any) -> None:
    """Raise `UsageError` for a graph input that is no tensor of numbers, or that declares no shape."""
    tensor = value.type.tensor_type
    if not tensor.elem_type or onnx_graph.numpy_dtype(tensor.elem_type).kind == "O":
        fault = "is not a tensor of numbers"
    elif not tensor.HasField("shape"):
        fault = "declares no shape"
    else:
        return
    raise UsageError(f"the input {value.name} {fault}. Measure this file from a factory that makes its inputs.")


def synthetic_inputs(graph: Any, shapes: dict[str, list[int]], seed: int) -> dict[str, Any]:
    """Return a seeded NumPy array for each input of a graph, in the shape that `shapes` has for it."""
    import numpy

    generator = numpy.random.default_rng(seed)
    sequence_length = next((shape[1] for shape in shapes.values() if len(shape) > 1), 1)
    arrays = {}
    for value in onnx_graph.fed_inputs(graph):
        dtype = onnx_graph.numpy_dtype(value.type.tensor_type.elem_type)
        values = _synthetic_values(graph, value.name, shapes[value.name], dtype, sequence_length, generator)
        arrays[value.name] = numpy.array(values, dtype, order="C")
    return arrays


def _synthetic_values(
    graph: Any, input_name: str, shape: list[int], dtype: Any, sequence_length: int, generator: Any
) -> Any:
    """Return valid values for one input of a graph, guessing what it means from its dtype, its name and its use."""
    import numpy

    name = input_name.lower()
    if dtype.kind == "b":
        # A lone flag is False. It picks a branch, such as a decoder's cached one, which needs a real past.
        return numpy.full(shape, "mask" in name or numpy.prod(shape) > 1)
    if "mask" in name:
        return numpy.ones(shape)
    if dtype.kind not in "iu":
        return generator.standard_normal(shape, numpy.float32)
    if re.search("token_type|segment", name):
        return numpy.zeros(shape)
    if "position" in name and shape:
        return numpy.broadcast_to(numpy.arange(shape[-1]), shape)
    table_rows = _smallest_lookup_table(graph, input_name)
    if table_rows:
        return generator.integers(min(table_rows, numpy.iinfo(dtype).max), size=shape)
    if re.search("len(gth)?s?$", name):
        return numpy.full(shape, sequence_length)
    if dtype.itemsize == 1:
        return generator.integers(numpy.iinfo(dtype).min, numpy.iinfo(dtype).max, shape, endpoint=True)
    # The meaning is unknown, and 1 is valid as an index, a count and a divisor.
    return numpy.ones(shape)


def _smallest_lookup_table(graph: Any, input_name: str) -> int | None:
    """Return the rows of the smallest table that an input's values index, or None if they index none."""
    table_shapes = {name: tensor.dims for name, tensor in onnx_graph.constants(graph)}
    consumers = defaultdict(list)
    for subgraph in onnx_graph.graphs(graph):
        for node in subgraph.node:
            for position, name in enumerate(node.input):
                consumers[name].append((node, position))
            if node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in table_shapes:
                table_shapes[node.output[0]] = table_shapes[node.input[0]]

    row_counts = []
    pending = [input_name]
    visited = {input_name}
    while pending:
        for node, position in consumers[pending.pop()]:
            table_position = _TABLE_POSITIONS.get(node.op_type, {}).get(position)
            if table_position is not None and node.input[table_position] in table_shapes:
                axis = next((entry.i for entry in node.attribute if entry.name in ("axis", "gather_axis")), 0)
                row_counts.append(table_shapes[node.input[table_position]][axis])
            elif node.op_type in _VALUE_PRESERVING_OPERATORS and position == 0 and node.output[0] not in visited:
                visited.add(node.output[0])
                pending.append(node.output[0])
    return min(row_counts, default=None)
