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

_ALIGNMENT = 64


@dataclass(frozen=True)
class Value:
    name: str
    #: As torch worked it out, so nothing downstream has to repeat torch's promotion of results.
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Node:
    #: An ATen overload without its namespace, such as `add.Tensor`.
    operator: str
    #: In the order of the operator's schema, defaults filled in. A tensor is `{"value": name}`.
    args: list[Any]
    kwargs: dict[str, Any]
    #: None for a result that nothing uses.
    results: list[Value | None]


@dataclass(frozen=True)
class Graph:
    #: Named as in the weights file.
    weights: list[Value]
    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]

    def dtype(self) -> str | None:
        """The floating type of the weights, or failing that of the inputs, or of the outputs."""
        groups = (self.weights, self.inputs, self.outputs)
        found = (float_type((value.dtype, value.shape) for value in group) for group in groups)
        return next(filter(None, found), None)


def write_graph(path: str | Path, graph: Graph) -> None:
    Path(path).write_text(json.dumps(asdict(graph)))


def read_graph(path: str | Path) -> Graph:
    def values(items: list[Any]) -> list[Any]:
        return [item and Value(item["name"], item["dtype"], tuple(item["shape"])) for item in items]

    data = json.loads(Path(path).read_text())
    nodes = [Node(n["operator"], n["args"], n["kwargs"], values(n["results"])) for n in data["nodes"]]
    return Graph(values(data["weights"]), values(data["inputs"]), nodes, values(data["outputs"]))


def map_weights(graph: Graph, paths: Mapping[str, str]) -> dict[str, Tensor]:
    """The graph's weights, in its order, from the files that `capture.obtain` names."""
    stored = {**read_tensors(paths["weights"]), **read_tensors(paths["constants"])}
    return {weight.name: stored[weight.name] for weight in graph.weights}


def float_type(tensors: Iterable[tuple[str, tuple[int, ...]]]) -> str | None:
    """The floating type that most elements of these (type, shape) pairs have."""
    counts: Counter[str] = Counter()
    for dtype, shape in tensors:
        if "float" in dtype:
            counts[dtype] += math.prod(shape)
    return max(counts, key=counts.__getitem__, default=None)


def private_copy(weight: Tensor) -> Tensor:
    """The weight in this process's own memory, aligned so that a CPU runtime can use it in place.

    Left mapped, weights would be paged in during the first call, and rows never read would not count.
    """
    import numpy

    size = weight.data.nbytes
    block = numpy.empty(size + _ALIGNMENT, "uint8")
    data = block[-block.ctypes.data % _ALIGNMENT :][:size].data
    data[:] = weight.data
    release_pages(weight)
    return Tensor(weight.dtype, weight.shape, data)


def release_pages(weight: Tensor) -> None:
    """Take a mapped file out of resident memory, so that weights which were copied do not count twice."""
    mapping = weight.data.obj
    if isinstance(mapping, mmap.mmap):
        mapping.madvise(mmap.MADV_DONTNEED)
