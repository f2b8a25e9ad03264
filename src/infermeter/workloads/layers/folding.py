"""The rows of `layers` as a tree, with repeated blocks folded into one line."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from itertools import takewhile

from infermeter.core.spec.record import Result
from infermeter.workloads.layers.rows import FUSED

# A block that is this much slower or faster than its like keeps a line of its own.
_STANDS_OUT = 1.25
_NUMBER = re.compile(r"(?<![^\s._#])\d+(?![^\s.):])")


def label_of(row: Result) -> str:
    if row.kind == "layer":
        return str(row.case.get("layer") or "(the model itself)")
    if row.kind == "gap":
        return "(between layers)"
    if "fused" not in row.case:
        return "(unmapped)"
    paths = str(row.case["fused"]).split(FUSED)
    steps = (path.split(".")[:-1] for path in paths)
    stem = ".".join(name for name, *_ in takewhile(lambda names: len(set(names)) == 1, zip(*steps)))
    return f"(fused: {stem}{stem and ': '}{FUSED.join(path[len(stem) + bool(stem) :] for path in paths)})"


def type_of(row: Result) -> str:
    return str((row.setup or {}).get("type") or "")


def seconds_of(row: Result) -> float:
    latency = row.metrics.get("latency")
    return (latency and latency.value) or 0.0


@dataclass
class Fold:
    rows: list[Result]
    name: str = ""

    @property
    def label(self) -> str:
        """The numbers in which its members differ are given as ranges."""
        if self.name:
            return self.name
        numbers = zip(*(map(int, _NUMBER.findall(label_of(row))) for row in self.rows))
        return _NUMBER.sub(lambda _: _ranges(sorted(set(next(numbers)))), label_of(self.rows[0]))

    @property
    def seconds(self) -> float:
        return sum(map(seconds_of, self.rows))

    @property
    def typical(self) -> Result:
        return sorted(self.rows, key=seconds_of)[(len(self.rows) - 1) // 2]


def _ranges(numbers: list[int]) -> str:
    if numbers == list(range(numbers[0], numbers[-1] + 1)):
        return str(numbers[0]) if len(numbers) == 1 else f"{numbers[0]}-{numbers[-1]}"
    return "*" if len(numbers) > 4 else ",".join(map(str, numbers))


def _stands_out(row: Result, usual: Result) -> bool:
    latency, middle = row.metrics.get("latency"), seconds_of(usual)
    if not latency or not latency.value:
        return bool(middle)
    return not middle / _STANDS_OUT <= latency.value <= middle * _STANDS_OUT


def _alike_in_time(rows: list[Result]) -> list[Fold]:
    """Those near the middle one fold, and the others are looked at again among themselves."""
    if not rows:
        return []
    usual = Fold(rows).typical
    apart = [row for row in rows if _stands_out(row, usual)]
    return [Fold([row for row in rows if all(row is not each for each in apart)]), *_alike_in_time(apart)]


def folded(rows: list[Result], by_time: bool = True) -> list[Fold]:
    """In the order of each fold's first row."""
    alike: dict[str, list[Result]] = {}
    for row in rows:
        told, size = row.setup or {}, row.metrics.get("parameters")
        shape = (
            told.get("input_shapes"),
            told.get("output_shapes"),
            row.source and told.get("arguments"),
            size and size.value,
        )
        alike.setdefault(repr((_NUMBER.sub("*", label_of(row)), type_of(row), shape)), []).append(row)
    folds = [fold for members in alike.values() for fold in (_alike_in_time(members) if by_time else [Fold(members)])]
    places = {row.id: place for place, row in enumerate(rows)}
    return sorted((fold for fold in folds if fold.rows), key=lambda fold: places[fold.rows[0].id])


def by_type(rows: list[Result]) -> list[Fold]:
    """The largest first."""
    folds: dict[str, Fold] = {}
    for row in rows:
        name = type_of(row) or ("(fused)" if "fused" in row.case else label_of(row))
        folds.setdefault(name, Fold([], name)).rows.append(row)
    return sorted(folds.values(), key=lambda fold: -fold.seconds)


@dataclass
class Branch:
    name: str
    fold: Fold | None = None
    branches: list[Branch] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return self.fold.seconds if self.fold else sum(each.seconds for each in self.branches)


def as_tree(folds: list[Fold]) -> list[tuple[int, Branch]]:
    """Each line with its depth. Neighbours share a parent's line; a parent of one is joined to its child."""
    root = Branch("")
    for fold in sorted(folds, key=lambda each: each.rows[0].kind != "layer" and not each.name):
        *parents, last = fold.label.split(".") if fold.rows[0].kind == "layer" and not fold.name else [fold.label]
        here = root
        for name in parents:
            if not (here.branches and here.branches[-1].name == name and not here.branches[-1].fold):
                here.branches.append(Branch(name))
            here = here.branches[-1]
        here.branches.append(Branch(last, fold))
    lines: list[tuple[int, Branch]] = []

    def add(branch: Branch, depth: int) -> None:
        while len(branch.branches) == 1:
            only = branch.branches[0]
            branch = Branch(f"{branch.name}.{only.name}", only.fold, only.branches)
        lines.append((depth, branch))
        for each in branch.branches:
            add(each, depth + 1)

    for each in root.branches:
        add(each, 0)
    return lines
