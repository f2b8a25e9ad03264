"""Writes results for services that follow benchmarks from commit to commit: github-action-benchmark and Bencher."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from infermeter.core.spec.record import Metric, Record, Result

#: For these metrics, smaller is better. The phases of setting up are left out: every cold cache would raise an alarm.
_COSTS = ("latency", "prefill", "ttft", "decode_step", "device_time", "peak_memory", "peak_device_memory", "energy")
#: For these metrics, bigger is better.
_RATES = ("throughput", "prefill_throughput", "decode_throughput", "output_throughput", "goodput")
_MAX_NAME_LENGTH = 1024
_NAME_HASH_LENGTH = 16
#: These are the factor and the unit in which github-action-benchmark gets each base unit. Its charts print only a few
#: decimal places, and a unit must not change between runs.
_ACTION_UNITS = {"s": (1e3, "ms"), "B": (1e-6, "MB")}


def write_smaller(record: Record) -> str:
    """Return the times, memory and energy as JSON for github-action-benchmark's `customSmallerIsBetter`."""
    return _write_action_benchmark(record, _COSTS)


def write_bigger(record: Record) -> str:
    """Return the throughputs as JSON for github-action-benchmark's `customBiggerIsBetter`."""
    return _write_action_benchmark(record, _RATES)


def write_bencher(record: Record) -> str:
    """Return the costs and the rates as JSON in the Bencher Metric Format."""
    document = {}
    for series_name, _, metrics in _named_series(record, _COSTS + _RATES):
        document[series_name] = {name.replace("_", "-"): _bencher_measure(metric) for name, metric in metrics.items()}
    return json.dumps(document, indent=1) + "\n"


def losses(record: Record, name: str) -> list[str]:
    """Return a warning for each top-level result that has none of the metrics which the named format holds."""
    metric_names: tuple[str, ...]
    if name.endswith("bigger"):
        metric_names = _RATES
    elif name.startswith("github"):
        metric_names = _COSTS
    else:
        metric_names = _COSTS + _RATES
    written_ids = {result.id for _, result, _ in _named_series(record, metric_names)}
    warnings = []
    for result in record.results:
        if result.id not in written_ids and not result.parent:
            reason = "has no such figure" if result.status == "ok" else result.status
            warnings.append(f"{result.name} is left out: it {reason}.")
    return warnings


def _named_series(record: Record, metric_names: tuple[str, ...]) -> Iterator[tuple[str, Result, dict[str, Metric]]]:
    """Yield each result that has a value for any of these metrics, with a unique name and those metrics.

    Both services know a series by its name. So a name that comes again is numbered, and a long one ends in a hash.
    """
    name_counts: Counter[str] = Counter()
    for result in record.results:
        name_counts[result.name] += 1
        series_name = result.name
        if name_counts[result.name] > 1:
            series_name += f" #{name_counts[result.name]}"
        if len(series_name) > _MAX_NAME_LENGTH:
            digest = hashlib.sha256(series_name.encode(errors="replace")).hexdigest()
            series_name = series_name[: _MAX_NAME_LENGTH - _NAME_HASH_LENGTH] + digest[:_NAME_HASH_LENGTH]
        metrics = {name: metric for name in metric_names if (metric := result.metrics.get(name)) and metric.value}
        if metrics:
            yield series_name, result, metrics


def _write_action_benchmark(record: Record, metric_names: tuple[str, ...]) -> str:
    """Return the JSON that github-action-benchmark reads, with an entry for each of these metrics of each result."""
    entries = []
    for series_name, _, metrics in _named_series(record, metric_names):
        entries += [_action_entry(f"{series_name} {name}", metric) for name, metric in metrics.items()]
    return json.dumps(entries, indent=1) + "\n"


def _action_entry(name: str, metric: Metric) -> dict[str, Any]:
    """Return one metric as an entry of github-action-benchmark, with its interval and statistic if it has them."""
    factor, unit = _ACTION_UNITS.get(metric.unit, (1.0, metric.unit))
    entry = {"name": name, "unit": unit, "value": (metric.value or 0) * factor}
    if metric.low is not None and metric.high is not None:
        entry["range"] = f"± {(metric.high - metric.low) / 2 * factor:.3g}"
    if metric.statistic:
        entry["extra"] = f"{metric.statistic} of {metric.count}" if metric.count else metric.statistic
    return entry


def _bencher_measure(metric: Metric) -> dict[str, float]:
    """Return a metric's value and bounds for Bencher. Its own `latency` is in nanoseconds, so every time is."""
    factor = 1e9 if metric.unit == "s" else 1
    values = {"value": metric.value, "lower_value": metric.low, "upper_value": metric.high}
    return {key: value * factor for key, value in values.items() if value is not None}
