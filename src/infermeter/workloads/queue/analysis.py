"""Computes the metrics of a local model behind a queue."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import fmean

from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.metrics import timing_metric
from infermeter.core.analysis.series import series_of, throughput_of
from infermeter.core.analysis.workload import Analysis
from infermeter.core.spec.metrics import REQUEST_RATE
from infermeter.core.spec.record import Block, Finding, Metric
from infermeter.core.text.digits import quantity
from infermeter.devices.cpu import host
from infermeter.search.capacity.analysis import with_load
from infermeter.search.capacity.waves import growth, rate_of

#: At this share of the rate that the instances can answer, they are overloaded.
_SATURATED_UTILISATION = 0.98
#: From this share of that rate, they are overloaded if the queue is seen to grow.
_HIGH_UTILISATION = 0.9
#: Batches count as full if their mean size is this share of the largest size.
_FULL_BATCH_SHARE = 0.9


class QueueAnalysis(Analysis):
    """Turns waves of requests into throughput, waiting times and a capacity."""

    def describe(self, side: Measured, context: Context) -> Measured:
        """Add the times of a request's parts, the throughput, the mean batch size, and what the load shows."""
        confidence = context.rules.confidence
        series = series_of(side.trace.blocks)
        waves = series.pop("latency")
        metrics = {name: timing_metric(blocks, confidence) for name, blocks in series.items()}
        requests_served = [throughput_of(wave) * (wave.seconds or 0.0) for wave in waves]
        metrics["throughput"] = rate_of(waves, requests_served, REQUEST_RATE, confidence)
        # Each request has the size of the batch that it was in, so a batch of n is listed n times.
        batch_sizes = _part_values(waves, "gathered")
        mean_batch_size = len(batch_sizes) / sum(1 / size for size in batch_sizes)
        metrics["requests"] = Metric(len(batch_sizes), "requests")
        metrics["batch_size"] = Metric(mean_batch_size, "requests", statistic="mean")
        findings = [*_overload_findings(side, waves, mean_batch_size), *_crowding_findings(side)]
        return with_load(side.with_more(metrics, findings), context)


def _part_values(waves: list[Block], part: str) -> list[float]:
    """Return the value of one part, such as `queueing`, for every request of the waves."""
    return [values[0] for wave in waves for values in (wave.parts or {})[part]]


def _overload_findings(side: Measured, waves: list[Block], mean_batch_size: float) -> Iterator[Finding]:
    """Yield a finding if requests arrive faster than the instances can answer them."""
    rate = waves[0].rate
    if not rate:
        return
    requests = zip(_part_values(waves, "dispatch"), _part_values(waves, "service"), _part_values(waves, "gathered"))
    seconds_per_request = fmean((dispatch + service) / batch_size for dispatch, service, batch_size in requests)
    max_rate = (side.case.instances or 1) / seconds_per_request
    # While batches are not full, a longer queue makes larger ones, and the instances catch up.
    are_batches_full = mean_batch_size >= _FULL_BATCH_SHARE * side.trace.facts["most_gathered"]
    remedy = "The times would grow for as long as the load lasts. Lower --rate, or give --rate max with a --limit."
    if are_batches_full and rate >= _SATURATED_UTILISATION * max_rate:
        yield Finding("overloaded", f"The instances can answer only about {max_rate:.3g} requests a second. {remedy}")
        return
    if rate < _HIGH_UTILISATION * max_rate:
        return
    if waits := growth(rate, [_part_values([wave], "queueing") for wave in waves]):
        first, last = (quantity(seconds, "s", 2) for seconds in waits)
        yield Finding("overloaded", f"The wait in the queue grew from {first} to {last} within a wave. {remedy}")


def _crowding_findings(side: Measured) -> Iterator[Finding]:
    """Yield a finding if several instances on the CPU have more threads between them than there are cores."""
    instances = side.case.instances or 1
    threads = side.result.case.get("threads") or 1
    cores = len(host.usable_cpus())
    if instances > 1 and instances * threads > cores and side.result.case.get("device", "cpu") == "cpu":
        yield Finding(
            "crowded",
            f"{instances} instances of {threads} {'threads' if threads > 1 else 'thread'} take turns on {cores} cores, "
            "which lengthens the tail. Give fewer --instances or --threads, unless the calls mostly wait.",
        )
