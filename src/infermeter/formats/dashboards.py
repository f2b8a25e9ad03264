"""What services that follow benchmarks from commit to commit take in: github-action-benchmark and Bencher."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from infermeter.core.spec.record import Metric, Record, Result

# The phases of setting up are left out: they would raise alarms at every cold cache.
_COSTS = ("latency", "prefill", "ttft", "decode_step", "device_time", "peak_memory", "peak_device_memory", "energy")
_RATES = ("throughput", "prefill_throughput", "decode_throughput", "output_throughput", "goodput")
_LONGEST_NAME = 1024


def _named(record: Record, names: tuple[str, ...]) -> Iterator[tuple[str, Result, dict[str, Metric]]]:
    """A name that comes again is numbered, as both services know a series by it."""
    seen: Counter[str] = Counter()
    for result in record.results:
        seen[result.name] += 1
        name = result.name + f" #{seen[result.name]}" * (seen[result.name] > 1)
        if len(name) > _LONGEST_NAME:
            name = name[: _LONGEST_NAME - 16] + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]
        if metrics := {
            key: result.metrics[key] for key in names if key in result.metrics and result.metrics[key].value
        }:
            yield name, result, metrics


def _action(record: Record, names: tuple[str, ...]) -> str:
    entries = []
    for name, _, metrics in _named(record, names):
        for key, metric in metrics.items():
            # Its charts print a few places only, and a unit must not change between runs.
            scale, unit = {"s": (1e3, "ms"), "B": (1e-6, "MB")}.get(metric.unit, (1.0, metric.unit))
            entry: dict[str, Any] = {"name": f"{name} {key}", "unit": unit, "value": (metric.value or 0) * scale}
            if metric.low is not None and metric.high is not None:
                entry["range"] = f"± {(metric.high - metric.low) / 2 * scale:.3g}"
            if metric.statistic:
                entry["extra"] = metric.statistic + (f" of {metric.count}" if metric.count else "")
            entries.append(entry)
    return json.dumps(entries, indent=1) + "\n"


def write_smaller(record: Record) -> str:
    return _action(record, _COSTS)


def write_bigger(record: Record) -> str:
    return _action(record, _RATES)


def write_bencher(record: Record) -> str:
    """Bencher's own `latency` is in nanoseconds, so every time is."""

    def measure(metric: Metric) -> dict[str, float]:
        figures = {"value": metric.value, "lower_value": metric.low, "upper_value": metric.high}
        return {key: each * (1e9 if metric.unit == "s" else 1) for key, each in figures.items() if each is not None}

    found = _named(record, (*_COSTS, *_RATES))
    document = {name: {key.replace("_", "-"): measure(each) for key, each in own.items()} for name, _, own in found}
    return json.dumps(document, indent=1) + "\n"


def losses(record: Record, name: str) -> list[str]:
    wanted = _RATES if name.endswith("bigger") else _COSTS if name.startswith("github") else (*_COSTS, *_RATES)
    kept = {result.id for _, result, _ in _named(record, wanted)}
    left = (each for each in record.results if each.id not in kept and not each.parent)
    return [
        f"{each.name} is left out: it {'has no such figure' if each.status == 'ok' else each.status}." for each in left
    ]
