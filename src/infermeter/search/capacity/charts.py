"""Charts of latency against throughput, from the loads that a search for capacity tried."""

from __future__ import annotations

from collections.abc import Iterator

from infermeter.core.spec.load import searched_load_option
from infermeter.core.spec.record import Record, Result
from infermeter.core.text.digits import number, quantity
from infermeter.report.charts import vega
from infermeter.report.charts.chart import RED, Chart
from infermeter.report.labels import Labels


def capacity_charts(record: Record, labels: Labels) -> Iterator[Chart]:
    """Yield a chart for each limit of a search for capacity: the limited time against the throughput."""
    results = [result for result in record.results if "curve" in (result.setup or {})][: vega.MAX_SERIES]
    if not results:
        return
    names = vega.short_labels(labels.full_name(result) or result.name for result in results)
    for limit_name, limit_seconds in results[0].case["limit"].items():
        scale, unit = vega.display_unit([limit_seconds], "s")
        rows = [row for name, result in zip(names, results) for row in _curve_rows(result, name, limit_name, scale)]
        if len(rows) < 2:
            continue
        limit = limit_seconds / scale
        y = vega.axis("time", f"{limit_name} ({unit})", [limit, *(row["time"] for row in rows)])
        position = {"x": vega.axis("rate", "throughput (requests/s)"), "y": y}
        limit_rule = vega.layer("rule", {"y": y}, [{"time": limit}], color=RED, strokeDash=vega.DASHED)
        yield Chart(
            name=f"{limit_name}-by-throughput".replace(".", "-").replace("_", "-"),
            title=f"{limit_name} against throughput",
            spec=vega.layered(rows, limit_rule, *vega.load_curve_layers(position, names)),
            note="The dashed line is the limit. A load is drawn only if it had enough requests.",
        )


def _curve_rows(result: Result, series: str, limit_name: str, scale: float) -> Iterator[vega.Datum]:
    """Yield a datum for each load of the kind that was searched at which the limited time could be measured."""
    for point in (result.setup or {})["curve"]:
        if searched_load_option(result.case) not in point:
            continue
        seconds = point["limits"].get(limit_name, {}).get("value")
        if not seconds:
            continue
        yield {
            "rate": point["throughput"],
            "time": seconds / scale,
            "series": series,
            "load": point.get("rate") or point["concurrency"],
            vega.TOOLTIP: f"{series}: {number(point['throughput'])} requests/s, {limit_name} {quantity(seconds, 's')}",
        }
