"""The chart of how a decode step slows down as the generation grows."""

from __future__ import annotations

from collections.abc import Iterator

from infermeter.core.spec.record import Result
from infermeter.report.charts import vega
from infermeter.report.charts.chart import Chart
from infermeter.report.columns import metric_of
from infermeter.report.labels import Labels

_MAX_POINTS_PER_LINE = 300


def step_by_position_charts(results: list[Result], labels: Labels) -> Iterator[Chart]:
    """Yield a chart of the decode step's time against its position, if any result has more than one step."""
    generations = [result for result in results if len(_step_seconds(result)) > 1]
    shown = generations[: vega.MAX_SERIES]
    if not shown:
        return
    scale, unit = vega.display_unit((seconds for result in shown for seconds in _step_seconds(result)), "s")
    names = vega.short_labels(labels.full_name(result) for result in shown)
    rows = []
    for name, result in zip(names, shown):
        steps = _step_seconds(result)
        for index in range(0, len(steps), vega.stride_for(len(steps), _MAX_POINTS_PER_LINE)):
            rows.append({"position": index + 1, "time": steps[index] / scale, "series": name})
    encoding = {
        "x": vega.axis("position", "position (new tokens)"),
        "y": vega.axis("time", f"decode step ({unit})"),
        **vega.series_encoding(names, "strokeDash"),
    }
    spec = vega.layered(rows, vega.layer("line", encoding, strokeWidth=1.5))
    note = "The median over the generations." + vega.omission_note(len(shown), len(generations))
    yield Chart("step-by-position", "Step time against position", spec, note)


def _step_seconds(result: Result) -> list[float]:
    """Return a result's median decode step at each position, or an empty list if it has none."""
    return metric_of(result, "decode_step").by_position or []
