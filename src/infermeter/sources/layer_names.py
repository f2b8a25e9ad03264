"""Patterns that name a model's layers, and the names that an ONNX graph still has for them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

from infermeter.errors import UsageError, suggestion
from infermeter.sources.onnx import graph as onnx_graph

_SCOPES, _CLASSES = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy"
#: The exporter's notes on a node that are read here.
NOTES = (_SCOPES, _CLASSES)
# Under this name the exported wrapper holds the model.
_WRAPPER = "model"


def matches(pattern: str, path: str, kind: str) -> bool:
    names = (path, kind, path.rpartition(".")[2])
    return any(name == each or fnmatchcase(name, each) for each in pattern.split("|") for name in names if name)


def no_match(flag: str, pattern: str, names: list[str]) -> UsageError:
    near = suggestion(pattern.strip("*"), names)
    remedy = near if near.endswith("?") else "Give a path such as '*.attention', or a type such as Linear."
    return UsageError(f"{flag} {pattern} matches no layer. {remedy}")


def lineage(path: str) -> list[str]:
    """The path, then those of the modules around it, from the inside out."""
    return [path.rsplit(".", up)[0] for up in range(path.count(".") + 1)]


def kept_in_float(pattern: str, modules: Iterable[tuple[str, str]]) -> set[str]:
    """Of these paths and types, the paths that match or lie in one that does.

    Each alternative must match. One that is a whole path, such as `0`, stands for that layer alone.
    """
    known = {each for path, kind in modules for each in ((path, kind), *((above, "") for above in lineage(path)))}
    named: set[str] = set()
    for part in pattern.split("|"):
        if not (found := {path for path, kind in known if matches(part, path, kind)}):
            raise no_match("--keep-float", part, sorted({name for each in known for name in each}))
        named |= {part} & found or found
    return {path for path, _ in known if named.intersection([*lineage(path), ""])}


def _listed(node: Any, key: str) -> list[str] | None:
    """For each module around the node. The note's last entry is the operator itself."""
    note = next((entry.value for entry in node.metadata_props if entry.key == key), None)
    return None if note is None else re.findall(r"'([^']*)'", note)[:-1]


def modules_around(node: Any, wrapped: bool) -> list[tuple[str, str]]:
    """Paths and types, from the outside in. The older exporter spells only a path, in a name like `/a/b.0/MatMul`."""
    if (paths := _listed(node, _SCOPES)) is not None:
        kinds = [name.rpartition(".")[2] for name in _listed(node, _CLASSES) or ()]
        own = (path.removeprefix(_WRAPPER).lstrip(".") if wrapped else path for path in paths)
        return list(zip(own, kinds if len(kinds) == len(paths) else [""] * len(paths))) or [("", "")]
    if not node.name.startswith("/"):
        return []
    steps = node.name.split("/")[1:-1]
    # A member of a list repeats the list's name.
    return [(".".join(step.removeprefix(f"{before}.") for before, step in zip(["", *steps], steps)), "")]


def scope_of(node: Any, wrapped: bool) -> str | None:
    """The path of the innermost module. None for a node that does not tell."""
    return next((path for path, _ in reversed(modules_around(node, wrapped))), None)


def path_of_node(node: Any) -> str:
    """In a graph that names no modules, each node is a layer."""
    return str(node.name.replace(".", "_"))


def kept_nodes(pattern: str, graph: Any, wrapped: bool) -> list[str]:
    """The names of the nodes that stay in float. The layers are those that `infermeter layers` shows."""
    nodes = [node for part in onnx_graph.graphs(graph) for node in part.node]
    if wrapped or any(scope_of(node, wrapped) for node in nodes):
        around = {node.name: modules_around(node, wrapped) for node in nodes}
    else:
        around = {node.name: [(path_of_node(node), node.op_type)] for node in nodes if node.name}
    paths = kept_in_float(pattern, chain.from_iterable(around.values()))
    return sorted(name for name, modules in around.items() if modules and modules[-1][0] in paths)


def modules_in(module: Any) -> list[tuple[str, str]]:
    """Paths and types. A shared module is there under each of its paths."""
    return [(path, type(each).__name__) for path, each in module.named_modules(remove_duplicate=False)]
