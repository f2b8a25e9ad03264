"""What real inputs add to a group's record: figures by length, the real-time factor, and the verdicts on quality."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from infermeter.core.analysis.outputs import BROKEN, DATA_ADVICE, TOLERANCES
from infermeter.core.analysis.paired import SAME_MODEL_ADVICE
from infermeter.core.analysis.quality import Scores, fault_of, has_unfit_labels, quality_of
from infermeter.core.spec import registry
from infermeter.core.spec.metrics import TOKEN_RATE
from infermeter.core.spec.quality import DATA, DURATIONS, LENGTHS, TYPICAL
from infermeter.core.spec.record import (
    Comparison,
    Finding,
    Metric,
    OutputCheck,
    Outputs,
    Quality,
    Record,
    Result,
    WorstInput,
)
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.text.secrets import redact, redact_text

_BANDS, _LEAST_IN_A_BAND = 4, 3
_FULL_PRECISION = ("", "float32", "float64")


@dataclass(frozen=True)
class Judging:
    """How the scores of real inputs become evidence."""

    effort: SamplingSettings
    rules: Rules
    secrets: list[str]
    #: Whether numerically equal outputs are enough, even on too few inputs to bound a loss.
    accepts_equal_outputs: bool = False


def with_real_inputs(record: Record, scores: Mapping[int, Scores], judging: Judging) -> Record:
    """`scores` are by side."""
    results = {each.id: each for each in record.results}

    def judged(each: Comparison) -> Comparison:
        base, other = results[each.baseline], results[each.candidate]
        if other.parent or other.side is None or other.side not in scores:
            return each
        return _judged(each, base, other, scores[other.side], judging)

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


def _judged(each: Comparison, base: Result, other: Result, scores: Scores, judging: Judging) -> Comparison:
    effort, rules, secrets = judging.effort, judging.rules, judging.secrets
    quality, findings = quality_of(scores, rules)
    findings = [*each.findings, *(Finding(one.code, redact_text(one.message, secrets)) for one in findings)]
    outputs, check = each.outputs, each.output_check or OutputCheck("")
    message = check.message.removesuffix(DATA_ADVICE).removesuffix(SAME_MODEL_ADVICE)
    if len({str((side.setup or {})[DATA].get(TYPICAL)) for side in (base, other)}) > 1:
        findings = [one for one in findings if not (one.code == "unfair" and "different inputs" in one.message)]
        if outputs == "differ" and not check.is_fault:
            outputs, check, message = "unchecked", OutputCheck(""), "the sides pad their inputs differently"
    check = replace(check, message=message, checked_on=None, doubt=None, nothing_to_check=None)
    if scores.faults:
        fault = redact_text(fault_of(scores, rules) or "", secrets)
        outputs, check = "differ", OutputCheck(fault[0].lower() + fault[1:].rstrip("."), is_fault=True)
    elif quality and not (scores.two_models and outputs == "unchecked"):
        expects_error = _expects_error(base, other, judging)
        if not _difference_stands(outputs, check, scores, expects_error, effort):
            outputs, check = _by_quality(outputs, check, quality)
    tolerance = effort.tolerance or TOLERANCES["float32"]
    if quality and outputs != "differ" and quality.verdict != "lost":
        difference, is_sure = _difference_beyond_quality(scores, effort, _expects_error(base, other, judging))
        if is_sure and base.case.get("model") == other.case.get("model"):
            outputs, check = "differ", OutputCheck(difference)
        elif difference:
            quality = replace(quality, doubt=quality.doubt or f"{difference}. Give a --metric, or a wider --tolerance")
    is_equal = len(scores.distances) and scores.distances.largest <= tolerance
    if quality and is_equal and not quality.changed:
        check = replace(check, equal_real_inputs=scores.inputs_run)
        if judging.accepts_equal_outputs and quality.verdict == "inconclusive":
            quality = None
    elif quality and quality.verdict != "lost" and rules.max_drop and has_unfit_labels(scores):
        findings.append(Finding("limit_unjudged", f"--max-drop was not judged: {quality.doubt}."))
    if quality:
        texts = {name: redact(getattr(quality, name), secrets) for name in ("fault", "doubt")}
        quality = replace(quality, worst=_worst_inputs(redact(quality.worst, secrets), effort.keep_inputs), **texts)
    check = replace(check, allowed=effort.allow_different_outputs and not rules.limits_quality)
    return replace(each, findings=findings, quality=quality, outputs=outputs, output_check=check)


def _difference_beyond_quality(scores: Scores, effort: SamplingSettings, expects_error: bool) -> tuple[str, bool]:
    """Return words on a difference that the verdict on quality does not cover, and whether it is surely a fault."""
    if effort.tolerance and scores.distances.largest > effort.tolerance:
        words = f"the outputs lie apart {scores.distances.describe(effort.tolerance)}"
        return words, scores.distances.are_often_above(effort.tolerance)
    unscored, tolerance = scores.unscored_distances, effort.tolerance or TOLERANCES["float32"]
    if unscored.largest > tolerance:
        words = f"only the first output is scored, and another lies apart {unscored.describe(tolerance)}"
        return words, unscored.are_often_above(BROKEN if expects_error else tolerance)
    return "", False


def _worst_inputs(rows: list[dict[str, Any]], keeps_texts: bool) -> list[dict[str, Any]]:
    """Unless the user asks for it, the record holds only where each input is in the data."""
    if keeps_texts:
        return rows
    return [WorstInput({"place": row.get("place"), "drop": row["drop"]}, row) for row in rows]


def _expects_error(base: Result, other: Result, judging: Judging) -> bool:
    is_allowed = judging.rules.limits_quality or judging.effort.allow_different_outputs
    return is_allowed or _is_lossy(base) or _is_lossy(other)


def _difference_stands(
    outputs: Outputs, check: OutputCheck, scores: Scores, expects_error: bool, effort: SamplingSettings
) -> bool:
    """Return whether a difference on one input stands, whatever the quality on all of them."""
    if outputs != "differ":
        return False
    if check.is_fault or effort.tolerance:
        return True
    if scores.two_models:
        return False
    return not expects_error or check.relative_error is None  # which NaN and another shape do not have


def _by_quality(outputs: Outputs, check: OutputCheck, quality: Quality) -> tuple[Outputs, OutputCheck]:
    if quality.verdict == "lost":
        return "differ", replace(check, message="too much quality is lost")
    is_far = outputs == "differ" and (check.relative_error or 0.0) > BROKEN
    if outputs == "match" or (is_far and quality.low is None):  # too few inputs to overrule one
        return outputs, check
    if is_far:
        return "unchecked", replace(check, message=f"only their quality is judged; on one input, {check.message}")
    if quality.verdict == "kept":
        return "match", replace(check, message="quality is kept")
    return "unchecked", replace(check, message="the verdict on quality is undecided")
