"""The report of a server: its tables of latency and throughput, and its charts under load."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from infermeter.core.analysis.summary import what_is_timed
from infermeter.core.spec.record import Result
from infermeter.report.columns import (
    Columns,
    counter_column,
    metric_column,
    or_status,
    percentile_column,
    rate_column,
    uncertainty_column,
)
from infermeter.report.page import Line, Page, Tone
from infermeter.report.workload import ChapterData, WorkloadReport
from infermeter.report.worst_inputs import worst_inputs_section

if TYPE_CHECKING:
    from infermeter.report.charts.chart import Chart

_LATENCY_COLUMNS: Columns = {
    "TTFT": or_status(metric_column("ttft")),
    "+/-": uncertainty_column("ttft"),
    "p99": percentile_column("ttft", "p99"),
    "first turn": metric_column("first_turn_ttft"),
    "later turns": metric_column("later_turn_ttft"),
    "a token": metric_column("decode_step"),
    "token p99": percentile_column("decode_step", "p99"),
    "whole": metric_column("latency"),
    "whole p99": percentile_column("latency", "p99"),
}
_THROUGHPUT_COLUMNS: Columns = {
    "output tok/s": rate_column("output_throughput", "tokens/s"),
    "total tok/s": rate_column("total_throughput", "tokens/s"),
    "a stream": rate_column("decode_throughput", "tokens/s"),
    "gap": metric_column("token_gap"),
    "gap p99": percentile_column("token_gap", "p99"),
    "requests/s": rate_column("throughput", "requests/s"),
    "goodput": rate_column("goodput", "requests/s"),
    "sent": counter_column("requests"),
    "failed": counter_column("failed_requests"),
    "cut": counter_column("cut_streams"),
    "memory": metric_column("peak_memory"),
}
#: For each verdict on the answers under load, its heading and its tone.
_UNDER_LOAD: dict[str, tuple[str, Tone]] = {
    "yes": ("The answers hold under load", "good"),
    "no": ("The answers break under load", "bad"),
    "unknown": ("It is unknown whether the answers hold under load", "doubt"),
}
_MAX_LISTS_OF_INPUTS = 2


class ServeReport(WorkloadReport):
    """Shows a server's requests by their latency and their throughput."""

    position = 20

    def recognizes(self, result: Result) -> bool:
        """Return whether a result's samples are requests to a server."""
        return what_is_timed(result) == "server"

    def tables(self) -> list[Columns]:
        """Return the columns of the table of latency, and of the table of throughput."""
        return [_LATENCY_COLUMNS, _THROUGHPUT_COLUMNS]

    def first_screen_columns(self) -> Columns:
        """Return the columns of latency, with the main rates and the number of failed requests."""
        extra_headers = ("output tok/s", "requests/s", "goodput", "failed")
        return {**_LATENCY_COLUMNS, **{header: _THROUGHPUT_COLUMNS[header] for header in extra_headers}}

    def correctness_sections(self, data: ChapterData) -> Page:
        """Return whether each server's answers hold under load, and the worst of those that may not."""
        checked = [(result, result.under_load) for result in data.top_level.results if result.under_load]
        lines = []
        worst_inputs: Page = []
        for result, under_load in checked:
            name = data.labels.full_name(result) if len(data.top_level.results) > 1 else ""
            heading, tone = _UNDER_LOAD[under_load.correct]
            lines.append(Line(f"{heading}{f' for {name}' if name else ''}. {under_load.sentence}", tone))
            if under_load.correct != "yes" and under_load.quality and under_load.quality.worst:
                title = f"Where {name or 'it'} differs most under load"
                worst_inputs.append(worst_inputs_section(title, under_load.quality, ("alone", "under load")))
        return [[Line("Answers under load", "title"), *lines], *worst_inputs[:_MAX_LISTS_OF_INPUTS]] if lines else []

    def charts(self, data: ChapterData) -> Iterable[Chart]:
        """Return the charts of latency against throughput as the load rises."""
        from infermeter.workloads.serve.charts import under_load_charts

        return under_load_charts(data.top_level, data.labels)
