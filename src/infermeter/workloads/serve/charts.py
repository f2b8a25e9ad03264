"""Charts of a server's latency against its throughput, as the rate or the concurrency rises."""

from __future__ import annotations

from collections.abc import Iterator

from infermeter.core.analysis.runs import machine_of
from infermeter.core.spec.load import searched_load_option
from infermeter.core.spec.record import Record, Result
from infermeter.report.charts import vega
from infermeter.report.charts.chart import Chart
from infermeter.report.charts.metrics import metric_value, option_value
from infermeter.report.columns import format_metric
from infermeter.report.labels import Labels

_TITLES = {"ttft": "time to first token", "decode_step": "time a token"}
#: A load without a rate sends requests as fast as they are answered, so it is ordered after every rate.
_UNLIMITED_RATE = 1e9


def under_load_charts(record: Record, labels: Labels) -> Iterator[Chart]:
    """Yield charts of the time to the first token and the time a token, if any case ran at several loads."""
    sweeps = _load_sweeps(record, labels)
    for metric, title in _TITLES.items():
        if any(metric_value(result, metric) for sweep in sweeps for result in sweep):
            yield _under_load_chart(sweeps, labels, metric, title)


def _sweep_name(result: Result, labels: Labels) -> str:
    """Return a result's name without its load. Where runs repeat a case, the name includes the run."""
    return labels.full_name(result, "rate", "concurrency")


def _load_sweeps(record: Record, labels: Labels) -> list[list[Result]]:
    """Return the first few groups of results that ran on one machine, and differ only in their load."""
    machines: dict[str | None, str] = {run.id: machine_of(run) for run in record.runs}
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in record.results:
        if searched_load_option(result.case):  # Its times are those of a lone request, and it has a chart of its own.
            continue
        if metric_value(result, "output_throughput") and metric_value(result, "ttft"):
            groups.setdefault((_sweep_name(result, labels), machines.get(result.run, "")), []).append(result)
    return [sweep for sweep in groups.values() if len(sweep) > 1][: vega.MAX_SERIES]


def _under_load_chart(sweeps: list[list[Result]], labels: Labels, metric: str, title: str) -> Chart:
    """Return a chart of one time against the output throughput, with a line for each sweep of the load."""
    scale, unit = vega.display_unit((metric_value(result, metric) for sweep in sweeps for result in sweep), "s")
    names = vega.short_labels(_sweep_name(sweep[0], labels) for sweep in sweeps)
    rows: list[vega.Datum] = []
    for name, sweep in zip(names, sweeps):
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
