"""A ratio with its interval becomes a verdict, and a sentence that can be pasted into a review."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from infermeter.core.analysis.series import is_time
from infermeter.core.spec import registry
from infermeter.core.spec.gates import threshold_of
from infermeter.core.spec.record import Comparison, Gate, Result, Verdict
from infermeter.core.spec.settings import Rules
from infermeter.core.stats.intervals import Estimate
from infermeter.core.stats.sequential import direction, gate_state
from infermeter.core.text.digits import number, percent, ratio_texts


def verdict_of(ratio: Estimate, margin: float, metric: str) -> Verdict:
    found = direction(ratio, margin)
    if found == "below":
        return "faster" if is_time(metric) else "smaller"
    if found == "above":
        return "slower" if is_time(metric) else "larger"
    return "same" if found == "same" else "inconclusive"


def sentence(ratio: Estimate, verdict: Verdict, margin: float | None) -> str:
    if not ratio.low or not ratio.high:
        return f"{verdict}: ratio {number(ratio.value)}, with no interval"
    if verdict in ("faster", "smaller"):
        ratio = ratio.inverse
    assert ratio.low and ratio.high
    sided = verdict not in ("same", "inconclusive")
    value, low, high = ratio_texts(ratio.value, ratio.low, ratio.high, sided)
    if sided:
        return f"{value}x {verdict}, {low} to {high}"
    claim = f"same within {percent(margin)}" if verdict == "same" and margin else verdict
    return f"{claim}: ratio {value}, {low} to {high}"


def estimate_of(comparison: Comparison) -> Estimate:
    return Estimate(comparison.ratio, comparison.low, comparison.high)


def judgement(ratio: Estimate, metric: str, rules: Rules, also_changed: list[str] | None) -> dict[str, Any]:
    """The fields of a comparison that follow from its interval and the rules."""
    verdict = verdict_of(ratio, rules.margin, metric)
    threshold = threshold_of(metric, rules)
    worse = ratio.inverse if registry.metric(metric).better == "higher" else ratio
    return {
        "verdict": verdict,
        "sentence": sentence(ratio, verdict, rules.margin) + (f" ({', '.join(also_changed)})" if also_changed else ""),
        "also_changed": also_changed,
        "margin": rules.margin,
        "gate": None if threshold is None else Gate(threshold, gate_state(worse, threshold)),
        "fail_if_undecided": rules.fail_if_undecided or None,
    }


def judge(baseline: Result, candidate: Result, metric: str, ratio: Estimate, rules: Rules, **more: Any) -> Comparison:
    return Comparison(
        baseline.id,
        candidate.id,
        _shared(baseline.case, candidate.case),
        metric,
        ratio.value,
        ratio.low,
        ratio.high,
        confidence=rules.confidence,
        **judgement(ratio, metric, rules, None if more.get("method") == "saved" else candidate.also_changed),
        **more,
    )


def unpaired_rows(
    comparisons: Iterable[Comparison], baselines: Iterable[Result], candidates: Iterable[Result]
) -> list[tuple[Result, float]]:
    """The rows that only one side has a time for, with the seconds that they add, the largest first."""
    paired = {name for each in comparisons for name in (each.baseline, each.candidate)}
    rows = [(row, sign) for own, sign in ((baselines, -1), (candidates, 1)) for row in own if row.id not in paired]
    timed = [(row, sign * row.metrics["latency"].value) for row, sign in rows if row.metrics["latency"].value]
    return sorted(timed, key=lambda each: -abs(each[1]))


def ranked(comparisons: list[Comparison], baselines: list[Result], candidates: list[Result]) -> list[Comparison]:
    """The comparisons of one model's rows, each with its part in the change of all rows, the largest first."""
    seconds = {each.id: each.metrics["latency"].value or 0.0 for each in baselines}
    moved = [replace(each, difference=seconds[each.baseline] * (each.ratio - 1)) for each in comparisons]
    totals: defaultdict[str, float] = defaultdict(float)
    for each in moved:
        totals[each.case.get("direction", "")] += each.difference or 0.0
    for row, added in unpaired_rows(comparisons, baselines, candidates):
        totals[row.case.get("direction", "")] += added
    parts = ((each, totals[each.case.get("direction", "")]) for each in moved)
    moved = [replace(each, part_of_change=(each.difference or 0.0) / total if total else None) for each, total in parts]
    return sorted(moved, key=lambda each: -abs(each.difference or 0.0))


def _shared(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    shared = {}
    for key, value in first.items():
        if isinstance(value, dict) and isinstance(second.get(key), dict):
            shared[key] = {name: item for name, item in value.items() if second[key].get(name, ...) == item}
        elif second.get(key, ...) == value:
            shared[key] = value
    return shared
