"""What a side under load adds to its result, be it a local model or a server: its limits, its capacity, its curve."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Any

from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.metrics import per
from infermeter.core.analysis.series import throughput_of
from infermeter.core.analysis.verdicts import judge
from infermeter.core.spec.gates import threshold_of
from infermeter.core.spec.load import SEARCH, Limit, limits_of, searched
from infermeter.core.spec.metrics import CAPACITY, REQUEST_RATE
from infermeter.core.spec.record import Block, Comparison, Finding, Metric
from infermeter.core.spec.settings import Rules
from infermeter.core.stats.intervals import Estimate, across_processes
from infermeter.core.text.digits import quantity
from infermeter.search.capacity.estimate import Capacity, busiest, capacity_of, waves_of
from infermeter.search.capacity.waves import Standing, standing

# These are about the waves of one request at a time, which a search takes only for a start.
_NOT_OF_A_SEARCH = ("imprecise", "few_samples", "one_round")
_WAITS_ALONE = "the search begins with a lone request, and that breaks the limit by waiting out --batch-wait"
#: An interval whose ends are more times apart than this says nothing.
_WIDEST = 4.0


def with_load(side: Measured, context: Context) -> Measured:
    """After the workload has added its own metrics."""
    side, alpha = _energy_by_throughput(side), 1 - context.rules.confidence
    limits = limits_of(side.case.limit)
    if name := searched(side.case.given()):
        return _with_capacity(side, name, limits, alpha)
    if not limits:
        return side
    waves = waves_of(side.trace.blocks)
    found = {limit: standing(waves, limit, alpha / len(limits)) for limit in limits}
    if any(finding.code == "overloaded" for finding in side.result.findings):  # it would go on growing
        found = {limit: each._replace(state="broken") for limit, each in found.items()}
    side = _with_setup(side, limits={limit.name: each._asdict() for limit, each in found.items()})
    return side.with_more({}, (finding for pair in found.items() for finding in _unkept(*pair)))


def _with_setup(side: Measured, **more: Any) -> Measured:
    return replace(side, result=replace(side.result, setup={**(side.result.setup or {}), **more}))


def _energy_by_throughput(side: Measured) -> Measured:
    """Requests overlap, so each has its share of the wave's time."""
    metrics = side.result.metrics
    if metrics["energy"].basis != "estimated":
        return side
    assert metrics["energy"].value and metrics["latency"].mean and metrics["throughput"].value
    joules = metrics["energy"].value / metrics["latency"].mean / metrics["throughput"].value
    source = str(metrics["energy"].source).replace("x mean latency", "over requests a second")
    energy = replace(metrics["energy"], value=joules, source=source)
    return side.with_more({"energy": energy, "efficiency": per(energy, 1, "calls/J")})


def _unkept(limit: Limit, found: Standing) -> Iterator[Finding]:
    asked = f"{limit.name}={quantity(limit.seconds, 's', 3)}"
    if found.state == "broken":
        yield Finding("limit_broken", f"This load does not keep to {asked}. --rate max finds the highest that does.")
    elif found.requests < limit.requests_needed:
        told = f"{limit.name} needs {limit.requests_needed} requests, and there were {found.requests}"
        yield Finding("limit_open", f"{told}. Give a longer --time.")
    elif found.state == "open":
        yield Finding("limit_open", f"This load may or may not keep to {asked}. Give a longer --time.")


def _curve(waves: Sequence[Block], limits: Sequence[Limit], alpha: float) -> list[dict[str, Any]]:
    loads: dict[tuple[str, float], list[Block]] = {}
    for wave in waves:
        loads.setdefault(("rate", wave.rate) if wave.rate else ("concurrency", wave.concurrency or 1), []).append(wave)
    return [
        {
            kind: load,
            "throughput": fmean(map(throughput_of, own)),
            "requests": sum(len(wave.values) + len(wave.faults or ()) for wave in own),
            "failed": sum(len(wave.faults or ()) for wave in own),
            "p50": median(value for wave in own for value in wave.values),
            "limits": {limit.name: standing(own, limit, alpha)._asdict() for limit in limits},
        }
        for (kind, load), own in sorted(loads.items())
    ]


def _with_capacity(side: Measured, name: str, limits: list[Limit], alpha: float) -> Measured:
    waves, capacity = waves_of(side.trace.blocks), capacity_of(side.trace.blocks, name, limits, alpha)
    if side.case.batch_wait and not any(wave.phase == SEARCH for wave in waves):
        capacity = Capacity(None, _WAITS_ALONE)
    kept = [each for each in side.result.findings if each.code not in _NOT_OF_A_SEARCH]
    side = _with_setup(replace(side, result=replace(side.result, findings=kept)), curve=_curve(waves, limits, alpha))
    peaks = [busiest([each for each in waves if each.round == round]) for round in {wave.round for wave in waves}]
    peak = across_processes(median(peaks), peaks, alpha)
    metrics = {
        CAPACITY: _metric(capacity, alpha),
        "peak_throughput": Metric(peak.value, REQUEST_RATE, statistic="median", low=peak.low, high=peak.high),
        **({"most_streams": Metric(capacity.streams, "requests")} if capacity.streams else {}),
    }
    if not any(wave.phase == SEARCH for wave in waves):
        metrics["peak_throughput"] = Metric(None, REQUEST_RATE, "only one request at a time was tried")
    return side.with_more(metrics, _doubts(capacity, metrics[CAPACITY]))


def _metric(capacity: Capacity, alpha: float) -> Metric:
    if not capacity.found:
        return Metric(0.0 if capacity.is_zero else None, "1/s", capacity.reason)
    found, values = capacity.estimate(alpha), [math.exp(log) for log in capacity.found.logs.values()]
    if found.low and found.high and found.high > _WIDEST * found.low:
        found = Estimate(found.value)
    confidence = round(1 - alpha, 12) if found.low else None
    return Metric(found.value, "1/s", None, "mean", found.low, found.high, confidence, count=len(values), values=values)


def _doubts(capacity: Capacity, metric: Metric) -> Iterator[Finding]:
    if capacity.is_zero:
        yield Finding("no_capacity", f"{capacity.reason}. Raise the limit, or make a single request quicker.")
    elif not capacity.found:
        remedy = "Lower that, or measure a fixed --rate" if capacity.reason == _WAITS_ALONE else "Give a longer --time"
        yield Finding("capacity_open", f"There is no capacity to claim: {capacity.reason}. {remedy}.")
    elif not metric.low:
        yield Finding(
            "capacity_open",
            "The capacity has no interval, so do not rely on it: the rounds were too few, or differed as much as the "
            "loads did. Give a longer --time, or a limit further above the time of a single request.",
        )


def compare_capacities(
    base: Measured, other: Measured, alpha: float, rules: Rules, **more: Any
) -> Comparison | Finding:
    """Round by round, on the same arrivals."""
    ours, theirs = (
        capacity_of(side.trace.blocks, searched(side.case.given()) or "", limits_of(side.case.limit), alpha)
        for side in (base, other)
    )
    if ours.found and theirs.found:
        ratio, rounds = theirs.found.over(ours.found, alpha)
        ratio = ratio.widened(max(ours.allowance, theirs.allowance))
        return judge(base.result, other.result, CAPACITY, ratio, rules, rounds=rounds, alpha=alpha, **more)
    message = f"Capacities cannot be compared, as the {'candidate' if ours.found else 'baseline'} has none."
    return Finding("capacity_open" if threshold_of(CAPACITY, rules) is None else "gate_unmeasured", message)
