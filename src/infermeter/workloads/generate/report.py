"""The report of a generation: its tables, its headline, and its chart of step times."""

from __future__ import annotations

from collections.abc import Iterable
from statistics import median
from typing import TYPE_CHECKING

from infermeter.core.analysis.summary import what_is_timed
from infermeter.core.spec.record import Result
from infermeter.core.text.digits import number, quantity
from infermeter.report.columns import (
    Column,
    Columns,
    memory_cell,
    metric_column,
    metric_of,
    or_status,
    percentile_column,
    rate_column,
    sample_count_column,
    uncertainty_column,
)
from infermeter.report.headline import format_range
from infermeter.report.workload import ChapterData, WorkloadReport

if TYPE_CHECKING:
    from infermeter.report.charts.chart import Chart

_QUARTERS = 4


def _mean_time_column(name: str) -> Column:
    """Return a column that shows the mean of a time, where the usual column shows its median."""

    def cell(result: Result) -> str:
        seconds = metric_of(result, name).mean
        return "" if seconds is None else quantity(seconds, "s")

    return cell


def _steps_by_quarter_cell(result: Result) -> str:
    """Return the median decode step of each quarter of a generation, in milliseconds, if each has two steps or more."""
    steps = metric_of(result, "decode_step").by_position or []
    if len(steps) < 2 * _QUARTERS:
        return ""
    edges = [len(steps) * quarter // _QUARTERS for quarter in range(_QUARTERS + 1)]
    return " ".join(number(median(steps[start:end]) * 1e3) for start, end in zip(edges, edges[1:]))


_MAIN_COLUMNS: Columns = {
    "TTFT": or_status(metric_column("ttft")),
    "prompt tok/s": rate_column("prefill_throughput", "tokens/s"),
    "step": metric_column("decode_step"),
    "+/-": uncertainty_column("decode_step"),
    "decode tok/s": rate_column("decode_throughput", "tokens/s"),
    "output tok/s": rate_column("output_throughput", "tokens/s"),
    "whole": metric_column("latency"),
    "n": sample_count_column("latency"),
}
_PHASE_COLUMNS: Columns = {
    "tokenise": metric_column("tokenize"),
    "prefill": metric_column("prefill"),
    "first step": metric_column("first_decode_step"),
    "sampling": metric_column("sampling"),
    "cache": metric_column("cache_memory"),
    "memory": metric_column("peak_memory"),
}
_STEP_COLUMNS: Columns = {
    "step p90": percentile_column("decode_step", "p90"),
    "p99": percentile_column("decode_step", "p99"),
    "mean": _mean_time_column("decode_step"),
    "first half": _mean_time_column("decode_step_first_half"),
    "ms by quarter": _steps_by_quarter_cell,
}
#: The first screen leaves these columns of the main table to the details.
_DETAIL_HEADERS = ("+/-", "output tok/s", "n")


class GenerateReport(WorkloadReport):
    """Shows a generation by its time to the first token and its rate of decoding."""

    position = 10

    def recognizes(self, result: Result) -> bool:
        """Return whether a result is a generation that was timed token by token, which `generate_arg` rules out."""
        return what_is_timed(result) == "generation" and "generate_arg" not in result.case

    def tables(self) -> list[Columns]:
        """Return the columns of the main figures, of the phases of a generation, and of its decode steps."""
        return [_MAIN_COLUMNS, _PHASE_COLUMNS, _STEP_COLUMNS]

    def first_screen_columns(self) -> Columns:
        """Return the most important of the main columns, and the peak memory of the device that holds the model."""
        columns = {header: column for header, column in _MAIN_COLUMNS.items() if header not in _DETAIL_HEADERS}
        return {**columns, "memory": memory_cell}

    def speed_clause(self, results: list[Result]) -> str | None:
        """Return when the first token comes and how fast decoding is, for a server too. None means no such figures."""
        clauses = []
        if first_token := format_range(results, "ttft"):
            clauses.append(f"the first token comes after {first_token}")
        elif prefill := format_range(results, "prefill"):
            clauses.append(f"the prompt takes {prefill}")
        if decode_rate := format_range(results, "decode_throughput"):
            clauses.append(f"it decodes at {decode_rate}")
        return ", and ".join(clauses) or None

    def charts(self, data: ChapterData) -> Iterable[Chart]:
        """Return the chart of the decode step's time against its position."""
        from infermeter.workloads.generate.charts import step_by_position_charts

        return step_by_position_charts(data.top_level.results, data.labels)
