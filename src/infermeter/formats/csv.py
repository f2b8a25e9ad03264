"""One row a result, in base SI units. A candidate's row holds its comparison too."""

from __future__ import annotations

import csv
import io
from typing import Any

from infermeter.digits import setting
from infermeter.record import Record, Result, flat_case

_STATISTICS = ("low", "high", "mean", "stdev", "min", "max", "p50", "p90", "p95", "p99", "count")
_OF_A_LAYER = ("type", "arguments", "input_shapes", "output_shapes", "bound")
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
    return "'" + text if text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS) else text


def write(record: Record) -> str:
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
    columns = list(dict.fromkeys(column for row in rows.values() for column in row)) or [
        "id",
        "kind",
        "name",
        "status",
    ]
    text = io.StringIO()
    csv.writer(text).writerows([map(_cell, columns), *([_cell(row.get(c)) for c in columns] for row in rows.values())])
    return text.getvalue()
