"""Finds which layer each node of an ONNX graph came from, before a runtime's optimiser and after it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from infermeter.core.building.program import Built, on_host
from infermeter.core.spec.case import Case
from infermeter.runtimes.converters.onnx.export import onnx_model
from infermeter.sources.layer_names import lineage, path_of_node, scope_of
from infermeter.sources.onnx import graph as onnx_graph
from infermeter.workloads.interface import Job
from infermeter.workloads.layers.rows import FUSED_SEPARATOR, GAP_ROW, LAYERS_FACT, UNMAPPED_ROW, row_name
from infermeter.workloads.layers.worker.selection import ModelPart, build_tree, select_layers
from infermeter.workloads.layers.worker.timing import ExportedModel

#: What ONNX Runtime adds to the name of a tensor, to name the node that makes it in a blocked layout.
_BLOCKED_LAYOUT_SUFFIX = re.compile(r"(_bn|_mul)?_nchwc(_token_\d+)?$")
#: Nodes that read only the shape of their input, and none of its values.
_SHAPE_READERS = ("Shape", "Size")


def float_graph(job: Job, built: Built) -> Any:
    """Return a model's ONNX graph before quantisation, which keeps the tensors' names but loses the modules'."""
    model = onnx_model(built.case, on_host(built.program), job.open_cache(), "onnx")
    return onnx_graph.read_graph(model.path)


def origins_of(job: Job, model: ExportedModel) -> NodeOrigins:
    """Return where each node of a model's graph came from. The layers of an `.onnx` file are added to its facts."""
    graph = float_graph(job, model.built)
    is_onnx_file = model.survey is None
    if is_onnx_file:
        model.facts[LAYERS_FACT] = _layers_of_file(graph, model.built.case)
    return NodeOrigins(graph, model.facts[LAYERS_FACT], is_exported_module=not is_onnx_file)


def _layers_of_file(graph: Any, case: Case) -> list[dict[str, Any]]:
    """Return the layers of an `.onnx` file: the modules that its nodes name, or the nodes themselves if none does."""
    names_modules = any(scope_of(node, wrapped=False) for node in graph.node)
    parts: dict[str, ModelPart] = {}
    for node in graph.node:
        path = scope_of(node, wrapped=False) if names_modules else path_of_node(node)
        if not path or node.op_type == "Constant":
            continue
        type_name = "module" if names_modules else node.op_type
        for enclosing_path in reversed(lineage(path)):
            parts.setdefault(enclosing_path, ModelPart(enclosing_path, type_name))
    root = build_tree(ModelPart("", "graph"), list(parts.values()))
    return [{"path": part.path, "type": part.type, "by_node": not names_modules} for part in select_layers(root, case)]


@dataclass
class LayerBoundary:
    """The names of the tensors that a layer takes from other nodes, and of those that leave it."""

    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


class NodeOrigins:
    """Knows the layer of each node of the original graph, and from that finds the row of a runtime's node.

    Only the nodes that work on activations count, as a runtime folds the others away.
    """

    def __init__(self, graph: Any, layers: list[dict[str, Any]], is_exported_module: bool) -> None:
        """`is_exported_module` says that the graph was exported here, so that its scopes begin with our wrapper's."""
        self._layer_positions = {layer["path"]: position for position, layer in enumerate(layers)}
        self._nodes = {node.name: node for node in graph.node}
        self._producers = {tensor: node for node in graph.node for tensor in node.output}
        self._activations = _activations_of(graph)
        #: The path of each node's layer, or None between layers. A node that does not say where it is from is missing.
        self._layer_of_node: dict[str, str | None] = {}
        layers_are_nodes = any(layer.get("by_node") for layer in layers)
        for node in graph.node:
            scope = path_of_node(node) if layers_are_nodes else scope_of(node, wrapped=is_exported_module)
            if scope is not None:
                self._layer_of_node[node.name] = self._layer_around(scope)

    def boundaries(self, graph_outputs: list[str]) -> dict[str, LayerBoundary]:
        """Return the activations that enter and leave each layer, in the graph's order, by the layer's path."""
        self._place_nodes_without_scope()
        # For each tensor, the layers that read its values. None stands for whatever is outside all layers.
        reading_layers: defaultdict[str, set[str | None]] = defaultdict(set)
        for tensor in graph_outputs:
            reading_layers[tensor].add(None)
        for name, node in self._nodes.items():
            if node.op_type not in _SHAPE_READERS:
                for tensor in node.input:
                    reading_layers[tensor].add(self._layer_of_node[name])

        boundaries: defaultdict[str, LayerBoundary] = defaultdict(LayerBoundary)
        for tensor, producer in self._producers.items():
            if tensor not in self._activations:
                continue
            producing_layer = self._layer_of_node[producer.name]
            other_readers = reading_layers[tensor] - {producing_layer}
            for path in other_readers:
                if path is not None:
                    boundaries[path].inputs.append(tensor)
            if other_readers and producing_layer is not None:
                boundaries[producing_layer].outputs.append(tensor)
        return dict(boundaries)

    def is_in_layer_of(self, node_name: str, tensor: str) -> bool:
        """Return whether a node belongs to the layer that makes this tensor."""
        layer = self._layer_of_node.get(node_name)
        return layer is not None and layer == self._layer_of_node.get(self._producers[tensor].name)

    def row_of(self, original_names: Iterable[str]) -> str:
        """Return the row of a runtime's node that was made of these nodes, or of the nodes that make these tensors."""
        nodes = []
        for name in original_names:
            if name in self._nodes:
                nodes.append(self._nodes[name])
            elif name in self._producers:
                nodes.append(self._producers[name])
        working_nodes = [node for node in nodes if self._activations.intersection(node.output)] or nodes
        origins = {self._layer_of_node[node.name] for node in working_nodes if node.name in self._layer_of_node}
        if not origins:
            return UNMAPPED_ROW
        paths = [path for path in origins if path is not None]
        if not paths:
            return GAP_ROW
        if len(paths) == 1:
            return row_name("forward", "layer", paths[0])
        paths.sort(key=lambda path: self._layer_positions[path])
        return row_name("forward", "unmapped", FUSED_SEPARATOR.join(paths))

    def rows_of_optimised(self, optimised_graph: Any) -> dict[str, str]:
        """Return the row of each node of the optimised graph, by its name.

        A new node stands for the original nodes between the tensors that both graphs have.
        """
        original_outputs = {node.name: self._original_outputs(node) for node in optimised_graph.node}
        shared_tensors = {tensor for tensors in original_outputs.values() for tensor in tensors}
        rows = {}
        for node in optimised_graph.node:
            original_names = self._nodes_leading_to(original_outputs[node.name], shared_tensors)
            namesake = self._original_namesake(node.name)
            if namesake:
                original_names.add(namesake)
            rows[node.name] = self.row_of(original_names)
        _give_helper_nodes_their_readers_row(optimised_graph, rows, shared_tensors)
        return rows

    def _layer_around(self, scope: str) -> str | None:
        """Return the path of the layer that is, or that holds, the module with this path; or None."""
        for path in (*lineage(scope), ""):
            if path in self._layer_positions:
                return path
        return None

    def _place_nodes_without_scope(self) -> None:
        """Put each node that names no module, such as one an optimiser made, in the layer of the node before it."""
        for name, node in self._nodes.items():
            if name in self._layer_of_node:
                continue
            computed_inputs = [
                tensor for tensor in node.input if tensor in self._activations and tensor in self._producers
            ]
            previous_node_name = self._producers[computed_inputs[0]].name if computed_inputs else ""
            self._layer_of_node[name] = self._layer_of_node.get(previous_node_name)

    def _original_outputs(self, optimised_node: Any) -> list[str]:
        """Return the tensors of the original graph that a node of the optimised graph computes."""
        if optimised_node.op_type == "ReorderOutput":  # It only changes the layout of what the node before it made.
            return []
        names = [*optimised_node.output, _BLOCKED_LAYOUT_SUFFIX.sub("", optimised_node.name)]
        return [name for name in names if name in self._producers]

    def _original_namesake(self, optimised_name: str) -> str | None:
        """Return the original node that an optimised one is named after, as the parts of a fusion often are."""
        for name in (optimised_name, optimised_name.rpartition("/")[0], optimised_name.partition("/")[0]):
            if name in self._nodes:
                return name
        return None

    def _nodes_leading_to(self, outputs: list[str], shared_tensors: set[str]) -> set[str]:
        """Return the names of the original nodes that compute these outputs from the tensors that both graphs have."""
        node_names = set()
        pending_tensors = list(outputs)
        while pending_tensors:
            node = self._producers.get(pending_tensors.pop())
            if node is None or node.name in node_names:
                continue
            node_names.add(node.name)
            for tensor in node.input:
                if tensor in self._activations and tensor not in shared_tensors:
                    pending_tensors.append(tensor)
        return node_names


def _activations_of(graph: Any) -> set[str]:
    """Return the names of the tensors whose values depend on the values of the graph's inputs."""
    activations = {value.name for value in onnx_graph.fed_inputs(graph)}
    for node in graph.node:
        if node.op_type not in _SHAPE_READERS and activations.intersection(node.input):
            activations.update(node.output)
    return activations


def _give_helper_nodes_their_readers_row(optimised_graph: Any, rows: dict[str, str], shared_tensors: set[str]) -> None:
    """Move each unmapped node that makes only new tensors for one row into that row, as it does a part of its work."""
    reading_nodes: defaultdict[str, list[str]] = defaultdict(list)
    for node in reversed(optimised_graph.node):
        reading_rows = {rows[reader] for tensor in node.output for reader in reading_nodes[tensor]}
        makes_only_new_tensors = shared_tensors.isdisjoint(node.output)
        is_helper = makes_only_new_tensors and not node.op_type.startswith("Reorder")
        if rows[node.name] == UNMAPPED_ROW and is_helper and len(reading_rows) == 1:
            rows[node.name] = reading_rows.pop()
        for tensor in node.input:
            reading_nodes[tensor].append(node.name)
