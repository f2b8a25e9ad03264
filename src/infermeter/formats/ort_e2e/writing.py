"""Writing the CSV of `benchmark_e2e.py`. A complete row that was read from such a file is written back as it was."""

from __future__ import annotations

from typing import Any

from infermeter.core.spec.case import DEFAULT_NEW_TOKENS, Case
from infermeter.core.spec.record import Record, Result
from infermeter.errors import UsageError
from infermeter.formats.csv import as_csv
from infermeter.formats.ort_e2e import FORMAT, PHASES
from infermeter.formats.reading.record_parts import source_entry
from infermeter.formats.reading.values import as_object
from infermeter.report.columns import metric_of


def check_cases(cases: list[Case]) -> None:
    """Raise `UsageError` unless the cases are local generations of one length."""
    _single_length({case.new_tokens or DEFAULT_NEW_TOKENS for case in cases if case.workload == "generate"})


def losses(record: Record, name: str) -> list[str]:
    """Return a warning for each result that gets no row, and one if some rows cannot be told apart."""
    messages = []
    sizes = []
    for result in record.results:
        if not _fits(result):
            reason = "it failed" if result.status == "failed" else "the format needs every phase of a local generation"
            messages.append(f"{result.name} has no row: {reason}.")
        elif not result.source:
            sizes.append((result.case["batch"], result.case["prompt_tokens"]))
    if len(set(sizes)) < len(sizes):
        sides = ", ".join(dict.fromkeys(result.change or "baseline" for result in record.results))
        messages.append(f"No column tells rows of one size apart. They are in the order measured ({sides}).")
    return messages


def write(record: Record) -> str:
    """Return the record as the tool's CSV. Imported rows keep their order, and ours follow by batch size."""
    lengths = {result.case["new_tokens"] for result in record.results if result.case.get("new_tokens")}
    if not lengths and any(result.error for result in record.results):
        lengths = {DEFAULT_NEW_TOKENS}  # a case that failed early may not have learnt its length
    header = _header(_single_length(lengths))
    spelling = {name.lower(): name for name in header}
    results = sorted(filter(_fits, record.results), key=lambda result: 0 if result.source else result.case["batch"])
    rows = []
    for result in results:
        if original := _original_row(result):
            rows.append({spelling.get(name.lower(), name): cell for name, cell in original.items()})
        else:
            rows.append(dict(zip(header, _cells(result))))
    return as_csv(rows, header)


def _single_length(lengths: set[int]) -> int:
    """Return the only number of new tokens, which the header names. Raise `UsageError` if there is not just one."""
    if len(lengths) == 1:
        return next(iter(lengths))
    problem = f"these have {', '.join(map(str, sorted(lengths)))} new tokens" if lengths else "there is none here"
    raise UsageError(f"ort-e2e holds local generations of one length, and {problem}. Use --format csv.")


def _header(new_tokens: int) -> list[str]:
    """Return the column names for generations of this length."""
    columns = ["Batch Size", "Prompt Length"]
    for phase in ("Prompt Processing", "Sampling", "First Token Generated"):
        columns += [f"{phase} Latency (ms)", f"{phase} Throughput (tps)"]
    for count in (new_tokens // 2, new_tokens):
        columns.append(f"Average Latency of First {count} Tokens Generated (ms)")
        columns.append(f"Average Throughput of First {count} Tokens Generated (tps)")
    return [*columns, "Wall-Clock Latency (s)", "Wall-Clock Throughput (tps)"]


def _cells(result: Result) -> list[float]:
    """Return a result's figures in the header's order. The last rate counts prompt tokens too, as the tool's does."""
    batch = result.case["batch"]
    prompt_tokens = result.case["prompt_tokens"]
    prefill, *steps, wall_clock = (result.metrics[phase].mean or 0.0 for phase in PHASES)
    cells = [batch, prompt_tokens, prefill * 1e3, batch * prompt_tokens / prefill]
    for seconds in steps:
        cells += [seconds * 1e3, batch / seconds]
    return [*cells, wall_clock, batch * (prompt_tokens + result.case["new_tokens"]) / wall_clock]


def _original_row(result: Result) -> dict[str, Any]:
    """Return the row that a result was read from if it has all the tool's columns, and otherwise an empty dict."""
    new_tokens = result.case.get("new_tokens")
    if type(new_tokens) is not int:
        return {}
    row = as_object(source_entry(result, FORMAT))
    is_complete = {name.lower() for name in _header(new_tokens)} <= {name.lower() for name in row}
    return row if is_complete else {}


def _fits(result: Result) -> bool:
    """Return whether there is a value for every column of a result's row."""
    if _original_row(result):
        return True
    has_all_phases = all(metric_of(result, phase).mean for phase in PHASES)
    return has_all_phases and {"batch", "prompt_tokens", "new_tokens"} <= result.case.keys()
