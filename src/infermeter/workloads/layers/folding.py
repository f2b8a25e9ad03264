"""Arranges the rows of `layers` as a tree, in which repeated blocks are folded into one line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from infermeter.core.spec.record import Record, Result, rows_by_parent
from infermeter.workloads.layers.rows import FUSED_SEPARATOR

#: A block that is slower or faster than its repeats by over this factor keeps a line of its own.
_OUTLIER_RATIO = 1.25
#: This matches a block's index within a layer's path, such as the 3 in `layers.3.mlp`, but not the 2 in `fc2`.
_BLOCK_INDEX = re.compile(r"(?<![^\s._#])\d+(?![^\s.):])")
#: Indices that are not consecutive are listed if there are at most this many, and otherwise shown as `*`.
_MAX_LISTED_INDICES = 4


def label_of(row: Result) -> str:
    """Return a row's name for the reader: a layer's path, or in brackets what else the row stands for."""
    if row.kind == "layer":
        return str(row.case.get("layer") or "(the model itself)")
    if row.kind == "gap":
        return "(between layers)"
    if "fused" not in row.case:
        return "(unmapped)"
    paths = str(row.case["fused"]).split(FUSED_SEPARATOR)
    parent = _common_parent(paths)
    if not parent:
        return f"(fused: {FUSED_SEPARATOR.join(paths)})"
    return f"(fused: {parent}: {FUSED_SEPARATOR.join(path.removeprefix(f'{parent}.') for path in paths)})"


def _common_parent(paths: list[str]) -> str:
    """Return the dotted path of the innermost module that contains all these layers. It is empty if there is none."""
    common = []
    for names in zip(*(path.split(".")[:-1] for path in paths)):
        if len(set(names)) > 1:
            break
        common.append(names[0])
    return ".".join(common)


def type_of(row: Result) -> str:
    """Return the type of a row's layer, such as `Linear`, or an empty string if it has none."""
    return str((row.setup or {}).get("type") or "")


def seconds_of(row: Result) -> float:
    """Return a row's latency in seconds, or 0 if it has none."""
    latency = row.metrics.get("latency")
    return latency.value if latency and latency.value else 0.0


def is_backward(row: Result) -> bool:
    """Return whether a row times the backward pass alone."""
    return row.case.get("direction") == "backward"


def timed_forward_rows(record: Record) -> dict[str | None, list[Result]]:
    """Return the rows that have a time and are not of the backward pass, by the id of their model's result."""
    return {
        model_id: [row for row in rows if not is_backward(row) and seconds_of(row) > 0]
        for model_id, rows in rows_by_parent(record).items()
    }


@dataclass
class Fold:
    """Rows that are shown as one line. Only a fold of all the layers of one type has a `name`."""

    rows: list[Result]
    name: str = ""

    @property
    def label(self) -> str:
        """Return its name, or else its rows' path with ranges for the indices that differ, as in `layers.0-5.mlp`."""
        if self.name:
            return self.name
        indices_by_row = [map(int, _BLOCK_INDEX.findall(label_of(row))) for row in self.rows]
        ranges = (_format_indices(sorted(set(indices))) for indices in zip(*indices_by_row))
        return _BLOCK_INDEX.sub(lambda _: next(ranges), label_of(self.rows[0]))

    @property
    def kind(self) -> str:
        """Return the kind of its first row: `layer`, `gap` or `unmapped`."""
        return self.rows[0].kind

    @property
    def count_cell(self) -> str:
        """Return the number of its rows for a table, or an empty cell for a single row."""
        return str(len(self.rows)) if len(self.rows) > 1 else ""

    @property
    def seconds(self) -> float:
        """Return the sum of its rows' times."""
        return sum(map(seconds_of, self.rows))

    @property
    def median_row(self) -> Result:
        """Return the row with the median time, or the faster of the two middle ones."""
        return sorted(self.rows, key=seconds_of)[(len(self.rows) - 1) // 2]


def _format_indices(indices: list[int]) -> str:
    """Format sorted block indices as one number, a range such as `0-5`, a short list, or `*`."""
    if len(indices) == 1:
        return str(indices[0])
    if indices == list(range(indices[0], indices[-1] + 1)):
        return f"{indices[0]}-{indices[-1]}"
    return "*" if len(indices) > _MAX_LISTED_INDICES else ",".join(map(str, indices))


def fold_repeats(rows: list[Result], by_time: bool = True) -> list[Fold]:
    """Fold the rows that repeat the same layer, in the order of each fold's first row.

    With `by_time`, repeats that take clearly different times stay apart.
    """
    rows_by_signature: dict[str, list[Result]] = {}
    for row in rows:
        rows_by_signature.setdefault(_signature(row), []).append(row)
    folds = []
    for repeats in rows_by_signature.values():
        folds += _split_by_time(repeats) if by_time else [Fold(repeats)]
    positions = {row.id: position for position, row in enumerate(rows)}
    return sorted((fold for fold in folds if fold.rows), key=lambda fold: positions[fold.rows[0].id])


def _signature(row: Result) -> str:
    """Return a key that is equal for repeats of a layer: its path without indices, its type, shapes and size."""
    setup = row.setup or {}
    parameters = row.metrics.get("parameters")
    signature = (
        _BLOCK_INDEX.sub("*", label_of(row)),
        type_of(row),
        setup.get("input_shapes"),
        setup.get("output_shapes"),
        setup.get("arguments") if row.source else None,
        parameters.value if parameters else None,
    )
    return repr(signature)


def _split_by_time(rows: list[Result]) -> list[Fold]:
    """Fold the rows whose time is near the median, and then do the same among the rows that are left."""
    if not rows:
        return []
    median_seconds = seconds_of(Fold(rows).median_row)
    near_median = [row for row in rows if not _is_outlier(row, median_seconds)]
    outliers = [row for row in rows if _is_outlier(row, median_seconds)]
    return [Fold(near_median), *_split_by_time(outliers)]


def _is_outlier(row: Result, median_seconds: float) -> bool:
    """Return whether a row's time is too far from the median to fold with it. Rows without a time fold together."""
    seconds = seconds_of(row)
    if not seconds:
        return bool(median_seconds)
    return not median_seconds / _OUTLIER_RATIO <= seconds <= median_seconds * _OUTLIER_RATIO


def fold_by_type(rows: list[Result]) -> list[Fold]:
    """Fold all the rows of each type of layer, and return the fold with the most time first."""
    folds: dict[str, Fold] = {}
    for row in rows:
        name = type_of(row)
        if not name:
            name = "(fused)" if "fused" in row.case else label_of(row)
        folds.setdefault(name, Fold([], name)).rows.append(row)
    return sorted(folds.values(), key=lambda fold: -fold.seconds)


@dataclass
class Branch:
    """A node of the tree of layers: a leaf that has a `fold`, or a parent module that has `children`."""

    name: str
    fold: Fold | None = None
    children: list[Branch] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        """Return the time of all the rows at or under this node."""
        return self.fold.seconds if self.fold else sum(child.seconds for child in self.children)

    @property
    def is_layer(self) -> bool:
        """Return whether it is a leaf of real layers, and not a parent, a gap or unmapped time."""
        return self.fold is not None and self.fold.kind == "layer"

    def merged_with_only_child(self) -> Branch:
        """Return this node joined with its only child, and so on down, under their dotted name."""
        branch = self
        while len(branch.children) == 1:
            child = branch.children[0]
            branch = Branch(f"{branch.name}.{child.name}", child.fold, child.children)
        return branch


def tree_lines(folds: list[Fold]) -> list[tuple[int, Branch]]:
    """Return the tree of the folds as lines with their depths. A parent with one child shares that child's line."""
    return list(_walk(_build_tree(folds).children, depth=0))


def _build_tree(folds: list[Fold]) -> Branch:
    """Return the root of a tree of the folds, by their dotted paths. Rows that are not layers come last."""
    root = Branch("")
    for fold in sorted(folds, key=lambda fold: fold.kind != "layer" and not fold.name):
        has_path = fold.kind == "layer" and not fold.name
        *parent_names, leaf_name = fold.label.split(".") if has_path else [fold.label]
        parent = root
        for name in parent_names:
            # Only neighbours share a parent, so that the tree keeps the order in which the layers ran.
            previous = parent.children[-1] if parent.children else None
            if previous is None or previous.name != name or previous.fold:
                parent.children.append(Branch(name))
            parent = parent.children[-1]
        parent.children.append(Branch(leaf_name, fold))
    return root


def _walk(branches: list[Branch], depth: int) -> Iterator[tuple[int, Branch]]:
    """Yield these branches and all their descendants with their depths, each parent before its children."""
    for branch in branches:
        merged = branch.merged_with_only_child()
        yield depth, merged
        yield from _walk(merged.children, depth + 1)
