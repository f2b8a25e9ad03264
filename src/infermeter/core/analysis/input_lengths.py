"""Adds the figures that follow from the lengths of real inputs: latency by length, and rates of tokens and sound."""

from __future__ import annotations

from dataclasses import replace
from statistics import median
from typing import Any

from infermeter.core.spec.metrics import TOKEN_RATE
from infermeter.core.spec.quality import DATA, DURATIONS, LENGTHS
from infermeter.core.spec.record import Metric, Result

_LENGTH_BANDS = 4
_MIN_CALLS_IN_A_BAND = 3


def with_length_metrics(result: Result) -> Result:
    """Return a result on real inputs with its figures by length, in place of the raw length of each batch."""
    setup = dict(result.setup or {})
    if DATA not in setup:
        return result
    lengths = setup.pop(LENGTHS, None)
    durations = setup.pop(DURATIONS, None)
    calls = [
        call for block in result.samples if block.phase == "timed" for call in zip(block.inputs or (), block.values)
    ]
    if not calls:
        return replace(result, setup=setup)

    metrics = dict(result.metrics)
    if durations:
        factor = sum(seconds for _, seconds in calls) / sum(durations[index] for index, _ in calls)
        metrics["real_time_factor"] = Metric(factor, "s/s", count=len(calls))
    prefill = metrics.get("prefill")
    if lengths and prefill and prefill.mean:
        mean_tokens = result.case.get("batch", 1) * sum(lengths[index] for index, _ in calls) / len(calls)
        metrics["prefill_throughput"] = Metric(mean_tokens / prefill.mean, TOKEN_RATE, count=len(calls))
    if sizes := lengths or durations:
        setup[DATA] = {**setup[DATA], "by_length": _latency_by_length(sizes, calls)}
    return replace(result, setup=setup, metrics=metrics)


def _latency_by_length(sizes: list[float], calls: list[tuple[int, float]]) -> list[dict[str, Any]]:
    """Return the median latency in bands of length that each hold a like share of all the batches.

    `sizes` has the length of each batch, and `calls` has the index of the batch and the seconds of each timed call.
    """
    ordered = sorted(sizes)
    tops = sorted({ordered[(len(ordered) * band - 1) // _LENGTH_BANDS] for band in range(1, _LENGTH_BANDS + 1)})
    bands = []
    for previous_top, top in zip([-1.0, *tops], tops):
        latencies = [seconds for index, seconds in calls if previous_top < sizes[index] <= top]
        if len(latencies) >= _MIN_CALLS_IN_A_BAND:
            shortest = next(size for size in ordered if size > previous_top)
            bands.append({"from": shortest, "to": top, "calls": len(latencies), "latency": median(latencies)})
    return bands
