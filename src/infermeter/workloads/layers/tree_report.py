"""Shows all of a model's layers: their times as a tree, and their shapes and sizes."""

from __future__ import annotations

from infermeter.core.spec.record import Result, rows_by_parent
from infermeter.core.spec.settings import View
from infermeter.core.text.digits import option_value_text, quantity, rough_percent
from infermeter.report.ceilings import bound_cell, ceilings_lines
from infermeter.report.columns import Columns, format_metric, metric_of, percentile_column, uncertainty_column
from infermeter.report.page import Line, Section, Table, Tone, plain_tones
from infermeter.report.workload import ChapterData
from infermeter.workloads.layers.folding import (
    Branch,
    Fold,
    fold_by_type,
    fold_repeats,
    label_of,
    seconds_of,
    tree_lines,
    type_of,
)

#: A layer that takes all the time gets a bar of this many characters.
_BAR_WIDTH = 12
#: A fold whose slowest layer is within this factor of its fastest shows one time, and any other a range.
_MAX_RATIO_FOR_ONE_TIME = 1.1
_DIRECTION_SUFFIXES = {"forward": "", "backward": ", backward", "both": ", forward and backward"}
_METHOD_SUFFIXES = {"profiler": ", by the profiler", "counters": ", by the counters", "alone": ", each compiled alone"}
_DETAIL_COLUMNS: Columns = {
    "p90": percentile_column("latency", "p90"),
    "p99": percentile_column("latency", "p99"),
    "bound, of ceiling": bound_cell,
}
#: These are the metrics in the table of sizes, by their headers.
_SIZE_METRICS = {"params": "parameters", "FLOPs": "flops", "moved": "bytes_moved", "output": "activation_bytes"}


def tree_sections(data: ChapterData) -> list[Section]:
    """Return a tree of layers for each model and direction. Only the first is followed by a table of sizes."""
    rows_by_model = rows_by_parent(data.record)
    sections: list[Section] = []
    for model in data.record.results:
        if model.id not in rows_by_model:
            continue
        directions = ["both"] if model.case.get("direction") == "both" else list(_DIRECTION_SUFFIXES)
        for direction in directions:
            rows = [row for row in rows_by_model[model.id] if row.case.get("direction", "forward") == direction]
            if not rows:
                continue
            is_first = not sections
            title = _tree_title(data.labels.full_name(model), direction, rows[0])
            sections.append([title, _tree_table(rows, data.view), *_total_lines(model, rows, direction)])
            if is_first and (sizes := _sizes_table(rows, data.view)):
                sections.append([sizes, *ceilings_lines(model)])
    return sections


def _tree_title(case_name: str, direction: str, first_row: Result) -> Line:
    """Return the title of a tree, with its case, its direction, and how the layers were timed if that is unusual."""
    subject = f"Layers at {case_name}" if case_name else "Layers"
    method = str((first_row.setup or {}).get("method"))
    return Line(subject + _DIRECTION_SUFFIXES[direction] + _METHOD_SUFFIXES.get(method, ""), "title")


def _folds_for_view(rows: list[Result], view: View, by_time: bool = True) -> list[Fold]:
    """Fold the rows as the view asks: by their type, not at all, or by default where they repeat."""
    if view.by_type:
        return fold_by_type(rows)
    if view.unfold:
        return [Fold([row]) for row in rows]
    return fold_repeats(rows, by_time)


def _tree_table(rows: list[Result], view: View) -> Table:
    """Return the rows of one model and direction as an indented tree, with each fold's members kept for HTML."""
    lines = tree_lines(_folds_for_view(rows, view))
    total_seconds = sum(map(seconds_of, rows)) or 1.0
    table_rows = []
    tones: list[Tone] = []
    members_by_line = {}
    for index, (depth, branch) in enumerate(lines):
        table_rows.append(_tree_row(branch, depth, total_seconds, view))
        tones.append("" if branch.is_layer else "aside")
        if branch.fold and len(branch.fold.rows) > 1:
            members = [Branch(label_of(row), Fold([row])) for row in branch.fold.rows]
            members_by_line[index] = [_tree_row(member, depth + 1, total_seconds, view) for member in members]
    table = Table(
        header=["layer", "count", "each", "+/-", "total", "share", "", *_DETAIL_COLUMNS],
        rows=table_rows,
        tones=tones,
        keys=1,
        prose=("layer", "bound, of ceiling"),
        levels=tuple(depth for depth, _ in lines),
        folded=members_by_line,
    )
    return table.without_empty_columns()


def _tree_row(branch: Branch, depth: int, total_seconds: float, view: View) -> list[str]:
    """Return the cells of one line of the tree. A parent, or a sum over a type, has no figures for a single layer."""
    fold = branch.fold
    share = branch.seconds / total_seconds
    time_per_layer = ""
    uncertainty = ""
    details = [""] * len(_DETAIL_COLUMNS)
    if fold and not (view.by_type and len(fold.rows) > 1):
        time_per_layer = _time_per_layer_cell(fold)
        uncertainty = uncertainty_column("latency")(fold.median_row)
        details = [column(fold.median_row) for column in _DETAIL_COLUMNS.values()]
    return [
        "  " * depth + branch.name,
        fold.count_cell if fold else "",
        time_per_layer,
        uncertainty,
        quantity(branch.seconds, "s") if branch.seconds else "-",
        rough_percent(share) if share else "",
        "#" * round(share * _BAR_WIDTH) if fold else "",
        *details,
    ]


def _time_per_layer_cell(fold: Fold) -> str:
    """Return the time of one layer in a fold: that of the median layer if they are close, and otherwise their range."""
    seconds = [seconds_of(row) for row in fold.rows]
    if max(seconds) <= min(seconds) * _MAX_RATIO_FOR_ONE_TIME:
        return format_metric(fold.median_row.metrics.get("latency"))
    return f"{quantity(min(seconds), 's', 2)} to {quantity(max(seconds), 's', 2)}"


def _total_lines(model: Result, rows: list[Result], direction: str) -> list[Line]:
    """Return the lines under a tree: the rows' sum against the whole model's time, and why any layer has no time."""
    total_seconds = sum(map(seconds_of, rows))
    latency = metric_of(model, "latency")
    text = f"The rows add up to {quantity(total_seconds, 's')}"
    if direction == "forward" and latency.value and "layer_sum" in model.metrics:
        difference = f"{total_seconds / latency.value - 1:+.1%}"
        # Unlike medians, means add up whatever the noise.
        sum_of_means = model.metrics["layer_sum"].mean
        if sum_of_means and latency.mean:
            difference += f"; by their means {sum_of_means / latency.mean - 1:+.1%}"
        text += f", and the untouched model takes {format_metric(latency)} ({difference})"

    untimed = [row for row in rows if row.kind == "layer" and not seconds_of(row) and "latency" in row.metrics]
    lines = [Line(f"{text}.")]
    for reason in dict.fromkeys(row.metrics["latency"].reason for row in untimed):
        lines.append(Line(f"- marks a layer without a time: {str(reason).rstrip('.')}.", "aside"))
    return lines


def _sizes_table(rows: list[Result], view: View) -> Table | None:
    """Return the shapes and sizes of one layer in each fold, or None if none are known or the view is by type."""
    if view.by_type:
        return None
    folds = _folds_for_view([row for row in rows if row.kind == "layer"], view, by_time=False)
    if not any(name in fold.median_row.metrics for fold in folds for name in _SIZE_METRICS.values()):
        return None
    table_rows = [_sizes_row(fold) for fold in folds]
    header = ["layer", "type", "calls", "in", "out", *_SIZE_METRICS]
    table = Table(header, table_rows, plain_tones(table_rows), keys=1, prose=("layer", "in", "out"))
    return table.without_empty_columns()


def _sizes_row(fold: Fold) -> list[str]:
    """Return a fold's label, and its median layer's type, number of calls, shapes and sizes."""
    layer = fold.median_row
    calls = metric_of(layer, "calls").value or 0
    cells = [fold.label, type_of(layer), str(calls) if calls > 1 else ""]
    cells += [_shape_cell(layer, "input_shapes"), _shape_cell(layer, "output_shapes")]
    for name in _SIZE_METRICS.values():
        size = metric_of(layer, name)
        unit = "B" if size.unit == "B" else "count"
        cells.append(quantity(size.value, unit) if size.value else "")
    return cells


def _shape_cell(layer: Result, setup_key: str) -> str:
    """Return the shape of the first tensor that goes into or out of a layer, and count the others, as in `8x64 +1`."""
    shapes = (layer.setup or {}).get(setup_key)
    if not isinstance(shapes, list) or not shapes or not isinstance(shapes[0], list):
        return ""
    first_shape = "x".join(map(option_value_text, shapes[0])) or "scalar"
    return f"{first_shape} +{len(shapes) - 1}" if len(shapes) > 1 else first_shape
