"""Puts the verdicts of the pass on answers into a group's results and comparisons."""

from __future__ import annotations

from dataclasses import replace

from infermeter.core.analysis.correctness import OUTPUTS_BY_VERDICT
from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.spec.record import Comparison, Finding, OutputCheck, UnderLoad
from infermeter.workloads.serve.answers.evidence import AGAINST_BASELINE, UNDER_LOAD, Verdict


def with_load_verdict(side: Measured, context: Context) -> Measured:
    """Return a side whose result says whether its answers hold under load, if that was checked."""
    under_load: UnderLoad | None = side.trace.judged.get(UNDER_LOAD)
    if not under_load:
        return side
    under_load = replace(under_load, must_be_correct=not context.sampling_settings.allow_different_outputs)
    return replace(side, result=replace(side.result, under_load=under_load))


def with_answer_verdicts(sides: list[Measured], comparisons: list[Comparison], context: Context) -> list[Comparison]:
    """Return the comparisons with the verdict on each candidate's answers."""
    sides_by_id = {side.result.id: side for side in sides}
    revised = []
    for comparison in comparisons:
        baseline, candidate = sides_by_id.get(comparison.baseline), sides_by_id.get(comparison.candidate)
        if baseline and candidate and AGAINST_BASELINE in candidate.trace.judged:
            comparison = _with_verdict(comparison, baseline, candidate, context)
        revised.append(comparison)
    return revised


def _with_verdict(comparison: Comparison, baseline: Measured, candidate: Measured, context: Context) -> Comparison:
    """Return one comparison with the verdict. Only the leading one, which has an output check, gets the evidence."""
    verdict = _combined(candidate.trace.judged[AGAINST_BASELINE], candidate.result.under_load)
    must_be_correct = _must_be_correct(verdict, baseline, candidate, context)
    outputs = OUTPUTS_BY_VERDICT[verdict.correct]
    comparison = replace(
        comparison,
        outputs=outputs,
        correct=verdict.correct,
        correct_reason=verdict.reason,
        must_be_correct=must_be_correct,
    )
    if not comparison.output_check:
        return comparison
    findings = [*comparison.findings, *verdict.findings]
    has_limit = context.rules.limits_quality or baseline.case.metric or candidate.case.metric
    if has_limit and verdict.correct == "unknown" and not verdict.quality:
        findings.append(Finding("limit_unjudged", verdict.reason))
    message = verdict.reason[0].lower() + verdict.reason[1:].rstrip(".")
    check = OutputCheck(message, allowed=not must_be_correct)
    return replace(comparison, output_check=check, quality=verdict.quality, findings=findings)


def _combined(verdict: Verdict, under_load: UnderLoad | None) -> Verdict:
    """Return the verdict against the baseline, unless that on the candidate's answers under load is worse."""
    if not under_load or under_load.correct == "yes" or verdict.correct in ("no", under_load.correct):
        return verdict
    return replace(verdict, correct=under_load.correct, reason=under_load.sentence)


def _must_be_correct(verdict: Verdict, baseline: Measured, candidate: Measured, context: Context) -> bool:
    """Return whether the candidate was asked for the baseline's answers."""
    settings = context.sampling_settings
    if context.rules.limits_quality:
        return True
    if settings.allow_different_outputs or not verdict.is_same_question:
        return False
    has_own_prompts = bool(baseline.case.data or baseline.case.prompts)
    return has_own_prompts or settings.same_model or baseline.case.model == candidate.case.model
