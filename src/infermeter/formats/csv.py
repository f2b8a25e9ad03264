"""One row a result, in base SI units. A candidate's row holds its comparison too."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from infermeter.core.spec.record import Record, Result, flat_case
from infermeter.core.text.digits import setting

_STATISTICS = ("low", "high", "mean", "stdev", "min", "max", "p50", "p90", "p95", "p99", "count")
_OF_A_LAYER = ("type", "arguments", "input_shapes", "output_shapes", "bound")
_OF_QUALITY = ("verdict", "metric", "inputs", "baseline", "candidate", "drop", "low", "high", "agreement")
_NEGATIVE = re.compile(r"-\d+(\.\d+)?(e[-+]?\d+)?")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _row(result: Result) -> dict[str, Any]:
    row: dict[str, Any] = {"id": result.id, "kind": result.kind, "name": result.name, "status": result.status}
    row.update({key: value for key, value in flat_case(result.case).items() if key not in row})
    row.update({key: result.setup[key] for key in _OF_A_LAYER if key in result.setup} if result.setup else {})
    for name, metric in result.metrics.items():
        column = f"{name}_{metric.unit.replace('/', '_per_')}".rstrip("_")
        row[column] = metric.value
        row.update({f"{name}_basis": metric.basis} if metric.basis else {})
        if name == "latency":
            row.update(
                {f"{name}_{each}" + ("" if each == "count" else "_s"): getattr(metric, each) for each in _STATISTICS}
            )
    if result.error:
        row.update(error_kind=result.error.kind, error_message=result.error.message)
    row["findings"] = " ".join(finding.code for finding in result.findings)
    return row


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if value is None or type(value) in (int, float):
        return value
    text = setting(value).replace("\0", "")
    return "'" + text if _is_formula(text.lstrip("'")) and not _NEGATIVE.fullmatch(text) else text


def _is_formula(text: str) -> bool:
    return text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS)


def as_it_was(cell: str) -> str:
    """Without the mark that kept it from being a formula."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell.lstrip("'")) else cell


def as_csv(rows: list[dict[str, Any]], columns: Sequence[str] = (), line_end: str = "\n") -> str:
    """The columns are these, and all that any row has."""
    names = list(dict.fromkeys([*columns, *(column for row in rows for column in row)]))
    lines = [map(_cell, names), *([_cell(row.get(name)) for name in names] for row in rows)]
    text = io.StringIO()
    table = csv.writer(text)
    for cells in lines:  # written with both line ends, so that a cell with either is quoted
        table.writerow(cells)
        text.seek(text.tell() - 2)
        text.write(line_end)
        text.truncate()
    return text.getvalue()


def flat_rows(record: Record) -> list[dict[str, Any]]:
    rows = {result.id: _row(result) for result in record.results}
    for each in record.comparisons:
        prefix = "" if each.metric == "latency" else f"{each.metric}_"
        fields = {
            "ratio": each.ratio,
            "ratio_low": each.low,
            "ratio_high": each.high,
            "verdict": each.verdict,
        }
        row = rows.get(each.candidate, {})
        row.update(baseline=each.baseline, outputs=each.outputs, **{prefix + name: v for name, v in fields.items()})
        row.update(correct=each.correct, correct_reason=each.correct_reason)
        row.update({f"quality_{name}": getattr(each.quality, name) for name in _OF_QUALITY} if each.quality else {})
    return list(rows.values())


def write(record: Record) -> str:
    return as_csv(flat_rows(record), ("id", "kind", "name", "status"), "\r\n")
