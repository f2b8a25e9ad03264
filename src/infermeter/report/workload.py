"""The part of the report that depends on the workload."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from infermeter.core.spec import registry
from infermeter.core.spec.built_in import WORKLOAD_FOLDERS
from infermeter.core.spec.parts import import_named
from infermeter.core.spec.record import Record, Result, flat_case
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.report.columns import (
    Columns,
    metric_column,
    or_status,
    percentile_column,
    rate_column,
    sample_count_column,
    uncertainty_column,
    uneven_mean_cell,
)
from infermeter.report.page import Line, Page, Section

if TYPE_CHECKING:
    from infermeter.report.charts.chart import Chart
    from infermeter.report.labels import Labels

_CALL_COLUMNS: Columns = {
    "latency": or_status(metric_column("latency")),
    "+/-": uncertainty_column("latency"),
    "mean": uneven_mean_cell,
    "p90": percentile_column("latency", "p90"),
    "p99": percentile_column("latency", "p99"),
    "samples/s": rate_column("throughput", "samples/s"),
    "calls/s": rate_column("throughput", "calls/s"),
    "memory": metric_column("peak_memory"),
    "n": sample_count_column("latency"),
}


@dataclass(frozen=True)
class ChapterData:
    """What the sections and charts of one chapter are made from."""

    #: This holds all the chapter's results, with the rows of layers and the cases that were skipped.
    record: Record
    #: This is the same record without those rows and skipped cases.
    top_level: Record
    labels: Labels
    view: View = PLAIN_VIEW


@dataclass(frozen=True)
class Answer:
    """The sentences that answer the user's question, and the tables that the first screen shows under them."""

    sentences: Section
    figures: Page


class WorkloadReport:
    """The report of a plain call. A workload that needs another names a subclass in its declaration.

    A stored or foreign record may not name its workload. So every report is asked about every chapter, recognises its
    results by their content, and returns nothing where there are none. Import charts inside the methods that return
    them, so that showing a table does not load them.
    """

    #: Reports appear on a page in the order of this number. The built-in ones have lower numbers than the default.
    position: int = 100

    def recognizes(self, result: Result) -> bool:
        """Return whether a top-level result belongs in this report's tables.

        Where several reports recognise it, the last one on the page gets it. Where none does, it is a plain call.
        """
        return False

    def displayed_case(self, result: Result) -> dict[str, Any]:
        """Return the options by which one of this report's results is named, as a flat dictionary."""
        return flat_case(result.case)

    def tables(self) -> list[Columns]:
        """Return the columns of each table that `--details` shows of this report's results, the main table first."""
        return [_CALL_COLUMNS]

    def first_screen_columns(self) -> Columns:
        """Return the columns of the one table that the first screen shows of this report's results."""
        return {**self.tables()[0], "GPU memory": metric_column("peak_device_memory")}

    def legend(self, results: list[Result]) -> list[Line]:
        """Return the lines that explain this report's columns, given all the top-level results of a chapter."""
        return []

    def speed_clause(self, results: list[Result]) -> str | None:
        """Return how fast these working results are, as a clause for the headline, or None to give their latency."""
        return None

    def answer(self, data: ChapterData) -> Answer | None:
        """Return what replaces the headline and the main table where nothing is compared, or None to keep those."""
        return None

    def comparison_answer(self, data: ChapterData) -> Answer | None:
        """Return what replaces the usual answer of a comparison, with its notes on correctness; or None to keep it."""
        return None

    def correctness_sections(self, data: ChapterData) -> Page:
        """Return the workload's own evidence on correctness, which every page shows right below the answer."""
        return []

    def verdict_sections(self, data: ChapterData) -> Page:
        """Return the sections that follow the verdicts of comparisons, on the first screen and in the details."""
        return []

    def sections_before_tables(self, data: ChapterData) -> Page:
        """Return the sections that `--details` shows before the tables of results."""
        return []

    def sections_after_tables(self, data: ChapterData) -> Page:
        """Return the sections that `--details` shows after the tables of results."""
        return []

    def notes(self, data: ChapterData) -> Section:
        """Return the doubts that come before the findings, on the first screen and in the details."""
        return []

    def comparison_charts(self, data: ChapterData) -> Iterable[Chart]:
        """Return the charts that explain a comparison. They follow the chart of ratios."""
        return ()

    def breakdown_charts(self, data: ChapterData) -> Iterable[Chart]:
        """Return the charts that show where the time goes. They come before the charts of sweeps."""
        return ()

    def charts(self, data: ChapterData) -> Iterable[Chart]:
        """Return the workload's other charts. They follow the charts of sweeps."""
        return ()


_CALL_REPORT = WorkloadReport()


@cache
def workload_reports() -> tuple[WorkloadReport, ...]:
    """Return one report of each class that a workload declares, in page order, with that of a plain call first."""
    reports: dict[type, WorkloadReport] = {}
    for workload in registry.workloads().values():
        try:
            report: WorkloadReport = import_named(workload.report)()
        except Exception as error:
            if workload.name in WORKLOAD_FOLDERS:
                raise
            # Every report is loaded for every record, so a broken plug-in must not keep all results from being shown.
            warnings.warn(f"The report of the plug-in {workload.name} cannot be used: {error!r}.", stacklevel=1)
            continue
        if type(report) is not WorkloadReport:
            reports.setdefault(type(report), report)
    return (_CALL_REPORT, *sorted(reports.values(), key=lambda report: report.position))


def report_for(result: Result) -> WorkloadReport:
    """Return the report in whose tables a top-level result is shown."""
    for report in reversed(workload_reports()):
        if report.recognizes(result):
            return report
    return _CALL_REPORT
