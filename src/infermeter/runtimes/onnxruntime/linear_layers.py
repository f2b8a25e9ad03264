"""Rewrites linear layers into the form that ONNX Runtime's quantisers take: a MatMul whose weight is an initializer.

Exporters also write a linear layer as a Gemm (for 2D inputs), or put its weight behind a Transpose (where the weight
is used twice) or into a Constant node. Fusing attention joins three weights with a Concat. The quantisers pass over
such layers.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy
from onnx import helper, numpy_helper

from infermeter.sources.onnx import graph as onnx_graph


@dataclass(frozen=True)
class _Matrix:
    """A weight as a node sees it: the stored tensor of this name, maybe transposed and scaled."""

    name: str
    is_transposed: bool = False
    scale: float = 1.0

    def transposed(self) -> _Matrix:
        """Return the same stored weight, transposed once more."""
        return replace(self, is_transposed=not self.is_transposed)


def _attribute(node: Any, name: str, default: Any) -> Any:
    """Return the value of an ONNX node's attribute, or `default` if the node does not set it."""
    for attribute in node.attribute:
        if attribute.name == name:
            return helper.get_attribute_value(attribute)
    return default


def _stored_matrices(graph: Any) -> dict[str, Any]:
    """Return the graph's own 2D float32 constants by name, without those of its subgraphs."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    return {
        name: tensor for name, tensor in tensors.items() if len(tensor.dims) == 2 and tensor.data_type == tensor.FLOAT
    }


def _split_gemm(node: Any, weight: str, graph: Any) -> list[Any]:
    """Return a MatMul and the further nodes that replace a Gemm. `weight` is already transposed and scaled for it."""
    source = node.input[0]
    bias = node.input[2] if len(node.input) > 2 else ""
    output = node.output[0]
    name = node.name or output
    nodes = []
    if _attribute(node, "transA", 0):
        nodes.append(helper.make_node("Transpose", [source], [f"{output}/input"], f"{name}/input"))
        source = f"{output}/input"
    if not bias:
        return [*nodes, helper.make_node("MatMul", [source, weight], [output], name)]
    nodes.append(helper.make_node("MatMul", [source, weight], [f"{output}/product"], name))
    beta = _attribute(node, "beta", 1.0)
    if beta != 1.0:
        graph.initializer.append(numpy_helper.from_array(numpy.array(beta, "float32"), f"{output}/beta"))
        nodes.append(helper.make_node("Mul", [bias, f"{output}/beta"], [f"{output}/bias"], f"{name}/beta"))
        bias = f"{output}/bias"
    return [*nodes, helper.make_node("Add", [f"{output}/product", bias], [output], f"{name}/bias")]


class _Rewriter:
    """Rewrites one graph. A subgraph gets a rewriter of its own, which also knows the weights around it."""

    def __init__(self, graph: Any, operators: Collection[str], skipped: Collection[str], outer: _Rewriter | None):
        self._graph = graph
        self._operators = operators
        self._skipped = skipped
        #: The stored tensor of each weight that this graph can see.
        self._tensors: dict[str, Any] = {}
        #: The weight behind each value that is one, or that is the transpose of one.
        self._matrices: dict[str, _Matrix] = {}
        #: The name of the initializer that holds each matrix, as far as there is one yet.
        self._initializers = {_Matrix(tensor.name): tensor.name for tensor in graph.initializer}
        if outer:
            self._tensors.update(outer._tensors)
            self._matrices.update(outer._matrices)
            self._initializers.update(outer._initializers)
        for name, tensor in _stored_matrices(graph).items():
            self._tensors[name] = tensor
            self._matrices[name] = _Matrix(name)

    def _array_of(self, matrix: _Matrix) -> Any:
        """Return the values of a matrix."""
        array = numpy_helper.to_array(self._tensors[matrix.name])
        if matrix.is_transposed:
            array = array.T
        return array * numpy.float32(matrix.scale)

    def _store_joined(self, concat: Any) -> None:
        """Add an initializer that takes the place of a Concat of weights."""
        arrays = [self._array_of(self._matrices[name]) for name in concat.input]
        (name,) = concat.output
        self._tensors[name] = numpy_helper.from_array(numpy.concatenate(arrays, _attribute(concat, "axis", 0)), name)
        self._graph.initializer.append(self._tensors[name])
        self._matrices[name] = _Matrix(name)
        self._initializers[_Matrix(name)] = name

    def _initializer_for(self, matrix: _Matrix, node: Any) -> str:
        """Return the name of an initializer that holds the matrix. If there is none, add one named after `node`."""
        if matrix not in self._initializers:
            name = f"{node.output[0]}/weight"
            self._graph.initializer.append(numpy_helper.from_array(self._array_of(matrix), name))
            self._initializers[matrix] = name
        return str(self._initializers[matrix])

    def _replacement(self, node: Any) -> list[Any]:
        """Return the nodes that replace this one: a MatMul on an initializer for a linear layer, or else itself."""
        if node.op_type not in self._operators or node.name in self._skipped:
            return [node]
        matrix = self._matrices.get(node.input[1])
        if matrix is None or matrix.name in self._skipped:
            return [node]
        if node.op_type == "MatMul":
            node.input[1] = self._initializer_for(matrix, node)
            return [node]
        if _attribute(node, "transB", 0):
            matrix = matrix.transposed()
        matrix = replace(matrix, scale=_attribute(node, "alpha", 1.0))
        return _split_gemm(node, self._initializer_for(matrix, node), self._graph)

    def rewrite(self) -> None:
        """Replace each linear layer of the graph and its subgraphs, in place, by a MatMul on an initializer."""
        nodes = []
        for node in self._graph.node:
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    _Rewriter(attribute.g, self._operators, self._skipped, self).rewrite()
            if node.op_type == "Concat" and all(name in self._matrices for name in node.input):
                self._store_joined(node)
                continue
            transposes_a_weight = node.op_type == "Transpose" and node.input[0] in self._matrices
            if transposes_a_weight and _attribute(node, "perm", [1, 0]) == [1, 0]:
                self._matrices[node.output[0]] = self._matrices[node.input[0]].transposed()
            nodes += self._replacement(node)
        del self._graph.node[:]
        self._graph.node.extend(nodes)


def _names_in_use(graph: Any) -> set[str]:
    """Return the names of the values that a graph or its subgraphs read or return."""
    names: set[str] = set()
    for subgraph in onnx_graph.graphs(graph):
        names.update(value.name for value in subgraph.output)
        names.update(name for node in subgraph.node for name in node.input)
    return names


def drop_spare_weights(graph: Any) -> None:
    """Remove the weights that no node reads any more, and the second copies of those that are stored twice."""
    for subgraph in reversed(list(onnx_graph.graphs(graph))):
        _drop_unused_nodes(subgraph, "Transpose")
        _drop_unused_nodes(subgraph, "Constant")
        _drop_spare_initializers(subgraph)


def _drop_unused_nodes(graph: Any, operator: str) -> None:
    """Remove the graph's nodes of one operator whose output nothing uses."""
    used_names = _names_in_use(graph)
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if node.op_type == operator and node.output[0] not in used_names:
            del graph.node[index]


def _drop_spare_initializers(graph: Any) -> None:
    """Remove the graph's initializers that nothing uses, and all but the last of those that share a name."""
    needed_names = _names_in_use(graph)
    # Older files list their weights among the inputs too.
    unused_names = {tensor.name for tensor in graph.initializer} - needed_names
    for index in reversed(range(len(graph.input))):
        if graph.input[index].name in unused_names:
            del graph.input[index]
    for index in reversed(range(len(graph.initializer))):
        name = graph.initializer[index].name
        if name in needed_names:
            needed_names.remove(name)
        else:
            del graph.initializer[index]


def expose_weights(graph: Any, operators: Collection[str], skipped: Collection[str]) -> None:
    """Turn each of these operators (MatMul, Gemm) that has a constant weight into a MatMul on an initializer.

    `skipped` names the nodes and the weights to leave as they are.
    """
    _Rewriter(graph, operators, skipped, None).rewrite()
    drop_spare_weights(graph)
