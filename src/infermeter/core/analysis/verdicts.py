"""Turns a ratio with its interval into a verdict, and into a sentence that can be pasted into a review."""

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

#: An interval whose ends are further apart than this factor says nothing about the size of its value.
MAX_USEFUL_INTERVAL_FACTOR = 10


def has_too_few_rounds(ratio: Estimate) -> bool:
    """Return whether a ratio's interval shows no direction, and is too wide to be worth printing."""
    if not ratio.low or not ratio.high:
        return False
    return ratio.low <= 1 <= ratio.high and ratio.high > MAX_USEFUL_INTERVAL_FACTOR * ratio.low


def verdict_of(ratio: Estimate, margin: float, metric: str) -> Verdict:
    """Return the word for a ratio of this metric, such as `faster`, `larger`, `same` or `inconclusive`."""
    position = direction(ratio, margin)
    if position == "below":
        return "faster" if is_time(metric) else "smaller"
    if position == "above":
        return "slower" if is_time(metric) else "larger"
    return "same" if position == "same" else "inconclusive"


def sentence(ratio: Estimate, verdict: Verdict, margin: float | None) -> str:
    """Return a verdict with its ratio and interval in words, such as `1.52x faster, 1.48 to 1.57`."""
    if not ratio.low or not ratio.high:
        return f"{verdict}: ratio {number(ratio.value)}, with no interval"
    if has_too_few_rounds(ratio):
        return f"{verdict}: too few rounds, ratio {number(ratio.value, 2)}"
    if verdict in ("faster", "smaller"):
        ratio = ratio.inverse
    assert ratio.low and ratio.high
    has_direction = verdict not in ("same", "inconclusive")
    value, low, high = ratio_texts(ratio.value, ratio.low, ratio.high, has_direction)
    if has_direction:
        return f"{value}x {verdict}, {low} to {high}"
    claim = f"same within {percent(margin)}" if verdict == "same" and margin else verdict
    return f"{claim}: ratio {value}, {low} to {high}"


def estimate_of(comparison: Comparison) -> Estimate:
    """Return a comparison's ratio with its interval."""
    return Estimate(comparison.ratio, comparison.low, comparison.high)


def verdict_fields(ratio: Estimate, metric: str, rules: Rules, also_changed: list[str] | None) -> dict[str, Any]:
    """Return the fields of a comparison that follow from its interval and the rules: its verdict, sentence and gate."""
    verdict = verdict_of(ratio, rules.margin, metric)
    words = sentence(ratio, verdict, rules.margin)
    if also_changed:
        words += f" ({', '.join(also_changed)})"
    threshold = threshold_of(metric, rules)
    worsening = ratio.inverse if registry.metric(metric).better == "higher" else ratio
    return {
        "verdict": verdict,
        "sentence": words,
        "also_changed": also_changed,
        "margin": rules.margin,
        "gate": None if threshold is None else Gate(threshold, gate_state(worsening, threshold)),
        "fail_if_undecided": rules.fail_if_undecided or None,
    }


def build_comparison(
    baseline: Result, candidate: Result, metric: str, ratio: Estimate, rules: Rules, **fields: Any
) -> Comparison:
    """Return the comparison of two results in one metric, judged by the rules. `fields` are its other fields."""
    also_changed = None if fields.get("method") == "saved" else candidate.also_changed
    return Comparison(
        baseline=baseline.id,
        candidate=candidate.id,
        case=_shared_options(baseline.case, candidate.case),
        metric=metric,
        ratio=ratio.value,
        low=ratio.low,
        high=ratio.high,
        confidence=rules.confidence,
        **verdict_fields(ratio, metric, rules, also_changed),
        **fields,
    )


def _shared_options(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Return the options on which two cases agree. Of a mapping such as `params`, the items that agree are kept."""
    shared = {}
    for key, value in first.items():
        if key not in second:
            continue
        other = second[key]
        if isinstance(value, dict) and isinstance(other, dict):
            shared[key] = {name: item for name, item in value.items() if name in other and other[name] == item}
        elif other == value:
            shared[key] = value
    return shared


def unpaired_rows(
    comparisons: Iterable[Comparison], baselines: Iterable[Result], candidates: Iterable[Result]
) -> list[tuple[Result, float]]:
    """Return the rows that only one side has a time for, with the seconds that they add, the largest first.

    A row that only the baseline has adds a negative time.
    """
    paired_ids = {row_id for comparison in comparisons for row_id in (comparison.baseline, comparison.candidate)}
    changes: list[tuple[Result, float]] = []
    for rows, sign in ((baselines, -1), (candidates, 1)):
        for row in rows:
            if row.id not in paired_ids and (seconds := row.metrics["latency"].value):
                changes.append((row, sign * seconds))
    return sorted(changes, key=lambda change: -abs(change[1]))


def rank_rows(comparisons: list[Comparison], baselines: list[Result], candidates: list[Result]) -> list[Comparison]:
    """Return the comparisons of one model's rows, the largest change first, each with its part in the total change.

    The rows of the forward and the backward pass have separate totals.
    """
    baseline_seconds = {row.id: row.metrics["latency"].value or 0.0 for row in baselines}
    differences = [baseline_seconds[comparison.baseline] * (comparison.ratio - 1) for comparison in comparisons]
    total_by_direction: defaultdict[str, float] = defaultdict(float)
    for comparison, difference in zip(comparisons, differences):
        total_by_direction[comparison.case.get("direction", "")] += difference
    for row, added_seconds in unpaired_rows(comparisons, baselines, candidates):
        total_by_direction[row.case.get("direction", "")] += added_seconds

    ranked = []
    for comparison, difference in zip(comparisons, differences):
        total = total_by_direction[comparison.case.get("direction", "")]
        part = (difference or 0.0) / total if total else None  # `or` turns a negative zero into zero
        ranked.append(replace(comparison, difference=difference, part_of_change=part))
    return sorted(ranked, key=lambda comparison: -abs(comparison.difference or 0.0))
