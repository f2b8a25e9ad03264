"""Charts of layers: where a model's time goes, how that moves with the batch, and what each adds to a change."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from infermeter.core.analysis.verdicts import unpaired_rows
from infermeter.core.spec.record import Comparison, Record, Result, rows_by_parent
from infermeter.core.text.digits import quantity, rough_percent
from infermeter.report.charts import vega
from infermeter.report.charts.chart import BLUE, GREY, Chart
from infermeter.report.charts.comparisons import ONE_SIDED, drawable_comparisons, verdict_encoding
from infermeter.report.labels import Labels
from infermeter.report.phrases import title_at
from infermeter.workloads.layers.folding import (
    Branch,
    Fold,
    fold_repeats,
    is_backward,
    label_of,
    seconds_of,
    timed_forward_rows,
    tree_lines,
)

# Sizes are in pixels.
_ICICLE_HEIGHT = 280
_ICICLE_WIDTH = vega.WIDTH + 40
_CHARACTER_WIDTH = 6
_MIN_LABELLED_CELL_HEIGHT = 12
_MAX_ICICLE_DEPTH = 4
#: A cell's label keeps this many characters free for its percentage.
_PERCENTAGE_LENGTH = 6
_MIN_VISIBLE_PERCENT = 0.05

_MAX_HEAT_MAP_BATCHES = 16
_MAX_HEAT_MAP_ROWS = 24
_MAX_WATERFALLS = 3
_MAX_WATERFALL_STEPS = 14


def time_share_charts(record: Record, labels: Labels) -> Iterator[Chart]:
    """Yield an icicle chart of the first model that has timed layers, and a heat map if its batch was swept."""
    rows_by_model = timed_forward_rows(record)
    models = [result for result in record.results if rows_by_model.get(result.id)]
    if not models:
        return
    yield _icicle_chart(rows_by_model[models[0].id], labels.full_name(models[0]))

    sweep_name = labels.full_name(models[0], "batch")
    rows_by_batch = {
        model.case["batch"]: rows_by_model[model.id]
        for model in models
        if labels.full_name(model, "batch") == sweep_name and type(model.case.get("batch")) is int
    }
    if len(rows_by_batch) > 1:
        yield _heat_map(rows_by_batch)


def _icicle_chart(rows: list[Result], case_name: str) -> Chart:
    """Return the tree of layers as nested cells, each as tall as its share of the time, with parents on the left."""
    folds = fold_repeats(rows) if len(rows) > vega.MAX_ROWS else [Fold([row]) for row in rows]
    lines = tree_lines(folds)
    column_count = min(_MAX_ICICLE_DEPTH, 1 + max(depth for depth, _ in lines))
    roots = [branch for depth, branch in lines if depth == 0]
    cells = _icicle_cells(roots, sum(map(seconds_of, rows)), column_count)

    x = {"field": "left", "type": "quantitative", "axis": None, "scale": {"domain": [0, column_count]}}
    y = vega.axis("from", "share of the time (%)")
    y["scale"] = {"domain": [0, 100], "reverse": True}
    y["axis"]["grid"] = False
    colour = {
        "field": "is_layer",
        "type": "nominal",
        "legend": None,
        "scale": {"domain": [True, False], "range": [BLUE, GREY]},
    }
    boxes = {"x": x, "x2": {"field": "right"}, "y": y, "y2": {"field": "to"}, "color": colour, **vega.TOOLTIP_ENCODING}
    texts = {"x": x, "y": {**y, "field": "middle"}, "text": {"field": "label"}}
    spec = vega.layered(
        [cell for cell in cells if cell["to"] - cell["from"] > _MIN_VISIBLE_PERCENT],
        vega.layer("rect", boxes, fillOpacity=0.35, stroke=GREY, strokeWidth=0.7),
        vega.layer("text", texts, align="left", dx=4, fontSize=11),
        height=_ICICLE_HEIGHT,
        width=_ICICLE_WIDTH,
    )
    return Chart("icicle", title_at("Where the time goes", case_name), spec, "In the order of running, from the top.")


def _icicle_cells(
    siblings: list[Branch], total_seconds: float, column_count: int, column: int = 0, start_percent: float = 0.0
) -> Iterator[vega.Datum]:
    """Yield the icicle chart's cells for these branches and their descendants, stacked down from `start_percent`."""
    for sibling in siblings:
        branch = sibling.merged_with_only_child()
        percent = 100 * branch.seconds / total_seconds
        is_leaf = not branch.children or column + 1 == column_count
        end_column = column_count if is_leaf else column + 1
        share_text = rough_percent(percent / 100)
        label = ""
        if percent * _ICICLE_HEIGHT > 100 * _MIN_LABELLED_CELL_HEIGHT:
            cell_width = (end_column - column) * _ICICLE_WIDTH / column_count
            label = f"{_clip_to_cell(branch.name, cell_width)}: {share_text}"
        yield {
            "from": start_percent,
            "to": start_percent + percent,
            "middle": start_percent + percent / 2,
            "left": column,
            "right": end_column,
            "label": label,
            "is_layer": branch.is_layer,
            vega.TOOLTIP: f"{branch.name}: {quantity(branch.seconds, 's')}, {share_text}",
        }
        if not is_leaf:
            yield from _icicle_cells(branch.children, total_seconds, column_count, column + 1, start_percent)
        start_percent += percent


def _clip_to_cell(name: str, cell_width: float) -> str:
    """Return a layer's name, without its start if it would not fit beside a percentage in a cell of this width."""
    max_length = int(cell_width / _CHARACTER_WIDTH) - _PERCENTAGE_LENGTH
    return name if len(name) <= max_length else f"…{name[1 - max_length :]}"


def _heat_map(rows_by_batch: dict[int, list[Result]]) -> Chart:
    """Return a grid of the largest layers against the batch, shaded by each layer's share of the time at that batch."""
    batches = sorted(rows_by_batch)[:_MAX_HEAT_MAP_BATCHES]
    seconds_by_batch = {batch: {label_of(row): seconds_of(row) for row in rows_by_batch[batch]} for batch in batches}
    all_folds = fold_repeats(rows_by_batch[batches[0]], by_time=False)
    largest_ids = {id(fold) for fold in sorted(all_folds, key=lambda fold: -fold.seconds)[:_MAX_HEAT_MAP_ROWS]}
    folds = [fold for fold in all_folds if id(fold) in largest_ids]

    cells = []
    for label, fold in zip(vega.short_labels(fold.label for fold in folds), folds):
        for batch, seconds_by_layer in seconds_by_batch.items():
            seconds = sum(seconds_by_layer.get(label_of(row), 0.0) for row in fold.rows)
            percent = 100 * seconds / sum(seconds_by_layer.values())
            text = f"{percent:.1f}" if percent < 9.95 else f"{percent:.0f}"  # Either way, it has two digits.
            tooltip = f"{fold.label} at batch {batch}: {quantity(seconds, 's')}"
            cells.append({"label": label, "batch": batch, "share": percent, "text": text, vega.TOOLTIP: tooltip})
    position = {
        "x": {"field": "batch", "type": "ordinal", "title": "batch (samples)", "axis": {"labelAngle": 0}},
        "y": vega.label_axis(),
    }
    shade = {"field": "share", "type": "quantitative", "legend": None, "scale": {"range": [0.04, 0.7], "zero": True}}
    spec = vega.layered(
        cells,
        vega.layer("rect", {**position, "opacity": shade, **vega.TOOLTIP_ENCODING}, color=BLUE),
        vega.layer("text", {**position, "text": {"field": "text"}}, fontSize=10),
        height=(vega.ROW_HEIGHT + 2) * len(folds),
        width=max(160, 30 * len(batches)),
    )
    note = "Each layer's share of the time at that batch, in percent."
    return Chart("heat-map", "Layers by batch", spec, note + vega.omission_note(len(folds), len(all_folds), "largest"))


@dataclass(frozen=True)
class _WaterfallStep:
    """One bar of a waterfall chart: the seconds that a layer adds to the change, which are negative for a saving."""

    name: str
    seconds: float
    verdict: str


def waterfall_charts(record: Record, labels: Labels) -> Iterator[Chart]:
    """Yield a waterfall chart of the layers' changes, for the first few candidates whose layers were compared."""
    results = {result.id: result for result in record.results}
    comparisons_by_model: dict[str | None, list[Comparison]] = {}
    for comparison in drawable_comparisons(record):
        if comparison.difference is not None and comparison.case.get("direction") != "backward":
            comparisons_by_model.setdefault(results[comparison.candidate].parent, []).append(comparison)
    rows_by_model = rows_by_parent(record)
    for model_id, comparisons in list(comparisons_by_model.items())[:_MAX_WATERFALLS]:
        case_name = labels.full_name(results[model_id]) if model_id in results else ""
        yield _waterfall_chart(_waterfall_steps(comparisons, results, rows_by_model), case_name)


def _waterfall_steps(
    comparisons: list[Comparison], results: dict[str, Result], rows_by_model: dict[str | None, list[Result]]
) -> list[_WaterfallStep]:
    """Return the largest changes of layers between two models, and then one step that sums up all the others."""

    def forward_siblings(row_id: str) -> list[Result]:
        return [row for row in rows_by_model[results[row_id].parent] if not is_backward(row)]

    steps = [
        _WaterfallStep(label_of(results[comparison.baseline]), comparison.difference or 0.0, comparison.verdict)
        for comparison in comparisons
    ]
    baseline_rows = forward_siblings(comparisons[0].baseline)
    candidate_rows = forward_siblings(comparisons[0].candidate)
    for row, seconds in unpaired_rows(comparisons, baseline_rows, candidate_rows):
        steps.append(_WaterfallStep(label_of(row), seconds, ONE_SIDED))
    steps.sort(key=lambda step: -abs(step.seconds))

    others = steps[_MAX_WATERFALL_STEPS:]
    if not others:
        return steps
    verdicts = {step.verdict for step in others}
    verdict = verdicts.pop() if len(verdicts) == 1 else "inconclusive"
    remainder = _WaterfallStep(f"{len(others)} other rows", sum(step.seconds for step in others), verdict)
    return [*steps[:_MAX_WATERFALL_STEPS], remainder]


def _waterfall_chart(steps: list[_WaterfallStep], case_name: str) -> Chart:
    """Return a chart in which each step's bar begins where the one above it ends, over a bar for their sum."""
    scale, unit = vega.display_unit([sum(abs(step.seconds) for step in steps)], "s")
    rows = []
    total_seconds = 0.0
    for label, step in zip(vega.short_labels(step.name for step in steps), steps):
        rows.append(
            {
                "label": label,
                "from": total_seconds / scale,
                "to": (total_seconds + step.seconds) / scale,
                "verdict": step.verdict,
                vega.TOOLTIP: f"{step.name}: {quantity(step.seconds, 's')}, {step.verdict}",
            }
        )
        total_seconds += step.seconds
    total_tooltip = f"all rows: {quantity(total_seconds, 's')}"
    total_row = {"label": "all rows", "from": 0, "to": total_seconds / scale, vega.TOOLTIP: total_tooltip}

    axis_title = f"change in time ({unit})"
    verdicts = verdict_encoding(step.verdict for step in steps)
    bars = {"x": vega.axis("from", axis_title), "x2": {"field": "to"}, "y": vega.label_axis()}
    tips = {"x": vega.axis("to", axis_title), "y": vega.label_axis(), **verdicts}
    spec = vega.layered(
        rows,
        vega.layer("bar", {**bars, "color": verdicts["color"], **vega.TOOLTIP_ENCODING}, opacity=0.7),
        vega.layer("point", tips, filled=True, size=50, opacity=1),
        vega.layer("bar", {**bars, **vega.TOOLTIP_ENCODING}, [total_row], filled=False, color=GREY),
        height=vega.ROW_HEIGHT * (len(rows) + 1),
        width=vega.ROW_CHART_WIDTH,
    )
    return Chart("waterfall", title_at("What changed", case_name), spec, "Each bar begins where the one above it ends.")
