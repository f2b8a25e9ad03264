"""What real inputs add to a group's record: figures by length, the real-time factor, and the verdicts on quality."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from statistics import median
from typing import Any

from infermeter.analysis.outputs import BROKEN, DATA_ADVICE
from infermeter.analysis.quality import Scores, quality_of
from infermeter.spec import registry
from infermeter.spec.effort import Rules
from infermeter.spec.metrics import TOKEN_RATE
from infermeter.spec.quality import DATA, DURATIONS, LENGTHS, TYPICAL
from infermeter.spec.record import Comparison, Finding, Metric, OutputCheck, Outputs, Quality, Record, Result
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
    if timed and lengths and (prefill := metrics.get("prefill")) and prefill.mean:
        tokens = result.case.get("batch", 1) * sum(lengths[place] for place, _ in timed) / len(timed)
        metrics = {**metrics, "prefill_throughput": Metric(tokens / prefill.mean, TOKEN_RATE, count=len(timed))}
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
    quality, findings = quality_of(scores, rules)
    findings = [*each.findings, *(Finding(one.code, redact_text(one.message, secrets)) for one in findings)]
    check = each.output_check or OutputCheck("")
    outputs, check = each.outputs, replace(check, message=check.message.removesuffix(DATA_ADVICE))
    if len({str((side.setup or {})[DATA].get(TYPICAL)) for side in (base, other)}) > 1:
        findings = [one for one in findings if not (one.code == "unfair" and "different inputs" in one.message)]
        if outputs == "differ":
            outputs, check = "unchecked", OutputCheck("the sides pad their inputs differently")
    if quality:
        expects_error = _is_lossy(base) or _is_lossy(other) or bool(rules.max_drop or rules.min_agreement)
        has_tolerance = "tolerance" in (other.asked or {}).get("settings", {})
        # Where no error is expected, one input's error stands. So do NaN, another shape, and the user's tolerance.
        stands = outputs == "differ" and (not expects_error or has_tolerance or check.relative_error is None)
        if not stands and not (scores.two_models and outputs == "unchecked"):
            outputs, check = _by_quality(outputs, check, quality)
        quality = replace(quality, worst=redact(quality.worst, secrets))
    return replace(each, findings=findings, quality=quality, outputs=outputs, output_check=check)


def _by_quality(outputs: Outputs, check: OutputCheck, quality: Quality) -> tuple[Outputs, OutputCheck]:
    if quality.verdict == "lost":
        return "differ", replace(check, message="quality is lost", allowed=True)
    is_far = outputs == "differ" and (check.relative_error or 0.0) > BROKEN
    if outputs == "match" or (is_far and quality.low is None):  # too few inputs to overrule one
        return outputs, check
    if is_far:
        return "unchecked", replace(check, message=f"only their quality is judged; on one input, {check.message}")
    if quality.verdict == "kept":
        return "match", replace(check, message="quality is kept")
    return "unchecked", replace(check, message="the verdict on quality is open")
