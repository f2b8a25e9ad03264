"""Which layer each node of an ONNX graph came from, before a runtime's optimiser and after it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from infermeter.core.building.program import Built, on_host
from infermeter.core.spec.case import Case
from infermeter.runtimes.converters.onnx.export import onnx_model
from infermeter.sources.layer_names import lineage, path_of_node, scope_of
from infermeter.sources.onnx import graph as onnx_graph
from infermeter.workloads.interface import Job
from infermeter.workloads.layers.rows import FUSED, LAYERS, row_name
from infermeter.workloads.layers.worker.selection import Part, select, tree
from infermeter.workloads.layers.worker.timing import ExportedModel

# What ONNX Runtime adds to the name of a tensor, to name the node that makes it in a blocked layout.
_BLOCKED = re.compile(r"(_bn|_mul)?_nchwc(_token_\d+)?$")
UNMAPPED = row_name("forward", "unmapped")


def float_graph(job: Job, built: Built) -> Any:
    """Quantising keeps the names of the tensors, and loses the modules."""
    return onnx_graph.read_graph(onnx_model(built.case, on_host(built.program), job.open_cache(), "onnx").path)


def layers_of(graph: Any, case: Case) -> list[dict[str, Any]]:
    """Of a file that comes without its modules. A graph that names none has its nodes for layers."""
    named = any(scope_of(node, False) for node in graph.node)
    parts: dict[str, Part] = {}
    for node in graph.node:
        path = scope_of(node, False) if named else path_of_node(node)
        for above in reversed(lineage(path)) if path and node.op_type != "Constant" else ():
            parts.setdefault(above, Part(above, "module" if named else node.op_type))
    chosen = select(tree(list(parts.values()), Part("", "graph")), case)
    return [{"path": part.path, "type": part.type, "by_node": not named} for part in chosen]


class Origins:
    """The original graph. Only nodes that work on the data count: the rest is folded away."""

    def __init__(self, graph: Any, layers: list[dict[str, Any]], wrapped: bool) -> None:
        paths = {layer["path"] for layer in layers}
        by_node = any(layer.get("by_node") for layer in layers)
        self._order = {layer["path"]: index for index, layer in enumerate(layers)}
        self._nodes = {node.name: node for node in graph.node}
        self._makers = {output: node for node in graph.node for output in node.output}
        self._data = {value.name for value in onnx_graph.fed_inputs(graph)}
        #: A layer's path; None between layers. A node that does not tell where it came from has no entry.
        self._owners: dict[str, str | None] = {}
        for node in graph.node:
            if node.op_type not in ("Shape", "Size") and self._data.intersection(node.input):
                self._data.update(node.output)
            scope = path_of_node(node) if by_node else scope_of(node, wrapped)
            if scope is not None:
                self._owners[node.name] = next((path for path in (*lineage(scope), "") if path in paths), None)

    def edges(self, outputs: list[str]) -> dict[str, tuple[list[str], list[str]]]:
        """For each layer, the tensors that it takes from other nodes, and those that leave it, in the graph's order."""
        for name, node in self._nodes.items():  # one that an optimiser made goes with the node before it
            before = (self._makers[each].name for each in node.input if each in self._data and each in self._makers)
            self._owners.setdefault(name, self._owners.get(next(before, "")))
        readers: dict[str, set[str | None]] = {name: {None} for name in outputs}
        for name, node in self._nodes.items():
            for tensor in node.input if node.op_type not in ("Shape", "Size") else ():
                readers.setdefault(tensor, set()).add(self._owners[name])
        found: dict[str, tuple[list[str], list[str]]] = {}
        for tensor in (name for name in self._makers if name in self._data):
            owner = self._owners[self._makers[tensor].name]
            others = readers.get(tensor, set()) - {owner}
            for path, side in [*((each, 0) for each in others), *([(owner, 1)] if others else [])]:
                if path is not None:
                    found.setdefault(path, ([], []))[side].append(tensor)
        return found

    def is_inside(self, node: str, tensor: str) -> bool:
        """Whether this node is of the layer that makes this tensor."""
        owner = self._owners.get(node)
        return owner is not None and owner == self._owners.get(self._makers[tensor].name)

    def row(self, names: Iterable[str]) -> str:
        """For a runtime's node that was made of these nodes, or of the nodes that make these tensors."""
        nodes = [node for name in names if (node := self._nodes.get(name) or self._makers.get(name))]
        working = [node for node in nodes if self._data.intersection(node.output)] or nodes
        owners = {self._owners[node.name] for node in working if node.name in self._owners}
        layers = sorted(filter(lambda owner: owner is not None, owners), key=lambda path: self._order[str(path)])
        if len(layers) > 1:
            return row_name("forward", "unmapped", FUSED.join(map(str, layers)))
        return (
            row_name("forward", "layer", str(layers[0]))
            if layers
            else row_name("forward", "gap")
            if owners
            else UNMAPPED
        )

    def rows_after(self, optimised: Any) -> dict[str, str]:
        """A new node stands for the old ones between the tensors that both graphs have."""
        anchors = {
            node.name: [name for name in (*node.output, _BLOCKED.sub("", node.name)) if name in self._makers]
            for node in optimised.node
        }
        for node in optimised.node:  # it only changes the layout of what the node before it made
            anchors[node.name] = [] if node.op_type == "ReorderOutput" else anchors[node.name]
        kept = {name for names in anchors.values() for name in names}
        rows = {}
        for node in optimised.node:
            # A fusion's parts are often named after the node that they replace.
            stem = next(
                (
                    name
                    for name in (node.name, node.name.rpartition("/")[0], node.name.partition("/")[0])
                    if name in self._nodes
                ),
                None,
            )
            rows[node.name] = self.row([*self._between(anchors[node.name], kept), *([stem] if stem else [])])
        readers: dict[str, list[str]] = {}
        for node in reversed(optimised.node):
            after = {rows[reader] for output in node.output for reader in readers.get(output, ())}
            if (
                rows[node.name] == UNMAPPED
                and len(after) == 1
                and not kept.intersection(node.output)
                and not node.op_type.startswith("Reorder")
            ):
                rows[node.name] = after.pop()  # it makes a new tensor, inside the work of the node that reads it
            for name in node.input:
                readers.setdefault(name, []).append(node.name)
        return rows

    def _between(self, outputs: list[str], kept: set[str]) -> set[str]:
        found, pending = set(), list(outputs)
        while pending:
            node = self._makers.get(pending.pop())
            if node is not None and node.name not in found:
                found.add(node.name)
                pending += [name for name in node.input if name in self._data and name not in kept]
        return found


def origins_of(job: Job, model: ExportedModel) -> Origins:
    """Return where each node of a model's graph came from. The layers of an `.onnx` file are added to its facts."""
    graph = float_graph(job, model.built)
    is_file = model.survey is None
    if is_file:
        model.facts[LAYERS] = layers_of(graph, model.built.case)
    return Origins(graph, model.facts[LAYERS], wrapped=not is_file)
