"""The columns of result tables. A column is a function from a result to its cell, which is empty without a value."""

from __future__ import annotations

from collections.abc import Callable

from infermeter.core.analysis.summary import achieved_rate
from infermeter.core.analysis.verdicts import MAX_USEFUL_INTERVAL_FACTOR
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.record import Metric, Result
from infermeter.core.text.digits import half_width, number, parse_quantity, quantity, rough_percent, supported_digits

Column = Callable[[Result], str]
#: The columns of one table, by their headers.
Columns = dict[str, Column]

#: This follows a percentile for which there are too few samples.
TOO_FEW_SAMPLES_MARK = "?"
#: A table's one column for memory shows the first of these metrics that was measured.
MEMORY_METRICS = ("peak_device_memory", "peak_memory")
_MISSING_METRIC = Metric(None, "")
#: A mean wait that is shorter than this is rounding error, and is shown as 0.
_NEGLIGIBLE_SECONDS = 1e-8


def metric_of(result: Result, name: str) -> Metric:
    """Return a result's metric of this name, or a metric without a value if the result has none."""
    return result.metrics.get(name, _MISSING_METRIC)


def format_metric(metric: Metric | None) -> str:
    """Format a metric with its unit and the digits that it supports. `~` marks an estimate, and `(c)` a cache hit."""
    if metric is None or metric.value is None:
        return ""
    text = quantity(metric.value, metric.unit, supported_digits(metric))
    if metric.basis == "estimated":
        text = f"~{text}"
    if metric.cached:
        text += " (c)"
    return text


def has_useless_interval(metric: Metric) -> bool:
    """Return whether a metric has an interval that is too wide to be worth printing, as after very few rounds."""
    if not (metric.low and metric.high):
        return False
    return metric.high > MAX_USEFUL_INTERVAL_FACTOR * metric.low


def metric_column(name: str) -> Column:
    """Return a column that shows a metric's value with its unit."""
    return lambda result: format_metric(result.metrics.get(name))


def memory_cell(result: Result) -> str:
    """Return a result's peak memory: on its GPU if it ran on one, and otherwise on the host."""
    for name in MEMORY_METRICS:
        if (peak := metric_of(result, name)).value:
            return format_metric(peak)
    return ""


def or_status(column: Column) -> Column:
    """Return a column that shows `failed` or `skipped` for such results, and the given column's cell for others."""
    return lambda result: column(result) if result.status == "ok" else result.status


def uncertainty_column(name: str) -> Column:
    """Return a column that shows the half-width of a metric's interval, as a percentage of its value."""

    def cell(result: Result) -> str:
        share = half_width(metric_of(result, name))
        return "" if share is None else rough_percent(share)

    return cell


def percentile_column(name: str, percentile: str) -> Column:
    """Return a column that shows a percentile of a time, such as `p99`, with a `?` if it has too few samples."""

    def cell(result: Result) -> str:
        timing = metric_of(result, name)
        seconds = getattr(timing, percentile)
        if seconds is None:
            return ""
        has_too_few_samples = percentile in (timing.unsupported or ())
        text = quantity(seconds, "s", 2 if has_too_few_samples else 3)
        if timing.value and seconds >= timing.value:
            # Rounding must not put the percentile under the median beside it.
            text = max(text, format_metric(timing), key=lambda shown: parse_quantity(shown) or 0.0)
        return text + TOO_FEW_SAMPLES_MARK if has_too_few_samples else text

    return cell


def rate_column(name: str, unit: str, scale: float = 1.0, digits: int = 0) -> Column:
    """Return a column that shows a rate times `scale`, as a bare number. It is empty for a rate in another unit."""

    def cell(result: Result) -> str:
        rate = achieved_rate(result, name)
        if rate.value is None or rate.unit != unit:
            return ""
        text = number(rate.value * scale, digits or supported_digits(rate))
        return f"~{text}" if rate.basis == "estimated" else text

    return cell


def share_column(name: str) -> Column:
    """Return a column that shows a metric from 0 to 1 as a percentage."""

    def cell(result: Result) -> str:
        share = metric_of(result, name).value
        return "" if share is None else rough_percent(share)

    return cell


def counter_column(name: str) -> Column:
    """Return a column that shows a metric which counts things, such as requests. It is empty for a count of 0."""
    return lambda result: str(metric_of(result, name).value or "")


def sample_count_column(name: str) -> Column:
    """Return a column that shows how many samples a metric was computed from."""
    return lambda result: str(metric_of(result, name).count or "")


def mean_wait_column(name: str) -> Column:
    """Return a column that shows the mean time that a request spends in one stage, such as `queueing`."""

    def cell(result: Result) -> str:
        seconds = metric_of(result, name).mean
        if seconds is None:
            return ""
        return "0" if seconds < _NEGLIGIBLE_SECONDS else quantity(seconds, "s", 3)

    return cell


def has_uneven_calls(result: Result) -> bool:
    """Return whether a result has the finding that its mean and its median latency disagree."""
    return any(finding.code == "uneven_calls" for finding in result.findings)


def uneven_mean_cell(result: Result) -> str:
    """Return the mean latency of a result whose calls are uneven, and an empty cell for any other."""
    return format_metric(result.metrics.get(MEAN)) if has_uneven_calls(result) else ""
