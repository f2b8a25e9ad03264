"""The answer in one sentence, where nothing is compared."""

from __future__ import annotations

from infermeter.core.analysis.summary import achieved_rate, what_is_timed
from infermeter.core.spec.record import Metric, Result
from infermeter.core.text.digits import number, quantity
from infermeter.report.columns import format_metric, has_useless_interval
from infermeter.report.labels import Labels
from infermeter.report.page import Line
from infermeter.report.phrases import capitalize_first, plural
from infermeter.report.workload import workload_reports


def headline(results: list[Result], labels: Labels) -> Line:
    """Return the sentence that says how fast the results are, or that none could be measured."""
    if not results:
        return Line("Nothing was measured.", "title")
    working = [result for result in results if result.status == "ok"]
    if not working:
        return Line("Nothing could be measured.", "bad")
    clause = _speed_clause(working)
    if not clause:
        return Line(f"{len(working)} {plural('result', len(working))}, without a latency.", "title")
    if len(working) > 1:
        return Line(f"Over {len(working)} cases, {clause}.", "title")
    if len(results) > 1:
        return Line(f"Only {labels.short_name(working[0]) or working[0].name} ran: {clause}.", "title")
    return Line(f"{capitalize_first(clause)}.", "title")


def _speed_clause(results: list[Result]) -> str | None:
    """Return how fast the results are, in a workload's own words or else by their latency. None means no figure."""
    for report in workload_reports():
        if clause := report.speed_clause(results):
            return clause
    clause = latency_clause(results)
    if not clause:
        return None
    has_one_unit = len({achieved_rate(result, "throughput").unit for result in results}) == 1
    if has_one_unit and (throughput := format_range(results, "throughput")):
        clause += f", for {throughput}"
    return clause


def latency_clause(results: list[Result]) -> str | None:
    """Return how long one sample takes, as in `a call takes 2.0 ms`, or None if no result has a latency."""
    latency = format_range(results, "latency")
    if not latency:
        return None
    timed = what_is_timed(results[0])
    noun = "request" if timed == "server" else timed
    return f"a {noun} takes {latency}"


def format_range(results: list[Result], name: str) -> str:
    """Format a metric over the results that have it: its lowest to its highest value, or a single one's value."""
    metrics = [metric for result in results if (metric := achieved_rate(result, name)).value]
    if not metrics:
        return ""
    metrics.sort(key=lambda metric: metric.value or 0)
    lowest = metrics[0]
    if len(metrics) == 1:
        return _format_with_interval(lowest) if lowest.unit == "s" else format_metric(lowest)
    # Times and sizes may differ in their prefix, so both ends need a unit. A rate's unit is given once.
    start = format_metric(lowest) if lowest.unit in ("s", "B") else number(lowest.value or 0)
    return f"{start} to {format_metric(metrics[-1])}"


def _format_with_interval(metric: Metric) -> str:
    """Format a metric with its interval in brackets, if it has one that is narrow enough to be of use."""
    if not (metric.low and metric.high):
        return format_metric(metric)
    if has_useless_interval(metric):
        return f"{format_metric(metric)} (too few rounds for an interval)"
    return f"{format_metric(metric)} ({quantity(metric.low, metric.unit)} to {quantity(metric.high, metric.unit)})"
