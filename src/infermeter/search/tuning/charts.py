"""The chart of the candidates of `tune`: speed against memory, with their quality."""

from __future__ import annotations

from collections.abc import Iterator

from infermeter.core.spec.record import Tried, Tuning
from infermeter.core.text.digits import quantity
from infermeter.report.charts import vega
from infermeter.report.charts.chart import BLUE, GREY, ORANGE, RED, Chart
from infermeter.report.phrases import join_nonempty
from infermeter.search.tuning.report import describe_score, in_words, pareto_front, quality_word, times_better

#: These are the colour and the shape of each category of quality, in the order of the legend.
_QUALITY_STYLES = {
    "right": (BLUE, "circle"),
    "not judged": (GREY, "square"),
    "undecided": (ORANGE, "diamond"),
    "lost or wrong": (RED, "cross"),
}
#: These are the categories of candidates that are not known to be correct, by their state. Any other is undecided.
_CATEGORY_BY_STATE = {
    "right": "not judged",
    "unjudged": "not judged",
    "lost": "lost or wrong",
    "wrong": "lost or wrong",
}
_FRONT_POINT_SIZE = 160
_POINT_SIZE = 50


def tuning_charts(tuning: Tuning) -> Iterator[Chart]:
    """Yield a chart of the candidates' speed against their memory, if there are several and the goal is not memory."""
    shown = [candidate for candidate in tuning.candidates if candidate.ratio and candidate.memory]
    if len(shown) < 2 or tuning.goal == "memory":
        return
    scale, unit = vega.display_unit((candidate.memory or 0 for candidate in shown), "B")
    front = pareto_front(tuning)
    rows: list[vega.Datum] = []
    for candidate in shown:
        assert candidate.ratio and candidate.memory
        rows.append(
            {
                "speed": 1 / candidate.ratio,
                "memory": candidate.memory / scale,
                "size": _FRONT_POINT_SIZE if candidate in front else _POINT_SIZE,
                "quality": _quality_category(candidate),
                "name": "use" if candidate.change == tuning.change else "",
                vega.TOOLTIP: _readout(candidate, tuning.goal),
            }
        )
    position = {
        "x": vega.axis("speed", "times as fast as what you have"),
        "y": vega.axis("memory", f"peak memory ({unit})"),
    }
    points = {
        **position,
        **vega.category_encoding({"field": "quality"}, _QUALITY_STYLES, (row["quality"] for row in rows)),
        "size": {"field": "size", "type": "quantitative", "scale": None},
        **vega.TOOLTIP_ENCODING,
    }
    spec = vega.layered(
        rows,
        vega.layer("point", points, filled=True),
        vega.layer("text", {**position, "text": {"field": "name"}}, dy=-13),
    )
    note = "No other candidate is better than a large mark in speed, memory and quality at once."
    yield Chart("front", "Speed, memory and quality", spec, note)


def _readout(candidate: Tried, goal: str) -> str:
    """Return what the chart says of a candidate under the pointer: its speed, its memory and its quality."""
    assert candidate.ratio and candidate.memory
    speed = times_better(candidate.ratio, goal) if candidate.change else ""
    facts = [speed, quantity(candidate.memory, "B"), quality_word(candidate), describe_score(candidate)]
    return f"{in_words(candidate.change)}: {join_nonempty(', ', facts)}"


def _quality_category(candidate: Tried) -> str:
    """Return the legend's word for a candidate's quality. The baseline counts as right."""
    if not candidate.change or candidate.correct == "yes":
        return "right"
    return _CATEGORY_BY_STATE.get(candidate.state, "undecided")
