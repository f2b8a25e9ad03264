"""The report of a model behind a queue: the latency of its requests, and where they wait."""

from __future__ import annotations

from infermeter.core.analysis.summary import what_is_timed
from infermeter.core.spec.record import Result
from infermeter.core.text.digits import number
from infermeter.report.columns import (
    Columns,
    mean_wait_column,
    memory_cell,
    metric_column,
    metric_of,
    or_status,
    percentile_column,
    rate_column,
    sample_count_column,
    uncertainty_column,
)
from infermeter.report.workload import WorkloadReport


def _gathered_batch_cell(result: Result) -> str:
    """Return how many requests were gathered into one call, or an empty cell if the queue does not batch them."""
    batch_size = metric_of(result, "batch_size").value
    if batch_size and (result.setup or {}).get("most_gathered", 1) > 1:
        return number(batch_size, 2)
    return ""


_MAIN_COLUMNS: Columns = {
    "requests/s": or_status(rate_column("throughput", "requests/s")),
    "latency": metric_column("latency"),
    "+/-": uncertainty_column("latency"),
    "p95": percentile_column("latency", "p95"),
    "p99": percentile_column("latency", "p99"),
    "memory": memory_cell,
    "n": sample_count_column("latency"),
}
_STAGE_COLUMNS: Columns = {
    "queueing": mean_wait_column("queueing"),
    "service": mean_wait_column("service"),
    "dispatch": mean_wait_column("dispatch"),
    "gathered": _gathered_batch_cell,
}


class QueueReport(WorkloadReport):
    """Shows the requests to a model behind a queue by their rate, their latency and its stages."""

    position = 30

    def recognizes(self, result: Result) -> bool:
        """Return whether a result's samples are requests that went through a queue."""
        return what_is_timed(result) == "request"

    def tables(self) -> list[Columns]:
        """Return the columns of the main figures, and of the stages of a request."""
        return [_MAIN_COLUMNS, _STAGE_COLUMNS]

    def first_screen_columns(self) -> Columns:
        """Return the main columns, with the time that a request waits and the time that it is served."""
        return {**_MAIN_COLUMNS, "queueing": _STAGE_COLUMNS["queueing"], "service": _STAGE_COLUMNS["service"]}
