"""Reads what an ONNX file says about itself: its inputs, its weights and the files that hold them."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import DTYPES
from infermeter.errors import Unsupported, UsageError, install_line

#: Smaller constants are scales and limits, which a half-precision model often keeps in float32.
_MIN_WEIGHT_ELEMENTS = 16
_QUANTIZED_DTYPE_PREFIXES = ("int8", "int4", "int2", "float8", "float4")
#: The bits per element of the types that ONNX packs several to a byte.
_PACKED_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}
_DEFAULT_MATMUL_NBITS = 4
_HASH_BLOCK_BYTES = 1 << 20
_LFS_POINTER_START = b"version https://git-lfs"


def read_graph(path: Path) -> Any:
    """Return an ONNX file's `GraphProto`. Its external data files are checked, but left on disk."""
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
            is_lfs_pointer = file.read(len(_LFS_POINTER_START)) == _LFS_POINTER_START
        remedy = "It is a Git LFS pointer: run git lfs pull." if is_lfs_pointer else "Export or download it again."
        raise UsageError(f"{path} is not an ONNX model, or is cut short. {remedy}")
    for location, min_bytes in external_data(graph).items():
        data_file = path.parent / location
        if not data_file.is_file():
            raise UsageError(f"{path} keeps its weights in {location}, which is missing. Put it at {data_file}.")
        if data_file.stat().st_size < min_bytes:
            raise UsageError(f"{data_file}, the weights of {path.name}, is cut short. Export or download it again.")
    return graph


def graphs(graph: Any) -> Iterator[Any]:
    """Yield an ONNX graph, and then every branch and loop body that is nested in it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def constants(graph: Any) -> Iterator[tuple[str, Any]]:
    """Yield a graph's initializers and the tensors of its `Constant` nodes, each after the name that nodes use."""
    for subgraph in graphs(graph):
        for tensor in subgraph.initializer:
            yield tensor.name, tensor
        for node in subgraph.node:
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                yield node.output[0], node.attribute[0].t


def fed_inputs(graph: Any) -> list[Any]:
    """Return the inputs that a caller must give a graph. Old files list their weights too, and those are left out."""
    weight_names = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weight_names]


def declared_shape(value: Any) -> list[int | str | None]:
    """Return the shape of a graph's input or output: for each axis its size, its symbol, or None if it has neither."""
    shape: list[int | str | None] = []
    for axis in value.type.tensor_type.shape.dim:
        if axis.HasField("dim_value") and axis.dim_value >= 0:
            shape.append(axis.dim_value)
        else:
            shape.append(axis.dim_param or None)
    return shape


def numpy_dtype(element_type: int) -> Any:
    """Return the NumPy dtype for ONNX's code of an element type."""
    from onnx import helper

    return helper.tensor_dtype_to_np_dtype(element_type)


def weight_counts(graph: Any) -> Counter[str]:
    """Return how many weight elements a graph has of each dtype. Very small constants are not counted."""
    counts: Counter[str] = Counter()
    for _, tensor in constants(graph):
        elements = math.prod(tensor.dims)
        if elements >= _MIN_WEIGHT_ELEMENTS:
            counts[numpy_dtype(tensor.data_type).name] += elements
    return counts


def float_type(graph: Any) -> str | None:
    """Return the floating-point dtype of most of a graph's weights, or else of its first input or output with one."""
    dtypes = [dtype for dtype, _ in weight_counts(graph).most_common()]
    for value in (*fed_inputs(graph), *graph.output):
        element_type = value.type.tensor_type.elem_type
        if element_type:
            dtypes.append(numpy_dtype(element_type).name)
    return next((dtype for dtype in dtypes if dtype in DTYPES), None)


def quantized_type(graph: Any) -> str | None:
    """Return the type, such as `int8`, in which most of a graph's weights are quantised, or None if most are not.

    Lookup tables, such as embeddings, do not count.
    """
    nodes = [node for subgraph in graphs(graph) for node in subgraph.node]
    lookup_tables = {node.input[0] for node in nodes if node.op_type == "Gather"}
    packed_bits = {}
    for node in nodes:
        if node.op_type == "MatMulNBits":  # This operator packs its weights into bytes.
            declared_bits = (attribute.i for attribute in node.attribute if attribute.name == "bits")
            packed_bits[node.input[1]] = next(declared_bits, _DEFAULT_MATMUL_NBITS)

    counts: Counter[str] = Counter()
    for name, tensor in constants(graph):
        dtype = numpy_dtype(tensor.data_type).name.removeprefix("u")
        elements = math.prod(tensor.dims)
        is_weight = elements >= _MIN_WEIGHT_ELEMENTS and dtype.startswith((*DTYPES, *_QUANTIZED_DTYPE_PREFIXES))
        if name in packed_bits:
            counts[f"int{packed_bits[name]}"] += elements * 8 // packed_bits[name]
        elif is_weight and name not in lookup_tables:
            counts[dtype] += elements
    commonest = max(counts, key=counts.__getitem__, default=None)
    return None if commonest in DTYPES else commonest


def weight_bytes(graph: Any) -> int:
    """Return how many bytes all of a graph's constants take, as they are stored."""
    total = 0
    for _, tensor in constants(graph):
        dtype = numpy_dtype(tensor.data_type)
        bits = _PACKED_BITS.get(dtype.name, 8 * dtype.itemsize)
        total += math.prod(tensor.dims) * bits // 8
    return total


def content_digest(path: Path) -> str:
    """Return a SHA-256 hash of an ONNX file together with its external data files."""
    data_files = [path.parent / location for location in sorted(external_data(read_graph(path)))]
    hasher = hashlib.sha256()
    for file_path in (path, *data_files):
        with open(file_path, "rb") as file:
            while block := file.read(_HASH_BLOCK_BYTES):
                hasher.update(block)
    return hasher.hexdigest()


def external_data(graph: Any) -> dict[str, int]:
    """Return the relative path of each file that holds a graph's weights, with the least bytes that it must have."""
    min_bytes: dict[str, int] = {}
    for _, tensor in constants(graph):
        if tensor.data_location == tensor.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            location = entries.get("location", "")
            end = int(entries.get("offset", 0)) + int(entries.get("length", 0))
            min_bytes[location] = max(min_bytes.get(location, 0), end)
    return min_bytes
