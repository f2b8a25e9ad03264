"""A captured program as plain data: the only thing that the torch side and the JAX side share."""

from __future__ import annotations

import json
import math
import mmap
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from infermeter.core.exchange.tensors import Tensor, read_tensors

_ALIGNMENT_BYTES = 64


@dataclass(frozen=True)
class Value:
    """A named tensor in a graph: a weight, an input, or the result of a node."""

    name: str
    #: This is the type that torch worked out, so nothing downstream has to repeat torch's promotion of results.
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Node:
    """One call of an ATen operator."""

    #: An ATen overload without its namespace, such as `add.Tensor`.
    operator: str
    #: The arguments in the order of the operator's schema, defaults filled in. A tensor is `{"value": name}`.
    args: list[Any]
    kwargs: dict[str, Any]
    #: The operator's results, with None for one that nothing uses.
    results: list[Value | None]


@dataclass(frozen=True)
class Graph:
    """A torch program as operator calls, in the order in which they run."""

    #: The weights and constants, named as in their files.
    weights: list[Value]
    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]

    def dtype(self) -> str | None:
        """Return the main floating-point type of the weights, or failing that of the inputs, or of the outputs."""
        for values in (self.weights, self.inputs, self.outputs):
            dtype = float_type((value.dtype, value.shape) for value in values)
            if dtype:
                return dtype
        return None


def write_graph(path: str | Path, graph: Graph) -> None:
    """Write a graph to a JSON file."""
    Path(path).write_text(json.dumps(asdict(graph)))


def read_graph(path: str | Path) -> Graph:
    """Read a graph from a JSON file that `write_graph` wrote."""
    data = json.loads(Path(path).read_text())
    return Graph(
        weights=[_read_value(weight) for weight in data["weights"]],
        inputs=[_read_value(value) for value in data["inputs"]],
        nodes=[_read_node(node) for node in data["nodes"]],
        outputs=[_read_value(value) for value in data["outputs"]],
    )


def _read_node(data: dict[str, Any]) -> Node:
    """Make a `Node` from its JSON data."""
    results = [None if result is None else _read_value(result) for result in data["results"]]
    return Node(operator=data["operator"], args=data["args"], kwargs=data["kwargs"], results=results)


def _read_value(data: dict[str, Any]) -> Value:
    """Make a `Value` from its JSON data."""
    return Value(data["name"], data["dtype"], tuple(data["shape"]))


def map_weights(graph: Graph, paths: Mapping[str, str]) -> dict[str, Tensor]:
    """Memory-map the `weights` and `constants` files in `paths`, and return the graph's weights, in its order."""
    tensors = {**read_tensors(paths["weights"]), **read_tensors(paths["constants"])}
    return {weight.name: tensors[weight.name] for weight in graph.weights}


def float_type(tensors: Iterable[tuple[str, tuple[int, ...]]]) -> str | None:
    """Return the floating-point type that most elements of these (dtype, shape) pairs have, or None if none has one."""
    element_counts: Counter[str] = Counter()
    for dtype, shape in tensors:
        if "float" in dtype:
            element_counts[dtype] += math.prod(shape)
    return max(element_counts, key=element_counts.__getitem__, default=None)


def private_copy(weight: Tensor) -> Tensor:
    """Copy a mapped weight into this process's own memory, aligned so that a CPU runtime can use it in place.

    Left mapped, weights would be paged in during the first call, and rows never read would not count.
    """
    import numpy

    size = weight.data.nbytes
    block = numpy.empty(size + _ALIGNMENT_BYTES, "uint8")
    offset = -block.ctypes.data % _ALIGNMENT_BYTES
    data = block[offset : offset + size].data
    data[:] = weight.data
    release_pages(weight)
    return Tensor(weight.dtype, weight.shape, data)


def release_pages(weight: Tensor) -> None:
    """Take a mapped file out of resident memory, so that weights which were copied do not count twice."""
    mapping = weight.data.obj
    if isinstance(mapping, mmap.mmap):
        mapping.madvise(mmap.MADV_DONTNEED)
