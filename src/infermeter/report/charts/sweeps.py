"""Charts of a metric against a size that was swept, such as latency against the batch."""

from __future__ import annotations

from collections.abc import Iterator

from infermeter.core.analysis.runs import sweeps_of
from infermeter.core.spec.record import Record, Result
from infermeter.report.charts import vega
from infermeter.report.charts.chart import RED, Chart, Spec
from infermeter.report.charts.metrics import metric_label, metric_value, option_value
from infermeter.report.columns import format_metric, metric_of
from infermeter.report.labels import Labels

_MAX_TICKS = 12
_AXIS_TITLES = {
    "batch": "batch (samples)",
    "seq": "length (tokens)",
    "prompt_tokens": "prompt (tokens)",
    "context_depth": "context (tokens)",
}
#: Each swept option gets a chart for each group of metrics. It shows the first of the group that the results have.
_METRICS_BY_OPTION = {
    "batch": (("latency",), ("decode_throughput", "throughput")),
    "seq": (("latency",), ("throughput",)),
    "prompt_tokens": (("ttft", "prefill"), ("decode_throughput",)),
    "context_depth": (("prefill_throughput",), ("decode_throughput",)),
}

#: A series is its name, and its results by their size.
_Series = tuple[str, dict[float, Result]]


def sweep_charts(record: Record, labels: Labels) -> Iterator[Chart]:
    """Yield the charts for each size option that has several values among a record's top-level results."""
    for option, metric_groups in _METRICS_BY_OPTION.items():
        sizes = {option_value(result, option) for result in record.results} - {0}
        if len(sizes) < 2:
            continue
        for metrics in metric_groups:
            measured = [name for name in metrics if any(metric_value(result, name) for result in record.results)]
            if measured and (chart := _sweep_chart(record, labels, option, measured[0])):
                yield chart


def _sweep_chart(record: Record, labels: Labels, option: str, metric: str) -> Chart | None:
    """Return a chart of a metric against an option, with a line for each sweep. Return None if all of them failed."""
    all_series = _sweep_series(record, labels, option, metric)
    if not all_series:
        return None
    shown = all_series[:: vega.stride_for(len(all_series), vega.MAX_SERIES)]
    points = [point for _, results_by_size in shown for point in results_by_size.items()]
    working = [result for _, result in points if not result.error]
    if not working:
        return None
    failed_sizes = sorted({size for size, result in points if result.error})
    values = [metric_value(result, metric) for result in working]
    scale, unit = vega.display_unit(values, working[0].metrics[metric].unit)
    rows = _sweep_rows(shown, labels, metric, scale)
    spec = _sweep_plot(rows, failed_sizes, _AXIS_TITLES[option], f"{metric_label(metric)} ({unit})")

    notes = []
    if failed_sizes:
        notes.append("A dashed line is a size at which a case failed.")
    if len(shown) < len(all_series):
        shared = " ".join(vega.shared_settings([name for name, _ in shown]))
        qualifier = f", all with {shared}" if shared else ""
        notes.append(f"{len(shown)} of {len(all_series)} series are shown{qualifier}.")
    title = f"{metric_label(metric).capitalize()} against {_AXIS_TITLES[option].partition(' ')[0]}"
    return Chart(f"{metric}-by-{option}".replace("_", "-"), title, spec, " ".join(notes))


def _sweep_series(record: Record, labels: Labels, option: str, metric: str) -> list[_Series]:
    """Return a series for each sweep over an option, of the results that have the metric or that failed."""

    def series_name(result: Result) -> str:
        return labels.full_name(result, option, "run")

    results = [
        result
        for result in record.results
        if option_value(result, option) and (metric_value(result, metric) or result.error)
    ]
    return [
        (series_name(sweep[0]), {option_value(result, option): result for result in sweep})
        for sweep in sweeps_of(record, results, option, series_name)
    ]


def _sweep_rows(series: list[_Series], labels: Labels, metric_name: str, scale: float) -> list[vega.Datum]:
    """Return a datum for each result that has a value of the metric, with it and its interval divided by `scale`."""

    def scaled(bound: float | None) -> float | None:
        return bound / scale if bound else bound

    rows = []
    series_labels = vega.short_labels(name for name, _ in series)
    for label, (_, results_by_size) in zip(series_labels, series):
        for size, result in results_by_size.items():
            metric = metric_of(result, metric_name)
            if not metric.value:
                continue
            rows.append(
                {
                    "size": size,
                    "value": metric.value / scale,
                    "low": scaled(metric.low),
                    "high": scaled(metric.high),
                    "series": label,
                    vega.TOOLTIP: f"{labels.full_name(result)}: {format_metric(metric)}",
                }
            )
    return rows


def _sweep_plot(rows: list[vega.Datum], failed_sizes: list[float], x_title: str, y_title: str) -> Spec:
    """Return a plot of lines with points and their intervals, and a dashed rule at each size that failed."""
    sizes = sorted({*failed_sizes, *(row["size"] for row in rows)})
    x = vega.axis("size", x_title, sizes, zero=False)
    ticks = sizes[:: vega.stride_for(len(sizes), _MAX_TICKS)]
    x["axis"] = {"format": ",d", "values": ticks, "labelOverlap": "greedy", "labelSeparation": 4}
    y = vega.axis("value", y_title, [row["value"] for row in rows])
    names = [row["series"] for row in rows]
    colours = vega.series_encoding(names)
    points = {"x": x, "y": y, **vega.series_encoding(names, "shape"), **vega.TOOLTIP_ENCODING}
    layers = [
        vega.layer("rule", {"x": x, "y": {**y, "field": "low"}, "y2": {"field": "high"}, **colours}, opacity=0.7),
        vega.layer("line", {"x": x, "y": y, **colours}, strokeWidth=1.5),
        vega.layer("point", points, filled=True, size=50, opacity=1),
    ]
    if failed_sizes:
        failures = [{"size": size} for size in failed_sizes]
        layers.append(vega.layer("rule", {"x": x}, failures, color=RED, strokeDash=vega.DASHED))
        layers.append(vega.layer("text", {"x": x}, failures, text="failed", color=RED, y=-6, fontSize=10))
    return vega.layered(rows, *layers)
