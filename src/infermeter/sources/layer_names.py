"""Matches patterns against a model's layers, and recovers the layers' names from an ONNX graph."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

from infermeter.errors import UsageError, suggestion
from infermeter.sources.onnx import graph as onnx_graph

_SCOPES_KEY = "pkg.torch.onnx.name_scopes"
_CLASSES_KEY = "pkg.torch.onnx.class_hierarchy"
#: The keys of the exporter's node metadata that this module reads.
NOTES = (_SCOPES_KEY, _CLASSES_KEY)
#: The attribute under which the exported wrapper holds the model.
_WRAPPED_MODEL_NAME = "model"


def matches(pattern: str, path: str, kind: str) -> bool:
    """Return whether one of a pattern's `|`-separated globs matches a layer's path, type or last name."""
    names = [name for name in (path, kind, path.rpartition(".")[2]) if name]
    return any(name == glob or fnmatchcase(name, glob) for glob in pattern.split("|") for name in names)


def no_match(flag: str, pattern: str, names: list[str]) -> UsageError:
    """Return the error for an option's pattern that matches no layer, with the nearest name if one is close."""
    hint = suggestion(pattern.strip("*"), names)
    remedy = hint if hint.endswith("?") else "Give a path such as '*.attention', or a type such as Linear."
    return UsageError(f"{flag} {pattern} matches no layer. {remedy}")


def lineage(path: str) -> list[str]:
    """Return a layer's path and those of the modules around it, from the inside out: `a.b.c`, `a.b`, `a`."""
    return [path.rsplit(".", levels_up)[0] for levels_up in range(path.count(".") + 1)]


def kept_in_float(pattern: str, modules: Iterable[tuple[str, str]]) -> set[str]:
    """Return the paths of the modules that a `--keep-float` pattern matches, and of the modules inside those.

    `modules` holds paths and types. Each alternative of the pattern must match some layer. One that is a whole path,
    such as `0`, stands for that layer alone.
    """
    layers = set()
    for path, kind in modules:
        layers.add((path, kind))
        layers.update((ancestor, "") for ancestor in lineage(path))

    matched_paths: set[str] = set()
    for alternative in pattern.split("|"):
        paths = {path for path, kind in layers if matches(alternative, path, kind)}
        if not paths:
            raise no_match("--keep-float", alternative, sorted(set(chain.from_iterable(layers))))
        if alternative in paths:
            matched_paths.add(alternative)
        else:
            matched_paths.update(paths)
    # The empty path is the whole model, which every layer is inside.
    return {path for path, _ in layers if matched_paths.intersection([*lineage(path), ""])}


def _module_metadata(node: Any, key: str) -> list[str] | None:
    """Return the exporter's entry for each module around an ONNX node, or None if the node lacks this metadata key."""
    for entry in node.metadata_props:
        if entry.key == key:
            # The last item describes the operator itself.
            return re.findall(r"'([^']*)'", entry.value)[:-1]
    return None


def _enclosing_modules(node: Any, wrapped: bool) -> list[tuple[str, str]]:
    """Return the path and type of each torch module that an ONNX node came from, from the outside in.

    `wrapped` says that the graph is infermeter's own export, whose paths start with its wrapper's attribute.
    """
    paths = _module_metadata(node, _SCOPES_KEY)
    if paths is None:
        return _modules_from_node_name(node.name)
    if not paths:
        return [("", "")]
    kinds = [name.rpartition(".")[2] for name in _module_metadata(node, _CLASSES_KEY) or ()]
    if len(kinds) != len(paths):
        kinds = [""] * len(paths)
    if wrapped:
        paths = [path.removeprefix(_WRAPPED_MODEL_NAME).lstrip(".") for path in paths]
    return list(zip(paths, kinds))


def _modules_from_node_name(node_name: str) -> list[tuple[str, str]]:
    """Return the module path, with an empty type, that torch's older exporter spells in a name like `/a/b.0/MatMul`."""
    if not node_name.startswith("/"):
        return []
    steps = node_name.split("/")[1:-1]
    # A member of a list repeats the list's name.
    names = [step.removeprefix(f"{previous}.") for previous, step in zip(["", *steps], steps)]
    return [(".".join(names), "")]


def scope_of(node: Any, wrapped: bool) -> str | None:
    """Return the path of the innermost torch module that an ONNX node came from, or None if it does not say."""
    modules = _enclosing_modules(node, wrapped)
    if not modules:
        return None
    innermost_path, _ = modules[-1]
    return innermost_path


def path_of_node(node: Any) -> str:
    """Return the layer path of an ONNX node, for a graph that names no modules and so has a layer for each node."""
    return str(node.name.replace(".", "_"))


def kept_nodes(pattern: str, graph: Any, wrapped: bool) -> list[str]:
    """Return the names of the ONNX nodes that a `--keep-float` pattern keeps in floating point.

    The pattern names layers as `infermeter layers` shows them.
    """
    nodes = [node for subgraph in onnx_graph.graphs(graph) for node in subgraph.node]
    if wrapped or any(scope_of(node, wrapped) for node in nodes):
        modules_by_node = {node.name: _enclosing_modules(node, wrapped) for node in nodes}
    else:
        modules_by_node = {node.name: [(path_of_node(node), node.op_type)] for node in nodes if node.name}
    kept_paths = kept_in_float(pattern, chain.from_iterable(modules_by_node.values()))
    return sorted(name for name, modules in modules_by_node.items() if modules and modules[-1][0] in kept_paths)


def modules_in(module: Any) -> list[tuple[str, str]]:
    """Return the path and type name of each submodule of a torch module. A shared one is listed under each path."""
    return [(path, type(child).__name__) for path, child in module.named_modules(remove_duplicate=False)]
