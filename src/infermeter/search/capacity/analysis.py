"""Adds what load shows to the result of a local model or a server: its limits, its capacity and its curve."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Any

from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.metrics import rate_metric
from infermeter.core.analysis.series import throughput_of
from infermeter.core.analysis.verdicts import build_comparison
from infermeter.core.spec.gates import threshold_of
from infermeter.core.spec.load import SAFE_STREAMS, SEARCH, Limit, limits_of, searched_load_option
from infermeter.core.spec.metrics import CAPACITY, REQUEST_RATE
from infermeter.core.spec.record import Block, Comparison, Finding, Metric
from infermeter.core.spec.settings import Rules
from infermeter.core.stats.intervals import Estimate, across_processes
from infermeter.core.text.digits import quantity
from infermeter.search.capacity.estimate import Capacity, estimate_capacity, waves_of
from infermeter.search.capacity.waves import LimitStanding, check_limit, peak_throughput

#: These findings are about the waves of one request at a time, which a search takes only as its starting point.
_SINGLE_REQUEST_CODES = ("imprecise", "few_samples", "one_round")
_LONE_REQUEST_WAITS = "the search begins with a lone request, and that breaks the limit by waiting out --batch-wait"
#: An interval whose high end is more than this many times its low end says nothing.
_MAX_INTERVAL_RATIO = 4.0


def with_load(side: Measured, context: Context) -> Measured:
    """Return a side with its capacity if that was searched for, or else with whether it kept to its limits.

    Call this after the workload has added its own metrics.
    """
    side = _with_energy_per_request(side)
    alpha = 1 - context.rules.confidence
    limits = limits_of(side.case.limit)
    if searched_load_option(side.case.given()):
        return _with_capacity(side, limits, alpha)
    if limits:
        return _with_limits_checked(side, limits, alpha)
    return side


def compare_capacities(
    baseline: Measured, candidate: Measured, alpha: float, rules: Rules, **fields: Any
) -> Comparison | Finding:
    """Compare two sides' capacities round by round, on the same arrivals. If one has none, return a finding."""
    before, after = _capacity_of_side(baseline, alpha), _capacity_of_side(candidate, alpha)
    if before.crossing and after.crossing:
        ratio, rounds = after.crossing.over(before.crossing, alpha)
        ratio = ratio.widened(max(before.allowance, after.allowance))
        return build_comparison(
            baseline.result, candidate.result, CAPACITY, ratio, rules, rounds=rounds, alpha=alpha, **fields
        )
    message = f"Capacities cannot be compared, as the {'candidate' if before.crossing else 'baseline'} has none."
    return Finding("capacity_open" if threshold_of(CAPACITY, rules) is None else "gate_unmeasured", message)


def _capacity_of_side(side: Measured, alpha: float) -> Capacity:
    """Return the capacity that a side's search found under the limits of its case, at loads that its answers bear."""
    searched_option = searched_load_option(side.case.given()) or ""
    limits = limits_of(side.case.limit)
    safe_streams = side.trace.facts.get(SAFE_STREAMS)
    if not safe_streams:
        return estimate_capacity(side.trace.blocks, searched_option, limits, alpha)
    if searched_option == "concurrency":
        safe_blocks = [block for block in side.trace.blocks if (block.concurrency or 1) <= safe_streams]
        capacity = estimate_capacity(safe_blocks, searched_option, limits, alpha)
        if capacity.crossing:
            return capacity
    reason = f"its answers break under the load that keeps the limits, and held only at {safe_streams} at once"
    return Capacity(None, reason, remedy=f"Fix the server, or hold it to that with --concurrency {safe_streams}")


def _with_setup(side: Measured, **facts: Any) -> Measured:
    """Return a side with more facts in its result's `setup`."""
    return replace(side, result=replace(side.result, setup={**(side.result.setup or {}), **facts}))


def _with_energy_per_request(side: Measured) -> Measured:
    """Base a side's estimated energy on its throughput, not its latency. Requests overlap, and so share the watts."""
    metrics = side.result.metrics
    energy = metrics["energy"]
    if energy.basis != "estimated":
        return side
    assert energy.value and metrics["latency"].mean and metrics["throughput"].value
    watts = energy.value / metrics["latency"].mean
    source = str(energy.source).replace("x mean latency", "over requests a second")
    energy = replace(energy, value=watts / metrics["throughput"].value, source=source)
    return side.with_more({"energy": energy, "efficiency": rate_metric(energy, 1, "calls/J")})


def _with_limits_checked(side: Measured, limits: list[Limit], alpha: float) -> Measured:
    """Return a side under a fixed load with its standing on each limit, and a finding for each that it may not keep."""
    waves = waves_of(side.trace.blocks)
    is_overloaded = any(finding.code == "overloaded" for finding in side.result.findings)
    standings = {}
    findings: list[Finding] = []
    for limit in limits:
        standing = check_limit(waves, limit, alpha / len(limits))
        if is_overloaded:  # the times would go on growing
            standing = standing._replace(state="broken")
        standings[limit.name] = standing._asdict()
        findings += _limit_findings(limit, standing)
    return _with_setup(side, limits=standings).with_more({}, findings)


def _limit_findings(limit: Limit, standing: LimitStanding) -> Iterator[Finding]:
    """Yield a finding if a limit is broken, or if it is undecided whether the load keeps to it."""
    wanted = f"{limit.name}={quantity(limit.seconds, 's', 3)}"
    if standing.state == "broken":
        yield Finding("limit_broken", f"This load does not keep to {wanted}. --rate max finds the highest that does.")
    elif standing.requests < limit.requests_needed:
        shortfall = f"{limit.name} needs {limit.requests_needed} requests, and there were {standing.requests}"
        yield Finding("limit_open", f"{shortfall}. Give a longer --time.")
    elif standing.state == "open":
        yield Finding("limit_open", f"This load may or may not keep to {wanted}. Give a longer --time.")


def _with_capacity(side: Measured, limits: list[Limit], alpha: float) -> Measured:
    """Return a side with what its search found: its capacity, its peak throughput, and its latency at each load."""
    waves = waves_of(side.trace.blocks)
    was_loaded = any(wave.phase == SEARCH for wave in waves)
    capacity = _capacity_of_side(side, alpha)
    if side.case.batch_wait and not was_loaded:
        capacity = Capacity(None, _LONE_REQUEST_WAITS, remedy="Lower that, or measure a fixed --rate")
    metrics = {CAPACITY: _capacity_metric(capacity, alpha)}
    if was_loaded:
        metrics["peak_throughput"] = _peak_throughput_metric(waves, alpha)
    else:
        metrics["peak_throughput"] = Metric(None, REQUEST_RATE, "only one request at a time was tried")
    if capacity.streams:
        metrics["most_streams"] = Metric(capacity.streams, "requests")

    findings = [finding for finding in side.result.findings if finding.code not in _SINGLE_REQUEST_CODES]
    side = replace(side, result=replace(side.result, findings=findings))
    side = _with_setup(side, curve=_load_curve(waves, limits, alpha))
    return side.with_more(metrics, _capacity_findings(capacity, metrics[CAPACITY]))


def _load_curve(waves: Sequence[Block], limits: Sequence[Limit], alpha: float) -> list[dict[str, Any]]:
    """Return a point for each load that was tried, with its throughput, its latency and its standing on each limit."""
    waves_by_load: dict[tuple[str, float], list[Block]] = {}
    for wave in waves:
        key = ("rate", wave.rate) if wave.rate else ("concurrency", wave.concurrency or 1)
        waves_by_load.setdefault(key, []).append(wave)
    points = []
    for (option, load), load_waves in sorted(waves_by_load.items()):
        latencies = [seconds for wave in load_waves for seconds in wave.values]
        failed = sum(len(wave.faults or ()) for wave in load_waves)
        point = {
            option: load,
            "throughput": fmean(throughput_of(wave) for wave in load_waves),
            "requests": len(latencies) + failed,
            "failed": failed,
            "p50": median(latencies),
            "limits": {limit.name: check_limit(load_waves, limit, alpha)._asdict() for limit in limits},
        }
        points.append(point)
    return points


def _peak_throughput_metric(waves: Sequence[Block], alpha: float) -> Metric:
    """Return the median of the rounds' highest throughputs as a metric, with its interval."""
    rounds = {wave.round for wave in waves}
    peaks = [peak_throughput([wave for wave in waves if wave.round == round]) for round in rounds]
    peak = across_processes(median(peaks), peaks, alpha)
    return Metric(peak.value, REQUEST_RATE, statistic="median", low=peak.low, high=peak.high)


def _capacity_metric(capacity: Capacity, alpha: float) -> Metric:
    """Return a capacity as a metric. An interval that is too wide to say anything is left out."""
    if not capacity.crossing:
        return Metric(0.0 if capacity.is_zero else None, "1/s", capacity.reason)
    estimate = capacity.estimate(alpha)
    if estimate.low and estimate.high and estimate.high > _MAX_INTERVAL_RATIO * estimate.low:
        estimate = Estimate(estimate.value)
    values = [math.exp(log) for log in capacity.crossing.logs.values()]
    return Metric(
        estimate.value,
        "1/s",
        statistic="mean",
        low=estimate.low,
        high=estimate.high,
        confidence=round(1 - alpha, 12) if estimate.low else None,
        count=len(values),
        values=values,
    )


def _capacity_findings(capacity: Capacity, metric: Metric) -> Iterator[Finding]:
    """Yield a finding with a remedy if the capacity is zero, is not known, or has no interval."""
    if capacity.is_zero:
        yield Finding("no_capacity", f"{capacity.reason}. Raise the limit, or make a single request quicker.")
    elif not capacity.crossing:
        yield Finding("capacity_open", f"There is no capacity to claim: {capacity.reason}. {capacity.remedy}.")
    elif not metric.low:
        yield Finding(
            "capacity_open",
            "The capacity has no interval, so do not rely on it: the rounds were too few, or differed as much as the "
            "loads did. Give a longer --time, or a limit further above the time of a single request.",
        )
