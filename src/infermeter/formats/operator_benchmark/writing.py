"""Writing operator_benchmark's log, CSV and JSON. What was read from the same form is written back as it was."""

from __future__ import annotations

import json
import re
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Record, Result
from infermeter.errors import UsageError
from infermeter.formats.csv import as_csv
from infermeter.formats.operator_benchmark import KEY_BY_COLUMN, LOG_BANNER
from infermeter.formats.operator_benchmark.entries import to_entry
from infermeter.formats.reading.values import as_list, as_object
from infermeter.report.columns import metric_of

_NO_OPERATORS_MESSAGE = "operator-benchmark holds operators, and there is none here. Use infermeter ops."


def check_cases(cases: list[Case]) -> None:
    """Raise `UsageError` unless the cases are operators."""
    if cases[0].workload != "op":
        raise UsageError(_NO_OPERATORS_MESSAGE)


def losses(record: Record, name: str) -> list[str]:
    """Return a warning for each result that is left out. Skipped cases share one."""
    written_ids = {result.id for result in _timed_operators(record)}
    messages = []
    skipped = 0
    for result in record.results:
        if result.id in written_ids:
            continue
        if result.status == "skipped":
            skipped += 1
        else:
            reason = "it failed" if result.error else "the format holds operators"
            messages.append(f"{result.name} is left out: {reason}.")
    if skipped:
        messages.append(f"{skipped} cases were skipped, and are left out.")
    return messages


def _timed_operators(record: Record) -> list[Result]:
    """Return the operators' results that have a time. Raise `UsageError` if the record has no operator at all."""
    operators = [result for result in record.results if result.kind == "operator"]
    if not operators:
        raise UsageError(_NO_OPERATORS_MESSAGE)
    return [result for result in operators if metric_of(result, "latency").value]


def write_log(record: Record) -> str:
    """Return the record as the tool's console log, with a banner above each run and each tag."""
    label_by_run = {run.id: run.label for run in record.runs}
    lines = []
    previous: Result | None = None
    previous_tag = None
    for result in _timed_operators(record):
        entry = to_entry(result)
        begins_run = previous is None or previous.run != result.run
        if begins_run and (label := label_by_run.get(result.run or "")):
            lines.append(f"# {label}")
        if begins_run or entry.get("tag") != previous_tag:
            lines += [*LOG_BANNER, f"# Tag : {entry.get('tag')}", ""]
        lines += [*_log_lines(entry), ""]
        previous = result
        previous_tag = entry.get("tag")
    return "".join(" ".join(line.splitlines()) + "\n" for line in lines)


def _log_lines(entry: dict[str, Any]) -> list[str]:
    """Return the lines that the tool prints for one case."""
    lines = [f"# Benchmarking {entry.get('framework') or 'PyTorch'}: {entry.get('operator')}"]
    if entry.get("mode") is not None:
        lines.append(f"# Mode: {entry['mode']}")
    lines.append(f"# Name: {_name_without_direction(entry)}")
    if entry.get("input") is not None:
        lines.append(f"# Input: {entry['input']}")
    times = as_list(entry.get("times"))
    for index, time in enumerate(times):
        prefix = f"Run: {index}, " if len(times) > 1 else ""
        lines.append(f"{prefix}{_direction(entry)} Execution Time (us) : {_format_time(time)}")
    for key, label in (("memory", "Peak Memory (KB)"), ("bandwidth", "Memory Bandwidth (GB/s)")):
        value = entry.get(key)
        if isinstance(value, float):
            value = f"{value:.2f}"
        if value not in (None, ""):
            lines.append(f"{label} : {value}")
    return lines


def _format_time(microseconds: Any) -> str:
    """Format a time with three decimal places. One that was read with three or more keeps its spelling."""
    if isinstance(microseconds, str) and re.fullmatch(r"\d+\.\d{3,}", microseconds):
        return microseconds
    return f"{float(microseconds):.3f}"


def write_csv(record: Record) -> str:
    """Return the record as the tool's CSV."""
    rows = [_csv_row(result) for result in _timed_operators(record)]
    return as_csv(rows, [] if rows else list(KEY_BY_COLUMN))


def _csv_row(result: Result) -> dict[str, Any]:
    """Return the row that a result was read from, or else build one for it."""
    entry = to_entry(result)
    if original := as_object(entry.get("row")):
        return original
    is_backward = bool(entry.get("backward"))
    name = _name_without_direction(entry)
    memory = _float_or_none(entry.get("memory"))
    bandwidth = _float_or_none(entry.get("bandwidth"))
    cells = {
        "framework": "PyTorch",
        **entry,
        "name": f"{name}_BACKWARD" if is_backward else name,
        "backward": str(is_backward),
        "times": f"{_latency_microseconds(result):.6f}",
        "memory": f"{memory or 0.0:.6f}",  # the tool writes 0 for memory that it did not measure
        "bandwidth": "" if bandwidth is None else f"{bandwidth:.6f}",
    }
    return {column: cells.get(key) for column, key in KEY_BY_COLUMN.items()}


def write_json(record: Record) -> str:
    """Return the record as the tool's JSON."""
    objects = []
    for result in _timed_operators(record):
        entry = to_entry(result)
        objects += as_list(entry.get("json")) or [_json_object(result, entry)]
    return json.dumps(objects, indent=4) + "\n"


def _json_object(result: Result, entry: dict[str, Any]) -> dict[str, Any]:
    """Build a result's object for the tool's JSON, in which each input is also a key of its own."""
    inputs = {**as_object(result.case.get("params")), "device": result.case.get("device")}
    return {
        **{name: str(value) for name, value in inputs.items() if value is not None},
        "test_name": entry.get("name"),
        "input_config": entry.get("input"),
        "runtime": entry.get("mode"),
        "run": _direction(entry),
        "latency": _latency_microseconds(result),
        "latency unit": "us",
        "peak memory": _float_or_none(entry.get("memory")),
        "memory unit": "KB",
        "memory bandwidth": _float_or_none(entry.get("bandwidth")),
        "memory bandwidth unit": "GB/s",
    }


def _name_without_direction(entry: dict[str, Any]) -> str:
    """Return an entry's name without the `_BACKWARD` that only the CSV adds."""
    return str(entry.get("name")).removesuffix("_BACKWARD")


def _direction(entry: dict[str, Any]) -> str:
    """Return `Forward` or `Backward`."""
    return "Backward" if entry.get("backward") else "Forward"


def _latency_microseconds(result: Result) -> float:
    """Return a result's latency in microseconds."""
    return (result.metrics["latency"].value or 0.0) * 1e6


def _float_or_none(value: Any) -> float | None:
    """Return a number or its text as a float, and anything else as None."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
