"""A record's charts, as Vega-Lite specifications. Each appears only if the data has what it shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from infermeter.core.analysis.history import histories
from infermeter.core.spec.record import Record
from infermeter.report.charts import comparisons, history, latency, sweeps
from infermeter.report.charts.chart import Chart
from infermeter.report.labels import Labels
from infermeter.report.view import chapters, last_step, top_level_results, without_searches
from infermeter.search.capacity import charts as load
from infermeter.search.tuning import charts as tuning
from infermeter.workloads.layers import charts as layers

# Each takes about a tenth of a second to draw.
MOST_CHARTS = 36


def _of_chapter(record: Record) -> Iterator[Chart]:
    if record.tunings or record.bisections:
        yield from tuning.charts(record.tuning) if record.tuning else ()
        record = last_step(record)
    wholes = top_level_results(record)
    if wholes.results:
        labels = Labels(wholes)
        labels.wrong = {each.candidate for each in record.comparisons if each.correct == "no"}
        yield from load.charts(wholes, labels)
        yield from comparisons.charts(record, labels)
        yield from layers.charts(record, labels)
        yield from sweeps.charts(wholes, labels)
        yield from latency.charts(wholes, labels)


def count_of(chapter: Record) -> int:
    return sum(1 for _ in _of_chapter(chapter))


def charts_by_chapter(record: Record, parts: list[Record] | None = None) -> list[list[Chart]]:
    """The first list is of the whole record. A name that comes again is numbered."""
    parts = chapters(record) if parts is None else parts
    found = [list(history.charts(histories(without_searches(record))))]
    left = MOST_CHARTS - len(found[0])
    for part in parts:
        found.append(list(islice(_of_chapter(part), min(left, max(1, MOST_CHARTS // len(parts))))))
        left -= len(found[-1])
    seen: Counter[str] = Counter()

    def numbered(chart: Chart) -> Chart:
        seen[chart.name] += 1
        return replace(chart, name=f"{chart.name}-{seen[chart.name]}") if seen[chart.name] > 1 else chart

    return [list(map(numbered, each)) for each in found]
