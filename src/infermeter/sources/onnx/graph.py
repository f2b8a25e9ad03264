"""What an ONNX file says about itself: its inputs, its weights and the files that hold them."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import DTYPES
from infermeter.errors import Unsupported, UsageError, install_line

# Smaller constants are scales and limits, which a half-precision model often keeps in float32.
_SMALLEST_WEIGHT = 16
_QUANTIZED = ("int8", "int4", "int2", "float8", "float4")
_PACKED_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}


def read_graph(path: Path) -> Any:
    """The file's `GraphProto`. External data is checked, and left on disk."""
    try:
        import onnx
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
    except ImportError as error:
        raise Unsupported(f"reading an .onnx file needs the onnx package: {install_line('onnx')}") from error

    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from error
    except DecodeError:
        graph = None
    if graph is None or not graph.output:
        with open(path, "rb") as file:
            pointer = file.read(64).startswith(b"version https://git-lfs")
        remedy = "It is a Git LFS pointer: run git lfs pull." if pointer else "Export or download it again."
        raise UsageError(f"{path} is not an ONNX model, or is cut short. {remedy}")
    for location, end in external_data(graph).items():
        data = path.parent / location
        if not data.is_file():
            raise UsageError(f"{path} keeps its weights in {location}, which is missing. Put it at {data}.")
        if data.stat().st_size < end:
            raise UsageError(f"{data}, the weights of {path.name}, is cut short. Export or download it again.")
    return graph


def graphs(graph: Any) -> Iterator[Any]:
    """A graph, and the branches and loop bodies in it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def constants(graph: Any) -> Iterator[tuple[str, Any]]:
    """Initializers and the values of `Constant` nodes, each with the name that nodes know it by."""
    for part in graphs(graph):
        for tensor in part.initializer:
            yield tensor.name, tensor
        for node in part.node:
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                yield node.output[0], node.attribute[0].t


def fed_inputs(graph: Any) -> list[Any]:
    """The inputs that a caller must give. Old files list their weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def declared_shape(value: Any) -> list[int | str | None]:
    """For each axis its size, its symbol, or None where it has neither."""
    return [
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else axis.dim_param or None
        for axis in value.type.tensor_type.shape.dim
    ]


def numpy_dtype(element_type: int) -> Any:
    from onnx import helper

    return helper.tensor_dtype_to_np_dtype(element_type)


def weight_counts(graph: Any) -> Counter[str]:
    """How many weights there are of each type."""
    counts: Counter[str] = Counter()
    for _, tensor in constants(graph):
        if math.prod(tensor.dims) >= _SMALLEST_WEIGHT:
            counts[numpy_dtype(tensor.data_type).name] += math.prod(tensor.dims)
    return counts


def float_type(graph: Any) -> str | None:
    """The floating-point type of most weights, or else of the first input or output that has one."""
    edges = [value.type.tensor_type.elem_type for value in (*fed_inputs(graph), *graph.output)]
    names = [name for name, _ in weight_counts(graph).most_common()]
    names += [numpy_dtype(element_type).name for element_type in edges if element_type]
    return next((name for name in names if name in DTYPES), None)


def quantized_type(graph: Any) -> str | None:
    """Such as `int8`, where most weights are stored so. Tables that are only looked up in do not count."""
    nodes = [node for part in graphs(graph) for node in part.node]
    tables = {node.input[0] for node in nodes if node.op_type == "Gather"}
    # This operator packs its weights into bytes.
    packed = {
        node.input[1]: next((each.i for each in node.attribute if each.name == "bits"), 4)
        for node in nodes
        if node.op_type == "MatMulNBits"
    }
    counts: Counter[str] = Counter()
    for name, tensor in constants(graph):
        kind, count = numpy_dtype(tensor.data_type).name.removeprefix("u"), math.prod(tensor.dims)
        if name in packed:
            counts[f"int{packed[name]}"] += count * 8 // packed[name]
        elif name not in tables and count >= _SMALLEST_WEIGHT and kind.startswith((*DTYPES, *_QUANTIZED)):
            counts[kind] += count
    most = max(counts, key=counts.__getitem__, default=None)
    return None if most in DTYPES else most


def weight_bytes(graph: Any) -> int:
    total = 0
    for _, tensor in constants(graph):
        dtype = numpy_dtype(tensor.data_type)
        total += math.prod(tensor.dims) * _PACKED_BITS.get(dtype.name, 8 * dtype.itemsize) // 8
    return total


def content_digest(path: Path) -> str:
    """A hash of the file and of its external data."""
    state = hashlib.sha256()
    for part in (path, *(path.parent / location for location in sorted(external_data(read_graph(path))))):
        with open(part, "rb") as file:
            while block := file.read(1 << 20):
                state.update(block)
    return state.hexdigest()


def external_data(graph: Any) -> dict[str, int]:
    """Each data file, with the least size that it must have."""
    ends: dict[str, int] = {}
    for _, tensor in constants(graph):
        if tensor.data_location == tensor.EXTERNAL:
            where = {entry.key: entry.value for entry in tensor.external_data}
            location = where.get("location", "")
            end = int(where.get("offset", 0)) + int(where.get("length", 0))
            ends[location] = max(ends.get(location, 0), end)
    return ends
