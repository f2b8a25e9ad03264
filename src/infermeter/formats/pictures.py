"""Writes one chart as SVG or PNG, or all of a record's charts as the files of a folder."""

from __future__ import annotations

from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import View
from infermeter.errors import UsageError, suggestion
from infermeter.report.charts import charts_by_chapter
from infermeter.report.charts.chart import Chart


def write_svg(record: Record, view: View) -> str:
    """Return the chart that the view names, or else the record's first one, as SVG."""
    return _selected_charts(record, view)[0].svg()


def write_png(record: Record, view: View) -> bytes:
    """Return the chart that the view names, or else the record's first one, as PNG."""
    return _selected_charts(record, view)[0].png()


def files(record: Record, name: str, view: View) -> dict[str, str | bytes]:
    """Return the content of a file for each selected chart, by file name. `name` is the format: `svg` or `png`."""
    charts = _selected_charts(record, view)
    return {f"{chart.name}.{name}": chart.svg() if name == "svg" else chart.png() for chart in charts}


def _selected_charts(record: Record, view: View) -> list[Chart]:
    """Return the one chart that the view names, or else all the record's. Raise `UsageError` if there is none."""
    charts_by_name = {chart.name: chart for charts in charts_by_chapter(record) for chart in charts}
    if not charts_by_name:
        raise UsageError("These results have nothing to draw: no samples, sweep, layers or comparison. Use a table.")
    if not view.chart:
        return list(charts_by_name.values())
    if view.chart not in charts_by_name:
        raise UsageError(f"These results have no chart {view.chart}. {suggestion(view.chart, charts_by_name)}")
    return [charts_by_name[view.chart]]
