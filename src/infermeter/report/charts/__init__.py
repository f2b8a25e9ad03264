"""A record's charts, as Vega-Lite specifications. Each appears only if the data has what it shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from infermeter.core.analysis.history import histories
from infermeter.core.spec.record import Record
from infermeter.report.charts.chart import Chart
from infermeter.report.charts.comparisons import compile_charts, ratio_charts
from infermeter.report.charts.history import history_charts
from infermeter.report.charts.latency import latency_charts
from infermeter.report.charts.side_by_side import side_by_side_charts
from infermeter.report.charts.sweeps import sweep_charts
from infermeter.report.labels import Labels
from infermeter.report.splitting import deciding_step, split_into_chapters, top_level_results, without_searches
from infermeter.report.workload import ChapterData, workload_reports
from infermeter.search.capacity.charts import capacity_charts
from infermeter.search.tuning.charts import tuning_charts

#: A record gets at most this many charts, as each takes about a tenth of a second to draw.
MAX_CHARTS = 36


def charts_by_chapter(record: Record, chapters: list[Record] | None = None) -> list[list[Chart]]:
    """Return a list of the whole record's charts, then a list for each chapter. Every chart gets a unique name."""
    if chapters is None:
        chapters = split_into_chapters(record)
    overall = list(history_charts(histories(without_searches(record))))
    chart_lists = [overall]
    remaining = MAX_CHARTS - len(overall)
    for chapter in chapters:
        fair_share = max(1, MAX_CHARTS // len(chapters))
        charts = list(islice(_chapter_charts(chapter), min(remaining, fair_share)))
        chart_lists.append(charts)
        remaining -= len(charts)
    return _number_repeated_names(chart_lists)


def count_charts(chapter: Record) -> int:
    """Return how many charts a chapter would have without any limit."""
    return sum(1 for _ in _chapter_charts(chapter))


def _chapter_charts(record: Record) -> Iterator[Chart]:
    """Yield a chapter's charts, the most important first. Each is built only when it is asked for."""
    if record.tuning:
        yield from tuning_charts(record.tuning)
    if record.tunings or record.bisections:
        record = deciding_step(record)
    top_level = top_level_results(record)
    if not top_level.results:
        return
    labels = Labels(top_level)
    labels.wrong_ids = {comparison.candidate for comparison in record.comparisons if comparison.correct == "no"}
    data = ChapterData(record, top_level, labels)
    reports = workload_reports()

    yield from capacity_charts(top_level, labels)
    yield from ratio_charts(record, labels)
    for report in reports:
        yield from report.comparison_charts(data)
    yield from compile_charts(record, labels)
    for report in reports:
        yield from report.breakdown_charts(data)
    has_sweep_chart = False
    for chart in sweep_charts(top_level, labels):
        has_sweep_chart = True
        yield chart
    for report in reports:
        yield from report.charts(data)
    yield from side_by_side_charts(top_level.results, labels, has_sweep_chart)
    yield from latency_charts(top_level.results, labels)


def _number_repeated_names(chart_lists: list[list[Chart]]) -> list[list[Chart]]:
    """Return the charts with a number after each name that has come before, as in `ratios-2`."""
    counts: Counter[str] = Counter()

    def numbered(chart: Chart) -> Chart:
        counts[chart.name] += 1
        if counts[chart.name] == 1:
            return chart
        return replace(chart, name=f"{chart.name}-{counts[chart.name]}")

    return [[numbered(chart) for chart in charts] for charts in chart_lists]
