"""Charts of each case's latency over a folder of runs."""

from __future__ import annotations

from collections.abc import Iterator

from infermeter.core.analysis.history import History
from infermeter.core.text.digits import quantity
from infermeter.report.charts import vega
from infermeter.report.charts.chart import GREY, RED, Chart

_MAX_CASES = 8
_MAX_RUNS = 400
_MAX_TICKS = 12


def history_charts(histories: list[History]) -> Iterator[Chart]:
    """Yield a chart for each of the first few cases that have a history."""
    for history in histories[:_MAX_CASES]:
        yield _history_chart(history)


def _history_chart(history: History) -> Chart:
    """Return a chart of one case's latest runs: a point for each, a line for their level, and a rule at each change."""
    scale, unit = vega.display_unit(history.seconds, "s")
    runs = range(len(history.points))[-_MAX_RUNS:]
    label_by_run = dict(zip(runs, vega.short_labels(map(history.label, runs))))
    rows: list[vega.Datum] = [
        {
            "run": label,
            "time": history.seconds[run] / scale,
            "level": history.levels[run] / scale,
            vega.TOOLTIP: f"{label}: {quantity(history.seconds[run], 's')}",
        }
        for run, label in label_by_run.items()
    ]
    ticks = {"labelAngle": -45, "values": list(label_by_run.values())[:: vega.stride_for(len(rows), _MAX_TICKS)]}
    x = {"field": "run", "type": "ordinal", "sort": None, "title": "run, the oldest first", "axis": ticks}
    y = vega.axis("time", f"latency ({unit})", [row["time"] for row in rows])
    layers = [
        vega.layer("line", {"x": x, "y": {**y, "field": "level"}}, color=GREY, interpolate="step"),
        vega.layer("point", {"x": x, "y": y, **vega.TOOLTIP_ENCODING}, filled=True, size=36, opacity=1),
    ]

    changes = [{"run": label_by_run[run]} for run in history.changes if run in label_by_run]
    if changes:
        layers.append(vega.layer("rule", {"x": x}, changes, color=RED, strokeDash=vega.DASHED))
        note = "A dashed line is the first run at a new level."
    else:
        note = "No change of level was found."
    if history.fails:
        note += " Its latest run failed."
    note += vega.omission_note(len(rows), len(history.points), "last")
    _, latest_result = history.points[-1]
    return Chart("history", latest_result.name, vega.layered(rows, *layers), note)
