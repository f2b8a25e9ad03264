"""The report of `layers`: where a model's time goes, which layer changed, and how layers scale with the batch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from infermeter.core.spec.record import Result, rows_by_parent
from infermeter.core.text.digits import quantity, rough_percent
from infermeter.report.columns import format_metric, metric_of
from infermeter.report.page import Line, Page, Table, plain_tones
from infermeter.report.phrases import capitalize_first
from infermeter.report.workload import Answer, ChapterData, WorkloadReport
from infermeter.workloads.layers.change_report import change_sections
from infermeter.workloads.layers.error_report import error_sections
from infermeter.workloads.layers.folding import Fold, fold_repeats, is_backward, seconds_of
from infermeter.workloads.layers.scaling_report import scaling_sections
from infermeter.workloads.layers.tree_report import tree_sections

if TYPE_CHECKING:
    from infermeter.report.charts.chart import Chart

_MAX_FIRST_SCREEN_LAYERS = 8


class LayersReport(WorkloadReport):
    """Shows the rows of layers that follow a model's result. The model itself stays in the table of plain calls."""

    position = 50

    def answer(self, data: ChapterData) -> Answer | None:
        """Name the last case's slowest layer over a table of its slowest ones, then each earlier case's slowest."""
        rows_by_model = rows_by_parent(data.record)
        sentences = []
        table = None
        for model in data.top_level.results:
            rows = [row for row in rows_by_model.get(model.id, []) if not is_backward(row) and seconds_of(row)]
            folds = sorted(fold_repeats(rows), key=lambda fold: -fold.seconds)
            if all(fold.kind == "gap" for fold in folds):
                continue
            total_seconds = sum(map(seconds_of, rows))
            text = _describe_slowest_layer(model, folds, total_seconds)
            text = capitalize_first(text) if len(rows_by_model) == 1 else f"At {data.labels.full_name(model)}, {text}"
            sentences.append(Line(text, "title"))
            table = _slowest_layers_table(folds, total_seconds)
        if table is None:
            return None
        *earlier, last = sentences
        figures: Page = [[table]]
        figures += [[sentence] for sentence in earlier]
        return Answer([last], figures)

    def correctness_sections(self, data: ChapterData) -> Page:
        """Return the sections on which layer loses accuracy."""
        return error_sections(data)

    def verdict_sections(self, data: ChapterData) -> Page:
        """Return the sections on which layer changed between two sides."""
        return change_sections(data)

    def sections_before_tables(self, data: ChapterData) -> Page:
        """Return each model's layers as a tree, with a table of their sizes."""
        return tree_sections(data)

    def sections_after_tables(self, data: ChapterData) -> Page:
        """Return how the time grows with the batch. A model that was swept without its layers gets this too."""
        return scaling_sections(data)

    def comparison_charts(self, data: ChapterData) -> Iterable[Chart]:
        """Return the waterfall charts of what each layer adds to a change."""
        from infermeter.workloads.layers.charts import waterfall_charts

        return waterfall_charts(data.record, data.labels)

    def breakdown_charts(self, data: ChapterData) -> Iterable[Chart]:
        """Yield the charts of where the time goes, and then the roofline, which shows operators too."""
        from infermeter.workloads.layers.charts import time_share_charts
        from infermeter.workloads.layers.roofline_chart import roofline_charts

        yield from time_share_charts(data.record, data.labels)
        yield from roofline_charts(data.record)


def _describe_slowest_layer(model: Result, folds: list[Fold], total_seconds: float) -> str:
    """Say which layer, or set of repeated layers, takes the most time. `folds` has the slowest first."""
    slowest = next(fold for fold in folds if fold.kind != "gap")
    if len(slowest.rows) > 1:
        text = f"the most time goes to the {len(slowest.rows)} layers {slowest.label}:"
    else:
        text = f"the slowest layer is {slowest.label}:"
    if slowest is not folds[0]:
        text = f"{rough_percent(folds[0].seconds / total_seconds)} of the call is spent outside any layer; {text}"
    text += f" {quantity(slowest.seconds, 's')}, {rough_percent(slowest.seconds / total_seconds)} of the call"
    latency = metric_of(model, "latency")
    if latency.value:
        text += f", which takes {format_metric(latency)}"
    return f"{text}."


def _slowest_layers_table(folds: list[Fold], total_seconds: float) -> Table:
    """Return a table of the first few folds by their full paths, with one last row for all the others."""

    def row(label: str, count: str, seconds: float) -> list[str]:
        return [label, count, quantity(seconds, "s"), rough_percent(seconds / total_seconds)]

    rows = [row(fold.label, fold.count_cell, fold.seconds) for fold in folds[:_MAX_FIRST_SCREEN_LAYERS]]
    if others := folds[_MAX_FIRST_SCREEN_LAYERS:]:
        layer_count = sum(len(fold.rows) for fold in others)
        rows.append(row("(the others)", str(layer_count), sum(fold.seconds for fold in others)))
    table = Table(["layer", "count", "time", "share"], rows, plain_tones(rows), keys=1, prose=("layer",))
    return table.without_empty_columns()
