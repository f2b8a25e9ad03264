"""Chooses which parts of a model are its layers. It knows the model only as a tree of dotted paths."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from infermeter.core.spec.case import Case
from infermeter.sources.layer_names import matches, no_match

_ENDS_IN_NUMBER = re.compile(r"(^|[._])\d+$")


@dataclass
class ModelPart:
    """A module of a model, or a node of its graph, with the parts inside it."""

    path: str
    type: str
    #: Whether it is called itself. A list of modules is not, though its members are.
    is_called: bool = True
    #: The shapes of its own weights, without those of its children.
    weight_shapes: tuple[tuple[int, ...], ...] = ()
    children: list[ModelPart] = field(default_factory=list)

    @cached_property
    def structure_hash(self) -> int:
        """Return a hash that is equal for parts with the same types and weight shapes at every level."""
        child_hashes = [child.structure_hash for child in self.children]
        return hash((self.type, self.weight_shapes, *child_hashes))

    @property
    def is_numbered(self) -> bool:
        """Return whether the part's name ends in a number, as that of a member of a list does."""
        return bool(_ENDS_IN_NUMBER.search(self.path))

    @cached_property
    def holds_a_list(self) -> bool:
        """Return whether there is a numbered part anywhere inside this one."""
        return any(child.is_numbered or child.holds_a_list for child in self.children)

    def walk(self) -> Iterator[ModelPart]:
        """Yield this part and all those inside it, each before its children."""
        yield self
        for child in self.children:
            yield from child.walk()

    def called_paths(self) -> list[str]:
        """Return the paths whose calls make up this part's time: its own, or else those of the parts inside it."""
        if self.is_called:
            return [self.path]
        return [path for child in self.children for path in child.called_paths()]


def build_tree(root: ModelPart, parts: list[ModelPart]) -> ModelPart:
    """Put each part under the nearest one whose path begins its own, and return the root. Parents must come first."""
    parts_by_path = {"": root}
    for part in parts:
        parent_path = part.path.rpartition(".")[0]
        while parent_path not in parts_by_path:
            parent_path = parent_path.rpartition(".")[0]
        parts_by_path[parent_path].children.append(part)
        parts_by_path[part.path] = part
    return root


def select_layers(root: ModelPart, case: Case) -> list[ModelPart]:
    """Return the parts that `--depth` and `--only` pick, or by default the repeated blocks. None holds another."""
    if case.depth:
        depth = math.inf if isinstance(case.depth, str) else case.depth
        layers = list(_parts_at_depth(root, depth))
        if case.only:
            layers = [layer for layer in layers if matches(case.only, layer.path, layer.type)]
    elif case.only:
        layers = list(_outermost_matches(root, case.only))
    else:
        layers = list(_blocks_and_their_siblings(root))
    if case.only and not layers:
        valid_names = [name for part in root.walk() for name in (part.path, part.type)]
        raise no_match("--only", case.only, valid_names)
    return layers or [root]


def _blocks_and_their_siblings(part: ModelPart) -> Iterator[ModelPart]:
    """Yield the default layers: the repeated blocks, and the parts beside them on the way down to them.

    Numbered siblings of one structure are repeated blocks, and so are the other numbered siblings of their type.
    """
    counts = Counter((child.type, child.structure_hash) for child in part.children if child.is_numbered)
    block_types = {type_name for (type_name, _), count in counts.items() if count > 1}
    for child in part.children:
        is_block = child.is_numbered and child.type in block_types
        is_container = len(part.children) == 1 or not child.is_called or child.holds_a_list
        if child.children and is_container and not is_block:
            yield from _blocks_and_their_siblings(child)
        else:
            yield child


def _parts_at_depth(part: ModelPart, depth: float) -> Iterator[ModelPart]:
    """Yield the parts that are this many levels below one, and the leaves above that level."""
    for child in part.children:
        if child.children and depth > 1:
            yield from _parts_at_depth(child, depth - 1)
        else:
            yield child


def _outermost_matches(part: ModelPart, pattern: str) -> Iterator[ModelPart]:
    """Yield the parts inside one whose path or type matches a pattern, without looking inside those that match."""
    for child in part.children:
        if matches(pattern, child.path, child.type):
            yield child
        else:
            yield from _outermost_matches(child, pattern)
