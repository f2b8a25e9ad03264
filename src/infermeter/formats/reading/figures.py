"""Turning another tool's statistics and samples into one metric, with findings for what is doubtful about them."""

from __future__ import annotations

from statistics import fmean
from typing import Any

from infermeter.core.spec.record import Finding, Metric
from infermeter.core.stats.describe import SAMPLES_FOR_PERCENTILE, deviation, percentile
from infermeter.core.text.digits import quantity
from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.record_parts import NO_VALUE

_ASCENDING_STATISTICS = ("min", "p50", "p90", "p95", "p99", "max")
#: A stated statistic may differ from the samples' by this share, as files round, and estimate percentiles differently.
_RELATIVE_TOLERANCE = {"mean": 0.005, "min": 0.005, "max": 0.005, "p50": 0.02, "stdev": 0.02}

SINGLE_SAMPLE = Finding(
    "single_sample", "It rests on one number, so its spread is unknown. Measure it again to compare."
)


def timing_metric(
    importer: Importer, findings: list[Finding], label: str, scale: float, samples: list[float], **stated: Any
) -> Metric:
    """Return a metric in seconds from a file's samples and statistics, and append any doubts to `findings`.

    `stated` holds the file's statistics under the names of `Metric`'s fields, and `scale` converts them to seconds.
    `samples` are in seconds already. The metric's value is the median if that is known, and otherwise the mean.
    """
    count = importer.parse_count(stated.pop("count", None), f"the count of {label}")
    statistics: dict[str, Any] = {}
    for name, value in stated.items():
        seconds = importer.parse_number(value, f"{name} of {label}", scale)
        if seconds is not None and (seconds > 0 or name == "stdev"):
            statistics[name] = seconds
    if samples:
        are_samples_missing = count is not None and len(samples) < count
        if are_samples_missing:
            message = (
                f"Only {len(samples)} of the {count} samples of {label} are in the file, so its statistics are used."
            )
            findings.append(Finding("samples_missing", message))
        if not are_samples_missing or not statistics:
            statistics = _reconcile_with_samples(statistics, samples, label, findings)
            count = len(samples)
    findings += order_findings(statistics, label)
    if "p50" not in statistics and "mean" not in statistics:
        return NO_VALUE
    if count == 1:
        statistics.pop("stdev", None)
    has_median = "p50" in statistics
    return Metric(
        statistics["p50" if has_median else "mean"],
        "s",
        statistic="median" if has_median else "mean",
        count=count or None,
        unsupported=_unsupported_percentiles(statistics, count) or None,
        **statistics,
    )


def _unsupported_percentiles(statistics: dict[str, float], count: int | None) -> list[str]:
    """Return the percentiles in `statistics` that need more than `count` samples, or none if the count is unknown."""
    if not count:
        return []
    return [
        f"p{rank}" for rank, needed in SAMPLES_FOR_PERCENTILE.items() if f"p{rank}" in statistics and count < needed
    ]


def _reconcile_with_samples(
    stated: dict[str, float], samples: list[float], label: str, findings: list[Finding]
) -> dict[str, float]:
    """Return the file's statistics, completed from its samples.

    If one of them contradicts the samples, append a finding and return only the samples' statistics.
    """
    ordered = sorted(samples)
    count = len(samples)
    computed = {
        "mean": fmean(samples),
        "min": ordered[0],
        "max": ordered[-1],
        "stdev": deviation(samples) if count > 1 else 0.0,
        **{f"p{rank}": percentile(ordered, rank) for rank in (50, 90, 95, 99)},
    }
    # A stated deviation may be the population's, and a stated median either of the two middle samples.
    lowest = {**computed, "stdev": computed["stdev"] * (1 - 1 / count) ** 0.5, "p50": ordered[(count - 1) // 2]}
    highest = {**computed, "stdev": computed["stdev"] + 1e-4 * computed["mean"], "p50": ordered[count // 2]}
    for name, tolerance in _RELATIVE_TOLERANCE.items():
        low = lowest[name] * (1 - tolerance) - 1e-12
        high = highest[name] * (1 + tolerance)
        if name in stated and not low <= stated[name] <= high:
            message = (
                f"The file gives {quantity(stated[name], 's')} as {name} of {label}, "
                f"and its samples {quantity(computed[name], 's')}. The latter is used."
            )
            findings.append(Finding("disagrees", message))
            return computed
    return {**computed, **stated}


def order_findings(statistics: dict[str, Any], label: str) -> list[Finding]:
    """Return one finding if the statistics are in an impossible order, such as p99 under p90, and otherwise none."""
    present = [name for name in _ASCENDING_STATISTICS if statistics.get(name) is not None]
    pairs = list(zip(present, present[1:]))
    for lower, higher in (("min", "mean"), ("mean", "max")):
        if lower in statistics and higher in statistics:
            pairs.append((lower, higher))
    for lower, higher in reversed(pairs):
        if statistics[higher] < statistics[lower] - 1e-9 * abs(statistics[lower]):
            message = f"{higher} of {label} is under its {lower}, which no sample can give. Do not rely on either."
            return [Finding("percentile_order", message)]
    return []


def single_sample_findings(metric: Metric) -> list[Finding]:
    """Return one finding if the metric's value rests on a single sample, and otherwise none."""
    return [SINGLE_SAMPLE] if metric.value and metric.count == 1 else []
