"""Each case over a folder of runs, with its levels."""

from __future__ import annotations

from collections.abc import Iterator

from infermeter.core.analysis.history import History
from infermeter.core.text.digits import quantity
from infermeter.report.charts.chart import GREY, RED, TOLD, Chart, axis, drawn, layer, left_out, short, unit_for

_MOST_CASES, _MOST_RUNS = 8, 400


def charts(histories: list[History]) -> Iterator[Chart]:
    for each in histories[:_MOST_CASES]:
        first, (scale, unit) = max(0, len(each.points) - _MOST_RUNS), unit_for(each.seconds, "s")
        places = range(first, len(each.points))
        labels = dict(zip(places, short(map(each.label, places))))
        rows = [
            {"run": labels[at], "time": each.seconds[at] / scale, "level": each.levels[at] / scale,
             "told": f"{labels[at]}: {quantity(each.seconds[at], 's')}"}
            for at in places
        ]  # fmt: skip
        ticks = {"labelAngle": -45, "values": [row["run"] for row in rows][:: -(-len(rows) // 12)]}
        x = {"field": "run", "type": "ordinal", "sort": None, "title": "run, the oldest first", "axis": ticks}
        y = axis("time", f"latency ({unit})", [value / scale for value in each.seconds[first:]])
        changes = [{"run": labels[at]} for at in each.changes if at in labels]
        spec = drawn(
            rows,
            layer("line", {"x": x, "y": {**y, "field": "level"}}, color=GREY, interpolate="step"),
            layer("point", {"x": x, "y": y, **TOLD}, filled=True, size=36, opacity=1),
            *([layer("rule", {"x": x}, changes, color=RED, strokeDash=[4, 3])] if changes else []),
        )
        note = "A dashed line is the first run at a new level." if changes else "No change of level was found."
        note += " Its latest run failed." * each.fails
        yield Chart("history", each.points[-1][1].name, spec, note + left_out(len(rows), len(each.points), "last"))
