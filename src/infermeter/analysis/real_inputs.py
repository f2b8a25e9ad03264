"""What real inputs add to a group's record: figures by length, the real-time factor, and the verdicts on quality."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from statistics import median
from typing import Any

from infermeter.analysis.quality import Scores, quality_of
from infermeter.spec import registry
from infermeter.spec.effort import Rules
from infermeter.spec.quality import DATA, DURATIONS, LENGTHS, TYPICAL
from infermeter.spec.record import Comparison, Finding, Metric, OutputCheck, Record, Result
from infermeter.text.secrets import redact, redact_text

_BANDS, _LEAST_IN_A_BAND = 4, 3
_FULL_PRECISION = ("", "float32", "float64")


def with_real_inputs(record: Record, scores: Mapping[int, Scores], rules: Rules, secrets: list[str]) -> Record:
    """`scores` are by side."""
    results = {each.id: each for each in record.results}

    def judged(each: Comparison) -> Comparison:
        base, other = results[each.baseline], results[each.candidate]
        if other.parent or other.side is None or other.side not in scores:
            return each
        return _judged(each, base, other, scores[other.side], rules, secrets)

    comparisons = [judged(each) if each.metric == "latency" else each for each in record.comparisons]
    outputs = {each.candidate: each.outputs for each in comparisons if each.metric == "latency"}
    comparisons = [replace(each, outputs=outputs.get(each.candidate, each.outputs)) for each in comparisons]
    return replace(record, results=list(map(_described, record.results)), comparisons=comparisons)


def _described(result: Result) -> Result:
    setup = dict(result.setup or {})
    if DATA not in setup:
        return result
    lengths, durations, metrics = setup.pop(LENGTHS, None), setup.pop(DURATIONS, None), result.metrics
    timed = [pair for each in result.samples if each.phase == "timed" for pair in zip(each.inputs or (), each.values)]
    if timed and durations:
        factor = sum(seconds for _, seconds in timed) / sum(durations[place] for place, _ in timed)
        metrics = {**metrics, "real_time_factor": Metric(factor, "s/s", count=len(timed))}
    if timed and (sizes := lengths or durations):
        setup[DATA] = {**setup[DATA], "by_length": _by_length(sizes, timed)}
    return replace(result, setup=setup, metrics=metrics)


def _by_length(sizes: list[float], timed: list[tuple[int, float]]) -> list[dict[str, Any]]:
    """The median latency in bands that each hold a like share of all the batches."""
    ordered = sorted(sizes)
    tops = sorted({ordered[(len(ordered) * band - 1) // _BANDS] for band in range(1, _BANDS + 1)})
    bands = []
    for below, top in zip([-1.0, *tops], tops):
        if len(own := [seconds for place, seconds in timed if below < sizes[place] <= top]) >= _LEAST_IN_A_BAND:
            least = next(size for size in ordered if size > below)
            bands.append({"from": least, "to": top, "calls": len(own), "latency": median(own)})
    return bands


def _is_lossy(result: Result) -> bool:
    options = registry.options()
    precisions = (
        options[name].precision(value)  # type: ignore[misc]
        for name, value in result.case.items()
        if name in options and options[name].precision and value != options[name].off
    )
    return any(each not in _FULL_PRECISION for each in precisions)


def _judged(
    each: Comparison, base: Result, other: Result, scores: Scores, rules: Rules, secrets: list[str]
) -> Comparison:
    """One input's error decides nothing where some error is expected. It stands where none is."""
    quality, findings = quality_of(scores, rules)
    findings = [*each.findings, *(Finding(one.code, redact_text(one.message, secrets)) for one in findings)]
    padded_alike = len({str((side.setup or {})[DATA].get(TYPICAL)) for side in (base, other)}) == 1
    if not padded_alike:
        findings = [one for one in findings if not (one.code == "unfair" and "different inputs" in one.message)]
    each = replace(each, findings=findings, quality=quality and replace(quality, worst=redact(quality.worst, secrets)))
    check = each.output_check or OutputCheck("")
    expects_error = _is_lossy(base) or _is_lossy(other) or rules.max_drop or rules.min_agreement or not padded_alike
    if quality and quality.verdict == "lost":
        return replace(each, outputs="differ", output_check=replace(check, message="quality is lost", allowed=True))
    if quality and quality.verdict == "kept" and expects_error and each.outputs != "match" and not scores.two_models:
        return replace(each, outputs="match", output_check=replace(check, message="as far as quality is kept"))
    if (quality and expects_error and each.outputs == "unchecked") or (not padded_alike and each.outputs == "differ"):
        return replace(each, outputs="unchecked", output_check=replace(check, message="only their quality is judged"))
    if quality and expects_error and each.outputs == "differ" and (quality.low is not None or rules.max_drop):
        return replace(each, outputs="unchecked", output_check=replace(check, message="only their quality is judged"))
    return each
