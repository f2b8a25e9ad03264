"""The report of operators: their table with its legend, the machine's ceilings, and the cases that were skipped."""

from __future__ import annotations

import re
from collections import Counter
from functools import partial
from typing import Any

from infermeter.core.spec.record import Result, flat_case
from infermeter.core.text.digits import option_value_text, quantity
from infermeter.core.text.operator_params import TENSOR_PATTERN, operator_words
from infermeter.report.ceilings import bound_cell, ceilings_lines
from infermeter.report.columns import (
    Columns,
    counter_column,
    metric_column,
    metric_of,
    or_status,
    rate_column,
    share_column,
    uncertainty_column,
)
from infermeter.report.headline import latency_clause
from infermeter.report.page import Line, Page, Section
from infermeter.report.phrases import join_nonempty, plural
from infermeter.report.workload import ChapterData, WorkloadReport

_COLUMNS: Columns = {
    "share": share_column("share"),
    "calls": counter_column("calls"),
    "time": or_status(metric_column("latency")),
    "+/-": uncertainty_column("latency"),
    "on device": metric_column("device_time"),
    "GB/s": rate_column("bandwidth", "B/s", scale=1e-9, digits=2),
    "GFLOP/s": rate_column("flop_rate", "FLOP/s", scale=1e-9, digits=2),
    "bound": bound_cell,
}


class OperatorReport(WorkloadReport):
    """Shows operators by their time, and by how near they come to the machine's peak rates."""

    position = 40

    def recognizes(self, result: Result) -> bool:
        """Return whether a result is that of an operator."""
        return result.kind == "operator"

    def displayed_case(self, result: Result) -> dict[str, Any]:
        """Return an operator's case with all its parameters under one key, as operators have few of them in common."""
        case = dict(result.case)
        if not isinstance(case.get("params"), dict):
            return flat_case(case)
        operator = option_value_text(case.pop("operator", ""))
        if case.pop("direction", None) == "backward":
            operator += " backward"
        parameters = operator_words(case.pop("params"))
        source_model = (result.setup or {}).get("from")
        if source_model:
            shorten = partial(_short_tensor, case.get("dtype"))
            parameters = re.sub(rf"(?:\w+=)?{TENSOR_PATTERN.pattern}", shorten, parameters)
        displayed = {"operator": operator, "parameters": parameters, **flat_case(case)}
        if source_model:
            displayed["model"] = source_model
        return displayed

    def tables(self) -> list[Columns]:
        """Return the columns of the operators' only table."""
        return [_COLUMNS]

    def first_screen_columns(self) -> Columns:
        """Return the same columns as the details have."""
        return _COLUMNS

    def legend(self, results: list[Result]) -> list[Line]:
        """Return one line that explains the loop's overhead, the shares and the bounds, as far as they appear."""
        sentences = []
        overheads = [seconds for result in results if (seconds := metric_of(result, "loop_overhead").value)]
        if overheads:
            ends = dict.fromkeys(quantity(seconds, "s", 2) for seconds in (min(overheads), max(overheads)))
            sentences.append(f"Times include the loop's own cost, of {' to '.join(ends)} a call.")
        if any((result.setup or {}).get("from") for result in results):
            sentences.append("Shares are of the model's time in operators, as timed inside it.")
            sentences.append("Times are of one call alone.")
        if any(bound_cell(result) for result in results):
            sentences.append("The percentage is how much of this machine's peak rate it reaches.")
        return [Line(" ".join(sentences), "aside")] if sentences else []

    def speed_clause(self, results: list[Result]) -> str | None:
        """Return how long the operators take, without the throughput that a model's headline adds."""
        return latency_clause(results) if self.recognizes(results[0]) else None

    def sections_after_tables(self, data: ChapterData) -> Page:
        """Return a section with each distinct set of ceilings that the operators were judged against."""
        operators = filter(self.recognizes, data.top_level.results)
        lines = [line for result in operators for line in ceilings_lines(result)]
        return [list(dict.fromkeys(lines))]

    def notes(self, data: ChapterData) -> Section:
        """Return the cases that were skipped: for each reason, how many there were, and their names."""
        skipped = [result for result in data.record.results if not result.parent and result.status == "skipped"]
        section: Section = []
        for reason, name_counts in _count_names_by_reason(skipped).items():
            case_count = sum(name_counts.values())
            names = [name if count == 1 else f"{name} ({count})" for name, count in name_counts.items()]
            section.append(Line(f"{case_count} {plural('case', case_count)} skipped. {reason}", "doubt"))
            section.append(Line(", ".join(names), "aside", 1))
        return section


def _short_tensor(case_dtype: Any, tensor: re.Match[str]) -> str:
    """Describe a tensor that a model passed to an operator by its shape, with its dtype only if that is unusual."""
    dtype, bracketed_sizes, strides = tensor.group(1, 2, 3)
    text = bracketed_sizes[1:-1].replace(",", "x") or "scalar"
    if dtype != case_dtype:
        text = f"{dtype}:{text}"
    if strides:
        text += "(strided)"
    return text


def _count_names_by_reason(skipped: list[Result]) -> dict[str, Counter[str]]:
    """Group skipped results by their error message, and count the cases of each operator and side."""
    counts_by_reason: dict[str, Counter[str]] = {}
    for result in skipped:
        reason = result.error.message if result.error else ""
        name = join_nonempty(" ", [result.case.get("operator", result.name), result.change])
        counts_by_reason.setdefault(reason, Counter())[name] += 1
    return counts_by_reason
