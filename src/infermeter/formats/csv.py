"""Writes CSV with one row a result, in base SI units. A candidate's row holds its comparison too."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from infermeter.core.spec.record import Comparison, Metric, Record, Result, flat_case
from infermeter.core.text.digits import option_value_text

_LATENCY_STATISTICS = ("low", "high", "mean", "stdev", "min", "max", "p50", "p90", "p95", "p99")
_LAYER_SETUP_KEYS = ("type", "arguments", "input_shapes", "output_shapes", "bound")
_QUALITY_FIELDS = ("verdict", "metric", "inputs", "baseline", "candidate", "drop", "low", "high", "agreement")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?(e[-+]?\d+)?")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
#: A spreadsheet shows a cell that begins with this as text, and never runs it.
_TEXT_MARK = "'"
_CRLF = "\r\n"


def write(record: Record) -> str:
    """Return a record as CSV, with a row for each result."""
    return as_csv(flat_rows(record), columns=("id", "kind", "name", "status"), line_end=_CRLF)


def flat_rows(record: Record) -> list[dict[str, Any]]:
    """Return each result as a flat dictionary of its case, its metrics and, for a candidate, its comparisons."""
    rows = {result.id: _result_fields(result) for result in record.results}
    for comparison in record.comparisons:
        if comparison.candidate in rows:
            rows[comparison.candidate].update(_comparison_fields(comparison))
    return list(rows.values())


def _result_fields(result: Result) -> dict[str, Any]:
    """Return a result's columns: its identity, its case, a layer's setup, its metrics, any error, and its findings."""
    fields: dict[str, Any] = {"id": result.id, "kind": result.kind, "name": result.name, "status": result.status}
    for key, value in flat_case(result.case).items():
        fields.setdefault(key, value)
    setup = result.setup or {}
    fields.update({key: setup[key] for key in _LAYER_SETUP_KEYS if key in setup})
    for name, metric in result.metrics.items():
        fields.update(_metric_fields(name, metric))
    if result.error:
        fields.update(error_kind=result.error.kind, error_message=result.error.message)
    fields["findings"] = " ".join(finding.code for finding in result.findings)
    return fields


def _metric_fields(name: str, metric: Metric) -> dict[str, Any]:
    """Return a metric's columns, whose names end in the unit. Only latency gets columns for all its statistics."""
    value_column = f"{name}_{metric.unit.replace('/', '_per_')}".rstrip("_")
    fields: dict[str, Any] = {value_column: metric.value}
    if metric.basis:
        fields[f"{name}_basis"] = metric.basis
    if name == "latency":
        fields.update({f"latency_{statistic}_s": getattr(metric, statistic) for statistic in _LATENCY_STATISTICS})
        fields["latency_count"] = metric.count
    return fields


def _comparison_fields(comparison: Comparison) -> dict[str, Any]:
    """Return the columns that a comparison adds to its candidate's row. Any metric but latency prefixes its own."""
    prefix = "" if comparison.metric == "latency" else f"{comparison.metric}_"
    fields = {
        "baseline": comparison.baseline,
        "outputs": comparison.outputs,
        f"{prefix}ratio": comparison.ratio,
        f"{prefix}ratio_low": comparison.low,
        f"{prefix}ratio_high": comparison.high,
        f"{prefix}verdict": comparison.verdict,
        "correct": comparison.correct,
        "correct_reason": comparison.correct_reason,
    }
    if comparison.quality:
        fields.update({f"quality_{name}": getattr(comparison.quality, name) for name in _QUALITY_FIELDS})
    return fields


def as_csv(rows: list[dict[str, Any]], columns: Sequence[str] = (), line_end: str = "\n") -> str:
    """Return rows as CSV that is safe in a spreadsheet. The header has `columns`, then any others that a row has."""
    header = list(dict.fromkeys([*columns, *(column for row in rows for column in row)]))
    lines: list[list[Any]] = [header]
    lines += [[row.get(column) for column in header] for row in rows]
    buffer = io.StringIO()
    # The writer quotes a cell that holds any character of its line end. So it gets both, and each end is then replaced.
    writer = csv.writer(buffer, lineterminator=_CRLF)
    for values in lines:
        writer.writerow(map(_safe_cell, values))
        buffer.seek(buffer.tell() - len(_CRLF))
        buffer.write(line_end)
        buffer.truncate()
    return buffer.getvalue()


def _safe_cell(value: Any) -> Any:
    """Return a value for a CSV cell. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if value is None or type(value) in (int, float):
        return value
    text = option_value_text(value).replace("\0", "")
    if _looks_like_formula(text) and not _NEGATIVE_NUMBER.fullmatch(text):
        return _TEXT_MARK + text
    return text


def as_it_was(cell: str) -> str:
    """Return a cell that was read from CSV without the apostrophe that kept it from being run as a formula."""
    if cell.startswith(_TEXT_MARK) and _looks_like_formula(cell):
        return cell.removeprefix(_TEXT_MARK)
    return cell


def _looks_like_formula(text: str) -> bool:
    """Return whether text begins like a spreadsheet formula, after any apostrophes and white space."""
    text = text.lstrip(_TEXT_MARK)
    return text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS)
