"""The candidates of `tune`: speed against memory, with their quality."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from infermeter.core.spec.record import Tried, Tuning
from infermeter.report.charts.chart import BLUE, GREY, ORANGE, RED, TOLD, Chart, axis, drawn, layer, unit_for
from infermeter.search.tuning.report import in_words, on_front, times_better

_LOOKS = {
    "right": (BLUE, "circle"),
    "not judged": (GREY, "square"),
    "undecided": (ORANGE, "diamond"),
    "lost": (RED, "cross"),
}
_KINDS = {"right": "not judged", "unjudged": "not judged", "lost": "lost", "wrong": "lost"}


def _kind(tried: Tried) -> str:
    if not tried.change or tried.correct == "yes":
        return "right"
    return _KINDS.get(tried.state, "undecided")


def charts(tuning: Tuning) -> Iterator[Chart]:
    shown = [each for each in tuning.candidates if each.ratio and each.memory]
    if not shown[1:] or tuning.goal == "memory":
        return
    (scale, unit), front = unit_for((each.memory or 0 for each in shown), "B"), on_front(tuning)
    rows: list[dict[str, Any]] = [
        {"speed": 1 / (each.ratio or 1), "memory": (each.memory or 0) / scale, "size": 160 if each in front else 50,
         "quality": _kind(each),
         "name": "use" if each.change == tuning.change else "",
         "told": f"{in_words(each.change)}: {times_better(each.ratio or 1, tuning.goal)}"}
        for each in shown
    ]  # fmt: skip
    present = [name for name in _LOOKS if any(row["quality"] == name for row in rows)]
    looks = {
        channel: {"field": "quality", "scale": {"domain": present, "range": [_LOOKS[name][at] for name in present]}}
        for at, channel in enumerate(("color", "shape"))
    }
    place = {"x": axis("speed", "times as fast as what you have"), "y": axis("memory", f"peak memory ({unit})")}
    size = {"size": {"field": "size", "type": "quantitative", "scale": None}}
    marks = (
        layer("point", {**place, **looks, **size, **TOLD}, filled=True),
        layer("text", {**place, "text": {"field": "name"}}, dy=-13),
    )
    note = "No other candidate is better than a large mark in speed, memory and quality at once."
    yield Chart("front", "Speed, memory and quality", drawn(rows, *marks), note)
