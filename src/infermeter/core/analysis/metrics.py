"""A side's metrics, from its trace."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean, median
from typing import Any

from infermeter.core.analysis.leaks import growth
from infermeter.core.analysis.totals import totals_by_round
from infermeter.core.analysis.uneven import uneven_calls
from infermeter.core.spec import registry
from infermeter.core.spec.case import replicas
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.record import Block, Metric
from infermeter.core.spec.settings import SamplingSettings
from infermeter.core.spec.trace import Trace
from infermeter.core.stats import quantiles
from infermeter.core.stats.describe import SAMPLES_FOR_PERCENTILE, deviation, percentile
from infermeter.core.stats.intervals import Estimate, across_processes, from_logs
from infermeter.core.stats.totals import log_means, mean_of

# Stopping when the interval is narrow favours runs whose spread is small by luck. Computing it with
# half the error makes up for that.
_STOPPING_ALLOWANCE = 0.5
_ENERGY_PARTS = ("cpu", "ram", "gpu")


def by_round(blocks: Iterable[Block], phase: str = "timed") -> dict[int, list[float]]:
    rounds: dict[int, list[float]] = {}
    for block in blocks:
        if block.phase == phase and block.values:
            rounds.setdefault(block.round, []).extend(block.values)
    return rounds


def latency_estimate(blocks: Iterable[Block], confidence: float) -> Estimate:
    rounds = by_round(blocks).values()
    ordered, alpha = sorted(value for values in rounds for value in values), (1 - confidence) * _STOPPING_ALLOWANCE
    estimate = across_processes(median(ordered), [median(values) for values in rounds], alpha)
    # Where calls have two speeds, the rounds' medians can agree by luck.
    ranks = quantiles.of_samples(ordered, 50, alpha)
    if estimate.low and estimate.high and ranks.low and ranks.high:
        return Estimate(estimate.value, min(estimate.low, ranks.low), max(estimate.high, ranks.high))
    return estimate


def mean_latency(blocks: list[Block], confidence: float) -> Metric:
    totals = list(totals_by_round(blocks).values())
    estimate = from_logs(log_means(totals), (1 - confidence) * _STOPPING_ALLOWANCE)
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


def _distribution(values: list[float], unit: str) -> Metric:
    return Metric(
        median(values),
        unit,
        statistic="median",
        mean=fmean(values),
        stdev=deviation(values) if values[1:] else None,
        min=min(values),
        max=max(values),
        count=len(values),
    )


def timing(blocks: list[Block], confidence: float) -> Metric:
    ordered = sorted(value for values in by_round(blocks).values() for value in values)
    estimate = latency_estimate(blocks, confidence)
    return replace(
        _distribution(ordered, "s"),
        low=estimate.low,
        high=estimate.high,
        confidence=confidence if estimate.low else None,
        p50=estimate.value,
        p90=percentile(ordered, 90),
        p95=percentile(ordered, 95),
        p99=percentile(ordered, 99),
        processes=len({block.process for block in blocks if block.phase == "timed"}),
        unsupported=[f"p{p}" for p, needed in SAMPLES_FOR_PERCENTILE.items() if len(ordered) < needed] or None,
    )


def per(cost: Metric, amount: float, unit: str) -> Metric:
    """An amount over a cost: samples a second, or samples a joule."""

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


def from_readings(values: list[float], unit: str, confidence: float | None = None) -> Metric:
    metric = Metric(median(values), unit, statistic="median", count=len(values), values=list(values))
    if unit == "B":
        return replace(metric, value=round(median(values)), max=max(values))
    if confidence is None:
        return metric
    estimate = across_processes(median(values), values, 1 - confidence)
    return replace(metric, low=estimate.low, high=estimate.high, confidence=confidence)


def _warmup(blocks: list[Block]) -> Metric:
    values = [value for values in by_round(blocks, "warmup").values() for value in values]
    return _distribution(values, "s") if values else Metric(None, "s", reason="--warmup 0 left it out")


def _rest_of_memory(metrics: dict[str, Metric], on_device: bool) -> Metric:
    """What the place that holds the weights needs besides them."""
    peak = metrics.get("peak_device_memory" if on_device else "peak_memory")
    weights = metrics["weight_memory"]
    if not peak or peak.value is None or weights.value is None:
        return Metric(None, "B", reason=weights.reason or (peak and peak.reason) or "the runtime tells no device peak")
    if peak.value <= weights.value:
        return Metric(None, "B", reason="not all the weights were resident, so the peak cannot be split")
    return Metric(peak.value - weights.value, "B")


def _main_part(trace: Trace) -> str:
    return "gpu" if str(trace.used.get("device")).startswith("cuda") else "cpu"


def measured_joules(trace: Trace) -> tuple[list[float], str]:
    """A call's, in each pass; and the parts that they add up."""
    parts = {part: trace.readings[f"{part}_energy"] for part in _ENERGY_PARTS if f"{part}_energy" in trace.readings}
    # The processor's joules alone would pass for the energy of a model that ran on the GPU.
    return [sum(each) for each in zip(*parts.values())] if _main_part(trace) in parts else [], "+".join(parts)


def _energy(trace: Trace, effort: SamplingSettings, seconds: float, confidence: float) -> Metric:
    if not effort.energy:
        return Metric(None, "J", reason="not asked for; add --energy")
    joules, parts = measured_joules(trace)
    if joules:
        return replace(from_readings(joules, "J", confidence), basis="measured", source=parts)
    if effort.watts:
        return Metric(effort.watts * seconds, "J", basis="estimated", source=f"{effort.watts:g} W x mean latency")
    return Metric(None, "J", reason=f"{trace.reasons[f'{_main_part(trace)}_energy']}; --watts gives an estimate")


def samples_a_call(case: dict[str, Any]) -> int | None:
    return case.get("batch") and case["batch"] * replicas(case)


def trace_metrics(trace: Trace, batch: int | None, effort: SamplingSettings, confidence: float) -> dict[str, Metric]:
    latency, mean = timing(trace.blocks, confidence), mean_latency(trace.blocks, confidence)
    # A rate from the typical call would be one that such calls never reach.
    is_even = not (uneven_calls(trace.blocks, mean) or any(block.inputs for block in trace.blocks))
    counted = "samples" if batch else "calls"
    metrics = {
        "latency": latency,
        MEAN: mean,
        "throughput": per(latency if is_even else mean, batch or 1, f"{counted}/s"),
        "warmup": _warmup(trace.blocks),
    }
    for name, values in trace.readings.items():
        metrics[name] = replace(from_readings(values, registry.metric(name).unit), cached=trace.cached.get(name))
    if leak := growth(trace.blocks):
        metrics["memory_growth"] = Metric(round(leak.bytes_a_call), "B", source=leak.place)
    on_device = trace.used.get("device", "cpu") != "cpu"
    reasons = {
        "weight_memory": "a plain callable does not show its weights",
        "peak_device_memory": "the runtime tells no peak" if on_device else "the case ran on the CPU",
        **trace.reasons,
    }
    metrics.update(
        {
            name: Metric(None, registry.metric(name).unit, reason)
            for name, reason in reasons.items()
            if name not in metrics
        }
    )
    metrics["rest_memory"] = _rest_of_memory(metrics, on_device)
    assert latency.mean
    metrics["energy"] = _energy(trace, effort, latency.mean, confidence)
    if effort.energy:
        metrics["efficiency"] = per(metrics["energy"], batch or 1, f"{counted}/J")
    return metrics
