"""Reads the numbers that charts plot from a result, and names them."""

from __future__ import annotations

from infermeter.core.spec.metrics import METRICS
from infermeter.core.spec.record import Result
from infermeter.report.columns import metric_of

#: A chart's title has room for longer names than a table's header.
_LONG_LABELS = {"ttft": "time to first token", "peak_memory": "peak memory", "peak_device_memory": "peak GPU memory"}


def metric_label(name: str) -> str:
    """Return the words by which charts name a built-in metric."""
    return _LONG_LABELS.get(name) or METRICS[name].label


def metric_value(result: Result, name: str) -> float:
    """Return the value of a result's metric, or 0 if it is missing or negative."""
    return max(0.0, metric_of(result, name).value or 0.0)


def option_value(result: Result, key: str) -> float:
    """Return the value of a numeric case option such as `batch`, or 0 unless it is a positive number."""
    value = result.case.get(key)
    return value if isinstance(value, (int, float)) and value > 0 else 0
