"""Bar charts that set one metric of several results side by side."""

from __future__ import annotations

from collections.abc import Iterator

from infermeter.core.spec.record import Result
from infermeter.core.text.digits import quantity
from infermeter.report.charts import vega
from infermeter.report.charts.chart import GREY, Chart
from infermeter.report.charts.latency import MIN_SAMPLES
from infermeter.report.charts.metrics import metric_label, metric_value
from infermeter.report.columns import metric_of
from infermeter.report.labels import Labels
from infermeter.report.phrases import capitalize_first


def side_by_side_charts(results: list[Result], labels: Labels, has_sweep_chart: bool) -> Iterator[Chart]:
    """Yield bar charts of memory and energy, and of latency if no chart of a sweep or of samples shows that."""
    has_samples = any(result.samples and (metric_of(result, "latency").count or 0) >= MIN_SAMPLES for result in results)
    metrics = ["peak_memory", "peak_device_memory", "energy"]
    if not has_sweep_chart and not has_samples:
        metrics.insert(0, "latency")
    for metric in metrics:
        measured = [result for result in results if metric_value(result, metric)]
        if len(measured) > 1:
            yield _bar_chart(measured, labels, metric)


def _bar_chart(results: list[Result], labels: Labels, metric: str) -> Chart:
    """Return a chart with a bar for each result's value of a metric, or a point where the axis is logarithmic."""
    shown = results[: vega.MAX_ROWS]
    values = [metric_value(result, metric) for result in shown]
    scale, unit = vega.display_unit(values, shown[0].metrics[metric].unit)
    names = [labels.full_name(result) or result.name for result in shown]
    rows: list[vega.Datum] = []
    for result, value, name, label in zip(shown, values, names, vega.short_labels(names)):
        tooltip = f"{name}: {quantity(value, result.metrics[metric].unit)}"
        rows.append({"label": label, "value": value / scale, vega.TOOLTIP: tooltip})

    x = vega.axis("value", f"{metric_label(metric)} ({unit})", [row["value"] for row in rows])
    is_log = x["scale"].get("type") == "log"
    y = {**vega.label_axis(), "axis": {"ticks": False, "grid": is_log, "gridColor": GREY}}
    encoding = {"x": x, "y": y, **vega.TOOLTIP_ENCODING}
    # A bar's length means nothing on a logarithmic axis.
    marks = vega.layer("point", encoding, filled=True, size=60, opacity=1) if is_log else vega.layer("bar", encoding)
    return Chart(
        name=metric.replace("_", "-"),
        title=capitalize_first(metric_label(metric)),
        spec=vega.layered(rows, marks, height=vega.ROW_HEIGHT * len(rows), width=vega.ROW_CHART_WIDTH),
        note=vega.omission_note(len(shown), len(results)).strip(),
    )
