"""The metrics of a local model behind a queue."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import fmean

from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.metrics import timing
from infermeter.core.analysis.series import series_of, throughput_of
from infermeter.core.analysis.workload import Analysis
from infermeter.core.spec.metrics import REQUEST_RATE
from infermeter.core.spec.record import Block, Finding, Metric
from infermeter.core.text.digits import quantity
from infermeter.devices.cpu import host
from infermeter.search.capacity.analysis import with_load
from infermeter.search.capacity.waves import growth, rate_of

_SATURATED, _FULL = 0.98, 0.9


class QueueAnalysis(Analysis):
    """Turns waves of requests into throughput, waiting times and a capacity."""

    def describe(self, side: Measured, context: Context) -> Measured:
        series, confidence = series_of(side.trace.blocks), context.rules.confidence
        waves = series.pop("latency")
        found = {name: timing(blocks, confidence) for name, blocks in series.items()}
        served = [throughput_of(wave) * (wave.seconds or 0.0) for wave in waves]
        found["throughput"] = rate_of(waves, served, REQUEST_RATE, confidence)
        gathered = _part(waves, "gathered")
        found["requests"] = Metric(len(gathered), "requests")
        found["batch_size"] = Metric(len(gathered) / sum(1 / size for size in gathered), "requests", statistic="mean")
        return with_load(side.with_more(found, [*_overload(side, waves, found), *_crowding(side)]), context)


def _part(waves: list[Block], name: str) -> list[float]:
    return [each[0] for wave in waves for each in (wave.parts or {})[name]]


def _overload(side: Measured, waves: list[Block], found: dict[str, Metric]) -> Iterator[Finding]:
    if not (rate := waves[0].rate):
        return
    parts = zip(*(_part(waves, name) for name in ("dispatch", "service", "gathered")))
    most = (side.case.instances or 1) / fmean((dispatch + service) / size for dispatch, service, size in parts)
    # While batches are not full, a longer queue makes larger ones, and the instances catch up.
    are_full = (found["batch_size"].value or 0) >= _FULL * side.trace.facts["most_gathered"]
    remedy = "The times would grow for as long as the load lasts. Lower --rate, or give --rate max with a --limit."
    if are_full and rate >= _SATURATED * most:
        yield Finding("overloaded", f"The instances can answer only about {most:.3g} requests a second. {remedy}")
    elif rate >= _FULL * most and (ends := growth(rate, [_part([wave], "queueing") for wave in waves])):
        first, last = (quantity(each, "s", 2) for each in ends)
        yield Finding("overloaded", f"The wait in the queue grew from {first} to {last} within a wave. {remedy}")


def _crowding(side: Measured) -> Iterator[Finding]:
    count, threads, cores = side.case.instances or 1, side.result.case.get("threads") or 1, len(host.usable_cpus())
    if count > 1 and count * threads > cores and side.result.case.get("device", "cpu") == "cpu":
        yield Finding(
            "crowded",
            f"{count} instances of {threads} thread{'s' * (threads > 1)} take turns on {cores} cores, which lengthens "
            "the tail. Give fewer --instances or --threads, unless the calls mostly wait.",
        )
