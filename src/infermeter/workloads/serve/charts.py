"""Charts of a server's latency against its throughput, as the rate or the concurrency rises."""

from __future__ import annotations

from collections.abc import Iterator

from infermeter.core.spec.record import Result
from infermeter.report.charts import vega
from infermeter.report.charts.chart import Chart
from infermeter.report.charts.metrics import metric_value, option_value
from infermeter.report.columns import format_metric
from infermeter.report.labels import Labels

_TITLES = {"ttft": "time to first token", "decode_step": "time a token"}
#: A load without a rate sends requests as fast as they are answered, so it is ordered after every rate.
_UNLIMITED_RATE = 1e9


def under_load_charts(results: list[Result], labels: Labels) -> Iterator[Chart]:
    """Yield charts of the time to the first token and the time a token, if any case ran at several loads."""
    sweeps = _load_sweeps(results, labels)
    for metric, title in _TITLES.items():
        if any(metric_value(result, metric) for sweep in sweeps.values() for result in sweep):
            yield _under_load_chart(sweeps, labels, metric, title)


def _load_sweeps(results: list[Result], labels: Labels) -> dict[str, list[Result]]:
    """Return the first few groups of results that differ only in their load, by the name of each group."""
    results_by_name: dict[str, list[Result]] = {}
    for result in results:
        if metric_value(result, "output_throughput") and metric_value(result, "ttft"):
            name = labels.full_name(result, "rate", "concurrency", "run")
            results_by_name.setdefault(name, []).append(result)
    sweeps = [(name, sweep) for name, sweep in results_by_name.items() if len(sweep) > 1]
    return dict(sweeps[: vega.MAX_SERIES])


def _under_load_chart(sweeps: dict[str, list[Result]], labels: Labels, metric: str, title: str) -> Chart:
    """Return a chart of one time against the output throughput, with a line for each sweep of the load."""
    scale, unit = vega.display_unit(
        (metric_value(result, metric) for sweep in sweeps.values() for result in sweep), "s"
    )
    names = vega.short_labels(sweeps)
    rows: list[vega.Datum] = []
    for name, sweep in zip(names, sweeps.values()):
        for result in sweep:
            if not metric_value(result, metric):
                continue
            figures = f"{format_metric(result.metrics['output_throughput'])}, {format_metric(result.metrics[metric])}"
            rows.append(
                {
                    "rate": metric_value(result, "output_throughput"),
                    "time": metric_value(result, metric) / scale,
                    "series": name,
                    "load": (option_value(result, "rate") or _UNLIMITED_RATE) + option_value(result, "concurrency"),
                    vega.TOOLTIP: f"{labels.full_name(result)}: {figures}",
                }
            )
    position = {
        "x": vega.axis("rate", "output throughput (tokens/s)"),
        "y": vega.axis("time", f"{title} ({unit})", [row["time"] for row in rows]),
    }
    return Chart(
        name=f"{metric}-under-load".replace("_", "-"),
        title=f"{title.capitalize()} under load",
        spec=vega.layered(rows, *vega.load_curve_layers(position, names)),
        note="Each line follows the load as it rises.",
    )
