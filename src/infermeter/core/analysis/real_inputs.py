"""Adds the evidence from real inputs to a group's record, and weighs it against the check of a single output."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from infermeter.core.analysis.input_lengths import with_length_metrics
from infermeter.core.analysis.output_files import TOLERANCES
from infermeter.core.analysis.outputs import BROKEN_ERROR, DATA_ADVICE
from infermeter.core.analysis.paired import SAME_MODEL_ADVICE
from infermeter.core.analysis.quality import describe_fault, has_unfit_labels, quality_of
from infermeter.core.analysis.scores import Scores
from infermeter.core.spec import registry
from infermeter.core.spec.quality import DATA, TYPICAL
from infermeter.core.spec.record import Comparison, Finding, OutputCheck, Outputs, Quality, Record, Result, WorstInput
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.text.secrets import redact, redact_text

FULL_PRECISIONS = ("", "float32", "float64")


@dataclass(frozen=True)
class Judging:
    """The settings by which the scores of real inputs become evidence."""

    sampling_settings: SamplingSettings
    rules: Rules
    secrets: list[str]
    #: Whether numerically equal outputs are enough, even on too few inputs to bound a loss.
    accepts_equal_outputs: bool = False


def with_real_inputs(record: Record, scores: Mapping[int, Scores], judging: Judging) -> Record:
    """Return the record with its figures by input length, and a verdict on quality for each side in `scores`."""
    results = {result.id: result for result in record.results}
    comparisons = []
    outputs_by_candidate = {}
    for comparison in record.comparisons:
        if comparison.metric == "latency":
            baseline, candidate = results[comparison.baseline], results[comparison.candidate]
            if not candidate.parent and candidate.side is not None and candidate.side in scores:
                comparison = _with_quality(comparison, baseline, candidate, scores[candidate.side], judging)
            outputs_by_candidate[comparison.candidate] = comparison.outputs
        comparisons.append(comparison)
    # Every comparison of a candidate repeats the verdict on its outputs.
    comparisons = [
        replace(comparison, outputs=outputs_by_candidate.get(comparison.candidate, comparison.outputs))
        for comparison in comparisons
    ]
    return replace(record, results=[with_length_metrics(result) for result in record.results], comparisons=comparisons)


def _with_quality(
    comparison: Comparison, baseline: Result, candidate: Result, scores: Scores, judging: Judging
) -> Comparison:
    """Return a candidate's leading comparison with its verdict on quality, and its output check revised by that."""
    sampling_settings, rules, secrets = judging.sampling_settings, judging.rules, judging.secrets
    quality, quality_findings = quality_of(scores, rules)
    findings = list(comparison.findings)
    findings += [Finding(finding.code, redact_text(finding.message, secrets)) for finding in quality_findings]
    outputs = comparison.outputs
    check = _without_synthetic_caveats(comparison.output_check or OutputCheck(""))

    if _pad_differently(baseline, candidate):
        findings = [finding for finding in findings if not _is_about_different_inputs(finding)]
        if outputs == "differ" and not check.is_fault:
            outputs = "unchecked"
            check = OutputCheck("the sides pad their inputs differently")

    expects_error = _expects_numerical_error(baseline, candidate, judging)
    if scores.faults:
        fault = redact_text(describe_fault(scores, rules) or "", secrets)
        outputs = "differ"
        check = OutputCheck(fault[0].lower() + fault[1:].rstrip("."), is_fault=True)
    elif quality and _quality_overrules(outputs, check, scores, expects_error, sampling_settings):
        outputs, check = _outputs_by_quality(outputs, check, quality)

    if quality and outputs != "differ" and quality.verdict != "lost":
        difference, is_fault = _difference_beyond_quality(scores, sampling_settings, expects_error)
        if is_fault and baseline.case.get("model") == candidate.case.get("model"):
            outputs = "differ"
            check = OutputCheck(difference)
        elif difference and not quality.doubt:
            quality = replace(quality, doubt=f"{difference}. Give a --metric, or a wider --tolerance")

    are_equal = _are_numerically_equal(scores, sampling_settings) and not check.has_isolated_errors
    if quality and are_equal and not quality.changed:
        check = replace(check, equal_real_inputs=scores.inputs_run)
        if judging.accepts_equal_outputs and quality.verdict == "inconclusive":
            quality = None
    elif quality and quality.verdict != "lost" and rules.max_drop and has_unfit_labels(scores):
        findings.append(Finding("limit_unjudged", f"--max-drop was not judged: {quality.doubt}."))

    return replace(
        comparison,
        findings=findings,
        quality=safe_to_store(quality, judging) if quality else None,
        outputs=outputs,
        output_check=replace(check, allowed=sampling_settings.allow_different_outputs and not rules.limits_quality),
    )


def _without_synthetic_caveats(check: OutputCheck) -> OutputCheck:
    """Return an output check without the advice and the doubts that only apply where there are no real inputs."""
    message = check.message.removesuffix(DATA_ADVICE).removesuffix(SAME_MODEL_ADVICE)
    return replace(check, message=message, checked_on=None, doubt=None, nothing_to_check=None)


def _pad_differently(baseline: Result, candidate: Result) -> bool:
    """Return whether the batch whose output was checked had different shapes on the two sides."""
    baseline_shapes = (baseline.setup or {})[DATA].get(TYPICAL)
    candidate_shapes = (candidate.setup or {})[DATA].get(TYPICAL)
    return str(baseline_shapes) != str(candidate_shapes)


def _is_about_different_inputs(finding: Finding) -> bool:
    """Return whether a finding is the warning that the sides got different inputs."""
    return finding.code == "unfair" and "different inputs" in finding.message


def _expects_numerical_error(baseline: Result, candidate: Result, judging: Judging) -> bool:
    """Return whether outputs may lie apart, because the user allows it or a side has less than full precision."""
    is_allowed = judging.rules.limits_quality or judging.sampling_settings.allow_different_outputs
    return is_allowed or _has_reduced_precision(baseline) or _has_reduced_precision(candidate)


def _has_reduced_precision(result: Result) -> bool:
    """Return whether any option of a result's case makes it compute with less precision than float32."""
    options = registry.options()
    for name, value in result.case.items():
        option = options.get(name)
        if option and option.precision and value != option.off and option.precision(value) not in FULL_PRECISIONS:
            return True
    return False


def _quality_overrules(
    outputs: Outputs, check: OutputCheck, scores: Scores, expects_error: bool, sampling_settings: SamplingSettings
) -> bool:
    """Return whether the verdict on quality over all inputs takes the place of the check of one input's outputs."""
    if outputs == "unchecked":
        return not scores.two_models
    if outputs != "differ":
        return True
    if check.is_fault or sampling_settings.tolerance:
        return False
    # Live callables have different names too, but they were asked for the same answers.
    if scores.two_models and check.allowed:
        return True
    # NaN and another shape have no relative error, and nothing excuses them.
    return expects_error and check.relative_error is not None


def _outputs_by_quality(outputs: Outputs, check: OutputCheck, quality: Quality) -> tuple[Outputs, OutputCheck]:
    """Return the verdict on the outputs as the verdict on quality revises it."""
    if quality.verdict == "lost":
        return "differ", replace(check, message="too much quality is lost")
    if outputs == "match":
        return outputs, check
    if outputs == "differ" and (check.relative_error or 0.0) > BROKEN_ERROR:
        if quality.low is None:  # too few inputs were scored to overrule one that is so far off
            return outputs, check
        return "unchecked", replace(check, message=f"only their quality is judged; on one input, {check.message}")
    if quality.verdict == "kept":
        return "match", replace(check, message="quality is kept")
    return "unchecked", replace(check, message="the verdict on quality is undecided")


def _raw_tolerance(sampling_settings: SamplingSettings) -> float:
    """Return the relative error up to which two raw outputs count as equal: the user's, or that of float32."""
    return sampling_settings.tolerance or TOLERANCES["float32"]


def _are_numerically_equal(scores: Scores, sampling_settings: SamplingSettings) -> bool:
    """Return whether the sides' raw outputs were compared, and lay within the tolerance on every real input."""
    return len(scores.distances) > 0 and scores.distances.largest <= _raw_tolerance(sampling_settings)


def _difference_beyond_quality(
    scores: Scores, sampling_settings: SamplingSettings, expects_error: bool
) -> tuple[str, bool]:
    """Return words on a difference that the verdict on quality does not cover, and whether it is surely a fault."""
    tolerance = _raw_tolerance(sampling_settings)
    if sampling_settings.tolerance and scores.distances.largest > tolerance:
        words = f"the outputs lie apart {scores.distances.describe(tolerance)}"
        return words, scores.distances.are_often_above(tolerance)
    unscored = scores.unscored_distances
    if unscored.largest > tolerance:
        words = f"only the first output is scored, and another lies apart {unscored.describe(tolerance)}"
        return words, unscored.are_often_above(BROKEN_ERROR if expects_error else tolerance)
    return "", False


def safe_to_store(quality: Quality, judging: Judging) -> Quality:
    """Return the verdict with secrets redacted. Without `--keep-inputs`, only the worst inputs' places are stored."""
    secrets = judging.secrets
    worst = redact(quality.worst, secrets)
    if not judging.sampling_settings.keep_inputs:
        worst = [WorstInput({"place": row.get("place"), "drop": row["drop"]}, row) for row in worst]
    return replace(quality, worst=worst, fault=redact(quality.fault, secrets), doubt=redact(quality.doubt, secrets))
