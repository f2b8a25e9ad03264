"""Which layer loses accuracy, beside the time that it saves."""

from __future__ import annotations

import math
import shlex

from infermeter.core.spec.record import Comparison, Record, Result, rows_by_parent
from infermeter.core.spec.settings import View
from infermeter.core.text.digits import number, quantity
from infermeter.report.columns import NONE
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section, Table, Tone
from infermeter.workloads.layers.folding import label_of
from infermeter.workloads.layers.rows import NOT_FINITE

_MOST_ROWS = 30
_ERRORS = ("own_error", "accumulated_error")
# Float32 results differ by this much with the order of their sums.
_ROUNDING = 1e-5


def error_of(row: Result, name: str = "own_error") -> float | None:
    metric = row.metrics.get(name, NONE)
    return math.inf if metric.reason == NOT_FINITE else metric.value


def largest_errors(rows: list[Result]) -> list[Result]:
    """The layer with the largest error of its own, then those whose interval reaches its. None, if all are exact."""
    ranked = sorted((row for row in rows if (error_of(row) or 0) > _ROUNDING), key=lambda row: -(error_of(row) or 0))
    if not ranked or error_of(ranked[0]) == math.inf:
        return [row for row in ranked if error_of(row) == math.inf]
    floor = ranked[0].metrics["own_error"].low or 0.0
    return [row for row in ranked if (row.metrics["own_error"].high or math.inf) >= floor]


def _percent(error: float | None) -> str:
    if error is None or error == math.inf:
        return "-" if error is None else "not finite"
    return "0" if not error else "<0.001%" if error < _ROUNDING else f"{number(100 * error, 2 + (error >= 1))}%"


def _saved(change: Comparison | None) -> str:
    if not change or change.difference is None:
        return "-"
    return quantity(-change.difference, "s", 2) + "?" * (change.verdict == "inconclusive")


def _answer(whole: Result, largest: list[Result]) -> list[Line]:
    if not largest:
        return [Line("No layer that was compared has an error of its own, beyond float32's rounding.")]
    first, others = largest[0], [label_of(row) for row in largest[1:]]
    told = f"{label_of(first)} has the largest error of its own ({_percent(error_of(first))})"
    rest = ", ".join(others[:3]) + f" and {len(others) - 3} more" * (len(others) > 3)
    lines = [Line(f"{told}, but not surely larger than that of {rest}." if others else f"{told}.")]
    if whole.case.get("quantize", "none") != "none" and first.case.get("layer"):
        pattern = "|".join(filter(None, (whole.case.get("keep_float"), first.case["layer"])))
        lines.append(Line(f"To leave it unquantised, give this side keep-float={shlex.quote(pattern)}", "aside"))
    return lines


def error_sections(record: Record, labels: Labels, view: View) -> list[Section]:
    changes = {each.candidate: each for each in record.comparisons if each.metric == "latency"}
    wholes, sections = {result.id: result for result in record.results}, []
    for parent, every in rows_by_parent(record).items():
        rows = [row for row in every if "own_error" in row.metrics]
        if not rows or parent not in wholes:
            continue
        worst = {row.id for row in sorted(rows, key=lambda row: -(error_of(row) or 0))[:_MOST_ROWS]}
        shown, largest = [row for row in rows if view.unfold or row.id in worst], largest_errors(rows)
        cells = [
            [label_of(row), *(_percent(error_of(row, name)) for name in _ERRORS), _saved(changes.get(row.id))]
            for row in shown
        ]
        tones: list[Tone] = ["bad" if [row] == largest else "" for row in shown]
        count = max(row.metrics["own_error"].count or 0 for row in rows)
        reasons = dict.fromkeys(row.metrics["own_error"].reason for row in shown if error_of(row) is None)
        notes = [
            f"Errors are relative to the size of the baseline's output, and are means over {count} calls. For its own "
            "error a layer gets the baseline's input.",
            *(["? marks a change in time that is not sure."] * any(each[-1].endswith("?") for each in cells)),
            *(f"- marks a layer without an error: {reason}." for reason in reasons),
            *([f"{len(rows) - len(shown)} layers have smaller errors. --unfold lists them."] * (shown != rows)),
        ]
        words = labels.words(wholes[parent])
        section: Section = [
            Line(f"Which layer loses accuracy{words and ', at ' + words}", "title"),
            *_answer(wholes[parent], largest),
            Table(["layer", "own error", "accumulated", "time saved"], cells, tones, 1, ("layer",)),
            *(Line(note, "aside") for note in notes),
        ]
        sections.append(section)
    return sections
