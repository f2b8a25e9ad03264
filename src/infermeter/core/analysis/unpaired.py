"""Compares two results of one case that were measured at different times, so that their samples do not pair."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from infermeter.core.analysis.metrics import by_round, mean_latency
from infermeter.core.analysis.pairing import cold_start_allowance
from infermeter.core.analysis.series import compared_metrics, is_time, series_of
from infermeter.core.analysis.verdicts import build_comparison
from infermeter.core.spec import registry
from infermeter.core.spec.metrics import MEAN, PERCENTILES
from infermeter.core.spec.record import Comparison, Finding, Metric, Result
from infermeter.core.spec.settings import Rules
from infermeter.core.stats import quantiles
from infermeter.core.stats.intervals import Estimate, Spread, spread_of, unpaired

#: Neighbouring samples of one process are alike, so they count as this many independent stretches at most.
_STRETCHES_PER_PROCESS = 5
#: A side that shared its cores may really be this many times as fast as it seemed.
_MAX_BUSY_SLOWDOWN = 2.0


def compare_results(base: Result, new: Result, rules: Rules, alpha: float, drift: float) -> Iterator[Comparison]:
    """Yield a comparison for each metric that two saved results share. `drift` is the share that widens intervals."""
    base, new = _with_gated_metrics(base, rules, alpha), _with_gated_metrics(new, rules, alpha)
    gated = [name for name, _ in rules.fail_if_worse]
    for name in dict.fromkeys([*compared_metrics(base.metrics.keys() & new.metrics.keys()), *gated]):
        if _are_comparable(base.metrics.get(name), new.metrics.get(name)):
            ratio, findings = _estimate_ratio(base, new, name, alpha, drift)
            yield build_comparison(
                base, new, name, ratio, rules, change=new.change, method="saved", alpha=alpha, findings=findings
            )


def _with_gated_metrics(result: Result, rules: Rules, alpha: float) -> Result:
    """Return a result with the mean and the percentiles that gates ask about, where its samples give them."""
    if result.parent or result.source or not rules.has_gate or not by_round(result.samples):
        return result
    metrics = {MEAN: mean_latency(result.samples, rules.confidence), **result.metrics}
    series = series_of(result.samples)
    for name, (timing, percent) in PERCENTILES.items():
        if rules.gates(name) and timing in series:
            tail = quantiles.of_rounds(list(by_round(series[timing]).values()), percent, alpha)
            metrics[name] = Metric(tail.value, "s", low=tail.low, high=tail.high)
    return replace(result, metrics=metrics)


def _are_comparable(base: Metric | None, new: Metric | None) -> bool:
    """Return whether two metrics both have a positive value, in the same unit and from the same source."""
    if not (base and new and (base.value or 0) > 0 and (new.value or 0) > 0):
        return False
    # The joules of a GPU, say, are not compared with the joules of a whole machine.
    return (base.unit, base.source) == (new.unit, new.source)


def _estimate_ratio(base: Result, new: Result, name: str, alpha: float, drift: float) -> tuple[Estimate, list[Finding]]:
    """Return the ratio of one metric, new over base, with an interval that allows for drift, and its caveats."""
    base_metric, new_metric = base.metrics[name], new.metrics[name]
    before, after, is_same_statistic = _values_to_compare(base_metric, new_metric)
    if name in PERCENTILES:
        ratio = quantiles.ratio_of(
            Estimate(before, base_metric.low, base_metric.high), Estimate(after, new_metric.low, new_metric.high)
        )
    else:
        ratio = unpaired(after / before, _spread(base, name, drift), _spread(new, name, drift), alpha)
    max_drift = registry.metric(name).drift
    ratio = ratio.widened(drift if max_drift is None else min(drift, max_drift))
    if name == "peak_memory":
        ratio = ratio.widened(cold_start_allowance(base, new))

    findings = []
    if not is_same_statistic and is_time(name):
        message = f"Base gives a {base_metric.statistic}, and new a {new_metric.statistic}."
        findings.append(Finding("other_statistic", message))
    if name in ("latency", "time_per_request") and ratio.low is None:
        findings.append(Finding("one_number", "A side has one number or one process only. Measure both with --vs."))
    elif drift and max_drift is None and (_ran_on_busy_machine(base) or _ran_on_busy_machine(new)):
        ratio = _widen_for_busy_machine(ratio, base, new)
        message = "A side ran on a busy machine, so the interval is wider still. Use --vs."
        findings.append(Finding("busy_machine", message))
    return ratio, findings


def _values_to_compare(base: Metric, new: Metric) -> tuple[float, float, bool]:
    """Return a value of each metric, and whether both are the same statistic. Means are used if only they are."""
    assert base.value and new.value
    if base.statistic != new.statistic and base.mean and new.mean:
        return base.mean, new.mean, True
    is_same_statistic = base.statistic == new.statistic or None in (base.statistic, new.statistic)
    return base.value, new.value, is_same_statistic


def _spread(result: Result, name: str, drift: float) -> Spread | None:
    """Return how much a result's metric varies, or None if that cannot be known.

    For infermeter's own results, it is the spread across processes. Another tool's run is one process, whose luck only
    the allowance for drift covers.
    """
    metric = result.metrics[name]
    if not is_time(name):
        return None if result.source else spread_of(metric.values or [])
    rounds = list(by_round(series_of(result.samples).get(name, ())).values())
    if result.source:
        return _spread_within_process(metric, rounds[0] if rounds else []) if drift else None
    if result.isolation == "in-process":  # a live object's rounds share one process's luck
        return None
    return spread_of([median(samples) for samples in rounds] or metric.values or [])


def _spread_within_process(metric: Metric, samples: list[float]) -> Spread | None:
    """Return the spread of a time in one process: from stretches of its samples, or else from its deviation."""
    if samples:
        length = math.ceil(len(samples) / _STRETCHES_PER_PROCESS)
        return spread_of([median(samples[start : start + length]) for start in range(0, len(samples), length)])
    if metric.stdev is None or not metric.value or (metric.count or 0) < 2:
        return None
    stretches = min(metric.count or 0, _STRETCHES_PER_PROCESS)
    return Spread(None, (metric.stdev / metric.value) ** 2 / stretches, stretches - 1)


def _ran_on_busy_machine(result: Result) -> bool:
    """Return whether other processes were found to be using the machine while a result was measured."""
    return any(finding.code == "busy_machine" for finding in result.findings)


def _widen_for_busy_machine(ratio: Estimate, base: Result, new: Result) -> Estimate:
    """Widen a ratio's interval for each side that shared its cores. It may be faster than it seemed, but no slower."""
    if ratio.low is None or ratio.high is None:
        return ratio
    low = ratio.low / _MAX_BUSY_SLOWDOWN if _ran_on_busy_machine(new) else ratio.low
    high = ratio.high * _MAX_BUSY_SLOWDOWN if _ran_on_busy_machine(base) else ratio.high
    return Estimate(ratio.value, low, high)
