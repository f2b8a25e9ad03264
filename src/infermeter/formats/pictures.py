"""One chart as SVG or PNG, or all of them in a folder."""

from __future__ import annotations

from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import View
from infermeter.errors import UsageError, suggestion
from infermeter.report.charts import charts_by_chapter
from infermeter.report.charts.chart import Chart


def _chosen(record: Record, view: View) -> list[Chart]:
    charts = {chart.name: chart for own in charts_by_chapter(record) for chart in own}
    if not charts:
        raise UsageError("These results have nothing to draw: no samples, sweep, layers or comparison. Use a table.")
    if view.chart and view.chart not in charts:
        near = suggestion(view.chart, charts)
        raise UsageError(f"These results have no chart {view.chart}. {near}")
    return [charts[view.chart]] if view.chart else list(charts.values())


def write_svg(record: Record, view: View) -> str:
    return _chosen(record, view)[0].svg()


def write_png(record: Record, view: View) -> bytes:
    return _chosen(record, view)[0].png()


def files(record: Record, name: str, view: View) -> dict[str, str | bytes]:
    return {f"{chart.name}.{name}": chart.svg() if name == "svg" else chart.png() for chart in _chosen(record, view)}
