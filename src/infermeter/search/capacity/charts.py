"""Latency against throughput, from the waves of a search for capacity."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from infermeter.core.spec.load import searched
from infermeter.core.spec.record import Record
from infermeter.core.text.digits import number, quantity
from infermeter.report.charts.chart import MOST_SERIES, RED, TOLD, Chart, axis, drawn, layer, series, short, unit_for
from infermeter.report.labels import Labels


def charts(record: Record, labels: Labels) -> Iterator[Chart]:
    results = [each for each in record.results if "curve" in (each.setup or {})][:MOST_SERIES]
    names = short(labels.words(each) or each.name for each in results)
    for name, seconds in results[0].case["limit"].items() if results else ():
        scale, unit = unit_for([seconds], "s")
        rows: list[dict[str, Any]] = [
            {"rate": point["throughput"], "time": taken / scale, "series": label,
             "load": point.get("rate") or point["concurrency"],
             "told": f"{label}: {number(point['throughput'])} requests/s, {name} {quantity(taken, 's')}"}
            for label, result in zip(names, results) for point in (result.setup or {})["curve"]
            if searched(result.case) in point and (taken := point["limits"].get(name, {}).get("value"))
        ]  # fmt: skip
        if not rows[1:]:
            continue
        y = axis("time", f"{name} ({unit})", [seconds / scale, *(row["time"] for row in rows)])
        place = {"x": axis("rate", "throughput (requests/s)"), "y": y}
        marks = (
            layer("rule", {"y": y}, [{"time": seconds / scale}], color=RED, strokeDash=[4, 3]),
            layer("line", {**place, **series(names), "order": {"field": "load"}}, strokeWidth=1.5),
            layer("point", {**place, **series(names, "shape"), **TOLD}, filled=True, size=50, opacity=1),
        )
        note = "The dashed line is the limit. A load is drawn only if it had enough requests."
        chart = f"{name}-by-throughput".replace(".", "-").replace("_", "-")
        yield Chart(chart, f"{name} against throughput", drawn(rows, *marks), note)
