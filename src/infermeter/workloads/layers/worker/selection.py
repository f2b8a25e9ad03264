"""Which parts of a model are its layers. It knows the model only as a tree of paths."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from infermeter.core.spec.case import Case
from infermeter.sources.layer_names import matches, no_match


@dataclass
class Part:
    path: str
    type: str
    #: Whether it is called itself. A list of modules is not, though its members are.
    called: bool = True
    #: The shapes of its own weights.
    shapes: tuple[tuple[int, ...], ...] = ()
    children: list[Part] = field(default_factory=list)

    @cached_property
    def structure(self) -> int:
        return hash((self.type, self.shapes, *(child.structure for child in self.children)))

    @property
    def is_numbered(self) -> bool:
        return bool(re.search(r"(^|[._])\d+$", self.path))

    @cached_property
    def holds_a_list(self) -> bool:
        return any(child.is_numbered or child.holds_a_list for child in self.children)

    def walk(self) -> Iterator[Part]:
        yield self
        for child in self.children:
            yield from child.walk()

    def entries(self) -> list[str]:
        """The paths whose calls are this part's time."""
        return [self.path] if self.called else [path for child in self.children for path in child.entries()]


def tree(parts: list[Part], root: Part) -> Part:
    """Each part goes under the nearest one whose path begins its own. Parents come first."""
    known = {"": root}
    for part in parts:
        above = part.path.rpartition(".")[0]
        while above not in known:
            above = above.rpartition(".")[0]
        known[above].children.append(part)
        known[part.path] = part
    return root


def _down_to_blocks(part: Part) -> Iterator[Part]:
    """Numbered siblings of one structure are repeated blocks. What holds a list is opened, unless it is one of them."""
    counts = Counter((child.type, child.structure) for child in part.children if child.is_numbered)
    repeated = {kind for (kind, _), count in counts.items() if count > 1}
    for child in part.children:
        is_block = child.is_numbered and child.type in repeated
        is_all = len(part.children) == 1 or not child.called or child.holds_a_list
        yield from _down_to_blocks(child) if child.children and is_all and not is_block else [child]


def _at_depth(part: Part, depth: float) -> Iterator[Part]:
    for child in part.children:
        yield from _at_depth(child, depth - 1) if child.children and depth > 1 else [child]


def _outermost(part: Part, pattern: str) -> Iterator[Part]:
    for child in part.children:
        yield from [child] if matches(pattern, child.path, child.type) else _outermost(child, pattern)


def select(root: Part, case: Case) -> list[Part]:
    """No layer holds another."""
    if case.depth:
        layers = list(_at_depth(root, float("inf") if isinstance(case.depth, str) else case.depth))
        layers = [each for each in layers if not case.only or matches(case.only, each.path, each.type)]
    else:
        layers = list(_outermost(root, case.only) if case.only else _down_to_blocks(root))
    if case.only and not layers:
        raise no_match("--only", case.only, [name for part in root.walk() for name in (part.path, part.type)])
    return layers or [root]
