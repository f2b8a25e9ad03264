"""Computes a side's metrics from its trace."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

from infermeter.core.analysis.leaks import growth
from infermeter.core.analysis.totals import totals_by_round
from infermeter.core.analysis.uneven import uneven_calls_finding
from infermeter.core.spec import registry
from infermeter.core.spec.case import replicas
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.record import Block, Metric
from infermeter.core.spec.settings import SamplingSettings
from infermeter.core.stats import quantiles
from infermeter.core.stats.describe import SAMPLES_FOR_PERCENTILE, deviation, percentile
from infermeter.core.stats.intervals import Estimate, across_processes, from_logs
from infermeter.core.stats.totals import log_means, mean_of

if TYPE_CHECKING:  # `show` needs this module, and is quicker without the messages that a trace imports.
    from infermeter.core.spec.trace import Trace

#: Stopping when the interval is narrow favours runs whose spread is small by luck. Computing the interval with this
#: share of the error rate makes up for that.
_ALPHA_SHARE_AFTER_STOPPING = 0.5
_ENERGY_PARTS = ("cpu", "ram", "gpu")


def trace_metrics(
    trace: Trace, batch: int | None, sampling_settings: SamplingSettings, confidence: float
) -> dict[str, Metric]:
    """Return the metrics that every side has: times, throughput, memory and energy. A call handles `batch` samples."""
    latency = timing_metric(trace.blocks, confidence)
    mean = mean_latency(trace.blocks, confidence)
    # A rate from the typical call would be one that uneven calls never reach.
    is_uneven = uneven_calls_finding(trace.blocks, mean) or any(block.inputs for block in trace.blocks)
    counted = "samples" if batch else "calls"
    metrics = {
        "latency": latency,
        MEAN: mean,
        "throughput": rate_metric(mean if is_uneven else latency, batch or 1, f"{counted}/s"),
        "warmup": _warmup_metric(trace.blocks),
    }
    for name, values in trace.readings.items():
        metrics[name] = replace(_metric_of_readings(values, registry.metric(name).unit), cached=trace.cached.get(name))
    if leak := growth(trace.blocks):
        metrics["memory_growth"] = Metric(round(leak.bytes_a_call), "B", source=leak.place)

    is_on_device = trace.used.get("device", "cpu") != "cpu"
    reasons_if_missing = {
        "weight_memory": "a plain callable does not show its weights",
        "peak_device_memory": "the runtime tells no peak" if is_on_device else "the case ran on the CPU",
        **trace.reasons,
    }
    for name, reason in reasons_if_missing.items():
        if name not in metrics:
            metrics[name] = Metric(None, registry.metric(name).unit, reason)
    metrics["rest_memory"] = _memory_beside_weights(metrics, is_on_device)

    assert latency.mean
    metrics["energy"] = _energy_metric(trace, sampling_settings, latency.mean, confidence)
    if sampling_settings.energy:
        metrics["efficiency"] = rate_metric(metrics["energy"], batch or 1, f"{counted}/J")
    return metrics


def count_samples_per_call(case: dict[str, Any]) -> int | None:
    """Return how many samples one call handles over all its replicas, or None if the case has no batch size."""
    batch: int | None = case.get("batch")
    return batch * replicas(case) if batch else None


def by_round(blocks: Iterable[Block], phase: str = "timed") -> dict[int, list[float]]:
    """Return the samples of one phase, grouped by the round in which they were taken."""
    rounds: dict[int, list[float]] = {}
    for block in blocks:
        if block.phase == phase and block.values:
            rounds.setdefault(block.round, []).extend(block.values)
    return rounds


def latency_estimate(blocks: Iterable[Block], confidence: float) -> Estimate:
    """Return the median of the timed samples, with an interval that holds across processes."""
    rounds = by_round(blocks).values()
    ordered = sorted(value for values in rounds for value in values)
    alpha = (1 - confidence) * _ALPHA_SHARE_AFTER_STOPPING
    estimate = across_processes(median(ordered), [median(values) for values in rounds], alpha)
    # Where calls have two speeds, the rounds' medians can agree by luck, so the interval also covers that by ranks.
    by_ranks = quantiles.of_samples(ordered, 50, alpha)
    if estimate.low and estimate.high and by_ranks.low and by_ranks.high:
        return Estimate(estimate.value, min(estimate.low, by_ranks.low), max(estimate.high, by_ranks.high))
    return estimate


def mean_latency(blocks: list[Block], confidence: float) -> Metric:
    """Return the mean time of a call, with an interval from the means of the rounds."""
    totals = list(totals_by_round(blocks).values())
    estimate = from_logs(log_means(totals), (1 - confidence) * _ALPHA_SHARE_AFTER_STOPPING)
    return Metric(
        mean_of(totals),
        "s",
        statistic="mean",
        low=estimate.low,
        high=estimate.high,
        confidence=confidence if estimate.low else None,
        count=sum(len(block.values) for block in blocks if block.phase == "timed"),
        values=[seconds / calls for seconds, calls in totals],
    )


def timing_metric(blocks: list[Block], confidence: float) -> Metric:
    """Return the median of the timed samples as a metric, with its interval and their percentiles."""
    ordered = sorted(value for values in by_round(blocks).values() for value in values)
    estimate = latency_estimate(blocks, confidence)
    unsupported = [f"p{percent}" for percent, needed in SAMPLES_FOR_PERCENTILE.items() if len(ordered) < needed]
    return replace(
        _summary_metric(ordered, "s"),
        low=estimate.low,
        high=estimate.high,
        confidence=confidence if estimate.low else None,
        p50=estimate.value,
        p90=percentile(ordered, 90),
        p95=percentile(ordered, 95),
        p99=percentile(ordered, 99),
        processes=len({block.process for block in blocks if block.phase == "timed"}),
        unsupported=unsupported or None,
    )


def rate_metric(cost: Metric, amount: float, unit: str) -> Metric:
    """Return an amount divided by a cost as a metric with an interval, such as samples a second or samples a joule."""

    def rate(value: float | None) -> float | None:
        return amount / value if value else None

    return Metric(
        rate(cost.value),
        unit,
        reason=cost.reason,
        statistic=cost.statistic,
        low=rate(cost.high),
        high=rate(cost.low),
        confidence=cost.confidence,
        mean=rate(cost.mean),
        basis=cost.basis,
    )


def _summary_metric(values: list[float], unit: str) -> Metric:
    """Return the median of the values as a metric, with their mean, deviation and range, but with no interval."""
    return Metric(
        median(values),
        unit,
        statistic="median",
        mean=fmean(values),
        stdev=deviation(values) if len(values) > 1 else None,
        min=min(values),
        max=max(values),
        count=len(values),
    )


def _metric_of_readings(values: list[float], unit: str, confidence: float | None = None) -> Metric:
    """Return the median of one reading from each process. Bytes get their maximum, and others an interval if asked."""
    metric = Metric(median(values), unit, statistic="median", count=len(values), values=list(values))
    if unit == "B":
        return replace(metric, value=round(median(values)), max=max(values))
    if confidence is None:
        return metric
    estimate = across_processes(median(values), values, 1 - confidence)
    return replace(metric, low=estimate.low, high=estimate.high, confidence=confidence)


def _warmup_metric(blocks: list[Block]) -> Metric:
    """Return the time of a warm-up call as a metric, which has no value if there was no warm-up."""
    values = [value for values in by_round(blocks, "warmup").values() for value in values]
    return _summary_metric(values, "s") if values else Metric(None, "s", reason="--warmup 0 left it out")


def _memory_beside_weights(metrics: dict[str, Metric], is_on_device: bool) -> Metric:
    """Return the peak memory less the weights, on the device or the host, whichever holds the weights."""
    peak = metrics.get("peak_device_memory" if is_on_device else "peak_memory")
    weights = metrics["weight_memory"]
    if not peak or peak.value is None or weights.value is None:
        peak_reason = peak.reason if peak else None
        return Metric(None, "B", reason=weights.reason or peak_reason or "the runtime tells no device peak")
    if peak.value <= weights.value:
        return Metric(None, "B", reason="not all the weights were resident, so the peak cannot be split")
    return Metric(peak.value - weights.value, "B")


def _computing_part(trace: Trace) -> str:
    """Return the part of the machine that ran the side's model: `gpu` or `cpu`."""
    return "gpu" if str(trace.used.get("device")).startswith("cuda") else "cpu"


def _metered_parts(trace: Trace) -> list[str]:
    """Return the parts of the machine whose energy was read for this side."""
    return [part for part in _ENERGY_PARTS if f"{part}_energy" in trace.readings]


def measured_joules(trace: Trace) -> list[float]:
    """Return the joules of a call in each pass, summed over the parts of the machine that were metered.

    It is empty unless the part that ran the model is among them. Otherwise the processor's joules alone would pass
    for the energy of a model that ran on the GPU.
    """
    parts = _metered_parts(trace)
    if _computing_part(trace) not in parts:
        return []
    return [sum(joules) for joules in zip(*(trace.readings[f"{part}_energy"] for part in parts))]


def _energy_metric(trace: Trace, sampling_settings: SamplingSettings, mean_seconds: float, confidence: float) -> Metric:
    """Return the energy of a call: as measured, or else estimated from `--watts`, or else with a reason for none."""
    if not sampling_settings.energy:
        return Metric(None, "J", reason="not asked for; add --energy")
    if joules := measured_joules(trace):
        metric = _metric_of_readings(joules, "J", confidence)
        return replace(metric, basis="measured", source="+".join(_metered_parts(trace)))
    if sampling_settings.watts:
        return Metric(
            sampling_settings.watts * mean_seconds,
            "J",
            basis="estimated",
            source=f"{sampling_settings.watts:g} W x mean latency",
        )
    reason = trace.reasons[f"{_computing_part(trace)}_energy"]
    return Metric(None, "J", reason=f"{reason}; --watts gives an estimate")
