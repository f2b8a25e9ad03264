"""Shows which layer loses accuracy, beside the time that it saves."""

from __future__ import annotations

import math
import shlex

from infermeter.core.spec.record import Comparison, Result, rows_by_parent
from infermeter.core.text.digits import number, quantity
from infermeter.report.columns import metric_of
from infermeter.report.page import Line, Section, Table, Tone
from infermeter.report.phrases import MAX_NAMED, title_at
from infermeter.report.workload import ChapterData
from infermeter.workloads.layers.folding import label_of
from infermeter.workloads.layers.rows import NOT_FINITE_REASON

_MAX_ROWS = 30
#: Float32 results differ by this relative error with the order of their sums.
_FLOAT32_ROUNDING_ERROR = 1e-5
_UNSURE_MARK = "?"


def error_sections(data: ChapterData) -> list[Section]:
    """Return a section for each model whose layers' outputs were compared with the baseline's."""
    record = data.record
    results = {result.id: result for result in record.results}
    time_changes = {
        comparison.candidate: comparison for comparison in record.comparisons if comparison.metric == "latency"
    }
    sections: list[Section] = []
    for model_id, all_rows in rows_by_parent(record).items():
        rows = [row for row in all_rows if "own_error" in row.metrics]
        if not rows or model_id not in results:
            continue
        model = results[model_id]
        shown = rows if data.view.unfold else _worst_rows_in_order(rows)
        largest = _rows_with_largest_error(rows)
        table = _error_table(shown, largest, time_changes)
        title = Line(title_at("Which layer loses accuracy", data.labels.full_name(model)), "title")
        sections.append([title, *_answer_lines(model, largest), table, *_legend_lines(rows, shown, table)])
    return sections


def _error_of(row: Result, metric_name: str = "own_error") -> float | None:
    """Return a layer's relative error. It is infinite if the output was not finite, and None if it was not measured."""
    metric = metric_of(row, metric_name)
    return math.inf if metric.reason == NOT_FINITE_REASON else metric.value


def _largest_error_first(rows: list[Result]) -> list[Result]:
    """Return the rows sorted by their own error, from the largest down."""
    return sorted(rows, key=lambda row: -(_error_of(row) or 0))


def _worst_rows_in_order(rows: list[Result]) -> list[Result]:
    """Return as many rows as the table holds: those with the largest errors, in the model's order."""
    worst_ids = {row.id for row in _largest_error_first(rows)[:_MAX_ROWS]}
    return [row for row in rows if row.id in worst_ids]


def _rows_with_largest_error(rows: list[Result]) -> list[Result]:
    """Return the layer with the largest error of its own, then those that may be as bad. Exact layers never count."""
    inexact = _largest_error_first([row for row in rows if (_error_of(row) or 0) > _FLOAT32_ROUNDING_ERROR])
    if not inexact:
        return []
    if not_finite := [row for row in inexact if _error_of(row) == math.inf]:
        return not_finite
    lower_bound = inexact[0].metrics["own_error"].low or 0.0
    return [row for row in inexact if (row.metrics["own_error"].high or math.inf) >= lower_bound]


def _answer_lines(model: Result, largest: list[Result]) -> list[Line]:
    """Return the sentence that names the layer with the largest error, and how to leave that layer unquantised."""
    if not largest:
        return [Line("No layer that was compared has an error of its own, beyond float32's rounding.")]
    worst, *rivals = largest
    text = f"{label_of(worst)} has the largest error of its own ({_format_error(_error_of(worst))})"
    if rivals:
        text += f", but not surely larger than that of {', '.join(map(label_of, rivals[:MAX_NAMED]))}"
    if len(rivals) > MAX_NAMED:
        text += f" and {len(rivals) - MAX_NAMED} more"
    lines = [Line(f"{text}.")]
    if model.case.get("quantize", "none") != "none" and worst.case.get("layer"):
        pattern = "|".join(filter(None, (model.case.get("keep_float"), worst.case["layer"])))
        lines.append(Line(f"To leave it unquantised, give this side keep-float={shlex.quote(pattern)}", "aside"))
    return lines


def _error_table(rows: list[Result], largest: list[Result], time_changes: dict[str, Comparison]) -> Table:
    """Return each layer's own and accumulated error and its saving in time. One that is surely the worst is marked."""
    table_rows = []
    tones: list[Tone] = []
    for row in rows:
        errors = [_format_error(_error_of(row, name)) for name in ("own_error", "accumulated_error")]
        table_rows.append([label_of(row), *errors, _time_saved_cell(time_changes.get(row.id))])
        tones.append("bad" if largest == [row] else "")
    return Table(["layer", "own error", "accumulated", "time saved"], table_rows, tones, keys=1, prose=("layer",))


def _format_error(error: float | None) -> str:
    """Format a relative error as a percentage, or as `-` if it was not measured."""
    if error is None:
        return "-"
    if error == math.inf:
        return "not finite"
    if not error:
        return "0"
    if error < _FLOAT32_ROUNDING_ERROR:
        return "<0.001%"
    digits = 3 if error >= 1 else 2
    return f"{number(100 * error, digits)}%"


def _time_saved_cell(change: Comparison | None) -> str:
    """Return the time that a candidate's layer saves, with a `?` if that is inconclusive, or `-` if it is unknown."""
    if not change or change.difference is None:
        return "-"
    text = quantity(-change.difference, "s", 2)
    return text + _UNSURE_MARK if change.verdict == "inconclusive" else text


def _legend_lines(rows: list[Result], shown: list[Result], table: Table) -> list[Line]:
    """Return the lines that explain the table of errors and its marks, and count the layers that it leaves out."""
    call_count = max(row.metrics["own_error"].count or 0 for row in rows)
    notes = [
        f"Errors are relative to the size of the baseline's output, and are means over {call_count} calls. "
        "For its own error a layer gets the baseline's input."
    ]
    if any(cells[-1].endswith(_UNSURE_MARK) for cells in table.rows):
        notes.append("? marks a change in time that is not sure.")
    for reason in dict.fromkeys(row.metrics["own_error"].reason for row in shown if _error_of(row) is None):
        notes.append(f"- marks a layer without an error: {reason}.")
    if len(shown) < len(rows):
        notes.append(f"{len(rows) - len(shown)} layers have smaller errors. --unfold lists them.")
    return [Line(note, "aside") for note in notes]
