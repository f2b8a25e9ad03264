"""Turns the evidence of a check into verdicts, and sets each timed kernel against the machine's roofline."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from infermeter.core.analysis.correctness import OUTPUTS_BY_VERDICT
from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.roofline import (
    MAX_CEILING_SHARE,
    against_ceilings,
    kernel_work,
    least_seconds,
    why_flops_are_unknown,
)
from infermeter.core.analysis.verdicts import build_comparison
from infermeter.core.analysis.workload import Analysis
from infermeter.core.spec.messages import UNLIKE
from infermeter.core.spec.record import Comparison, Finding, Metric, OutputCheck, Result
from infermeter.core.stats.intervals import Estimate
from infermeter.core.text.digits import number, option_value_text, quantity
from infermeter.core.text.secrets import redact_text
from infermeter.workloads.check.declaration import ERROR_MULTIPLE, EVIDENCE, ROOFLINE
from infermeter.workloads.check.evidence import Evidence
from infermeter.workloads.check.source_code import CANDIDATE_CLASS, REFERENCE_CLASS

#: An exact candidate's error is stored as this multiple, as a ratio must be above zero.
_MIN_MULTIPLE = 0.001


class CheckAnalysis(Analysis):
    """Names each side after its file, and gives each candidate the verdict that its evidence calls for."""

    def describe(self, side: Measured, context: Context) -> Measured:
        """Return the side with its name, and on a GPU with its time by the device's own clock."""
        return _named(super().describe(side, context), context)

    def describe_failure(self, side: Measured, context: Context) -> Measured:
        """Return a side that failed with its name."""
        return _named(side, context)

    def compares_fresh_inputs(self) -> bool:
        """Return False, as the check has tried far more inputs already."""
        return False

    def describe_group(self, sides: list[Measured]) -> list[Measured]:
        """Set each timed side against the reference's work, and the ceilings of its own precision."""
        reference_roofline = sides[0].trace.facts.get(ROOFLINE)
        if not reference_roofline or "latency" not in sides[0].result.metrics:
            return sides
        # If the reference itself seems to beat the machine, then its work was miscounted.
        is_count_credible = not _beyond_roofline(sides[0].result, reference_roofline)
        return [replace(side, result=_with_roofline(side, is_count_credible)) for side in sides]

    def revise_comparisons(
        self, sides: list[Measured], comparisons: list[Comparison], context: Context
    ) -> list[Comparison]:
        """Return each side's comparisons with its verdict on correctness. An incorrect one keeps none of its time."""
        reference = sides[0]
        revised = []
        for side in sides[1:]:
            timings = [
                comparison
                for comparison in comparisons
                if (comparison.baseline, comparison.candidate) == (reference.result.id, side.result.id)
            ]
            if EVIDENCE in side.trace.facts:
                revised += _judged(reference, side, timings, context)
            else:
                revised += _of_other_form(side, timings)
        return revised


def _named(side: Measured, context: Context) -> Measured:
    """Return the side with its name. It also gets any finding on files that have no partner."""
    result = replace(side.result, name=_name_of(side, context))
    if context.known.get("unpaired"):
        result = replace(result, findings=[*result.findings, Finding("unpaired_files", context.known["unpaired"])])
    return replace(side, result=result)


def _name_of(side: Measured, context: Context) -> str:
    """Return a side's file as the user gave it, with what is swept; or the change that makes it of the reference."""
    case, change = side.case, side.result.change or ""
    if change and not change.startswith("model="):
        return f"the reference with {change}"
    name = case.model.removesuffix(f":{CANDIDATE_CLASS if change else REFERENCE_CLASS}")
    if os.path.isabs(name):
        name = min(name, os.path.relpath(name), key=len)
    values = {**case.given(), **case.domain, **case.params}
    swept = [f"{option}={option_value_text(values[option])}" for option in context.swept if option in values]
    return redact_text(" ".join([name, *swept]), context.secrets)


def evidence_of(result: Result) -> Evidence:
    """Return what the check of a candidate found, including what showed only when it was timed."""
    stored = (result.setup or {})[EVIDENCE]
    evidence = Evidence(**{name: value for name, value in stored.items() if name in vars(Evidence())})
    if evidence.failure or evidence.is_only_less_precise:
        return evidence
    for finding in result.findings:
        if finding.code == "wrong_when_timed":
            return replace(evidence, failure=f"after its timed calls, {finding.message}", doubt="")
    if result.error and not evidence.doubt:
        cause = result.error.message.splitlines()[0].rstrip(".")
        words = f"when it was timed, it failed: {cause}"
        if result.error.kind in ("exception", "crash"):
            return replace(evidence, failure=words)
        return replace(evidence, doubt=words)
    return evidence


def _judged(reference: Measured, side: Measured, timings: list[Comparison], context: Context) -> list[Comparison]:
    """Return a candidate's comparisons of time, if it may have any, and that of its error. All hold its verdict."""
    evidence = evidence_of(side.result)
    is_allowed = context.sampling_settings.allow_different_outputs
    if evidence.correct == "no" and not is_allowed:
        timings = []
    multiple = max(evidence.multiple, _MIN_MULTIPLE)
    error_words = f"its error is {number(multiple, 2)} times the reference's own"
    if multiple >= UNLIKE or not (evidence.inputs or evidence.failure):
        error_words = "its error could not be measured"
    of_error = build_comparison(
        reference.result, side.result, ERROR_MULTIPLE, Estimate(multiple), context.rules.ungated()
    )
    of_error = replace(
        of_error,
        change=side.result.change,
        sentence=error_words,
        fail_if_undecided=context.rules.fail_if_undecided or None,
    )
    check = OutputCheck(
        error_words,
        relative_error=evidence.relative_error,
        allowed=is_allowed,
        calls=evidence.calls or None,
    )
    verdict: dict[str, Any] = {
        "outputs": OUTPUTS_BY_VERDICT[evidence.correct],
        "correct": evidence.correct,
        "correct_reason": evidence.reason(),
        "must_be_correct": not is_allowed,
    }
    lead, *others = [replace(comparison, **verdict) for comparison in (*timings, of_error)]
    return [replace(lead, output_check=check), *others]


def _of_other_form(side: Measured, timings: list[Comparison]) -> list[Comparison]:
    """Return the comparisons of another form of the reference, which is there for its time, and is barely checked."""
    message = side.trace.findings.get("wrong_when_timed")
    correct = "no" if message else "unknown"
    reason = f"On the problem's own input, {message}." if message else "It was checked only on the problem's own input."
    verdict: dict[str, Any] = {"outputs": OUTPUTS_BY_VERDICT[correct], "correct": correct, "correct_reason": reason}
    revised = []
    for comparison in timings:
        check = (
            OutputCheck(message or "it is a form of the reference", allowed=True) if comparison.output_check else None
        )
        revised.append(replace(comparison, output_check=check, must_be_correct=False, **verdict))
    return revised


def _kernel_seconds(result: Result) -> float:
    """Return a call's time by the device's own clock where it has one, and otherwise by the host's."""
    return result.metrics.get("device_time", result.metrics["latency"]).value or 0.0


def _beyond_roofline(result: Result, roofline: dict[str, Any]) -> Finding | None:
    """Return the finding that a time is shorter than the machine's peak rates allow, if it is."""
    work = kernel_work(roofline.get("flops"), roofline.get("bytes", 0), result.case.get("cache") == "cold")
    for ceiling, seconds in least_seconds(work, roofline["ceilings"]).items():
        if seconds > MAX_CEILING_SHARE * _kernel_seconds(result):
            what = "arithmetic" if ceiling == "compute" else "memory traffic"
            return Finding(
                "beyond_roofline",
                f"It takes {quantity(_kernel_seconds(result), 's')}, and the reference's {what} alone needs "
                f"{quantity(seconds, 's')} at this machine's peak rate. Make sure that it may skip that work.",
            )
    return None


def _with_roofline(side: Measured, is_count_credible: bool) -> Result:
    """Return a timed result with its rates and its share of the roofline, or with a finding if it lies beyond that."""
    result = side.result
    roofline = side.trace.facts.get(ROOFLINE)
    if not roofline or "latency" not in result.metrics:
        return result
    doubt = why_flops_are_unknown(roofline.get("uncounted"))
    work = kernel_work(roofline.get("flops"), roofline.get("bytes", 0), result.case.get("cache") == "cold", doubt)
    rates, bound = against_ceilings(work, _kernel_seconds(result), roofline["ceilings"])
    metrics = {**result.metrics, **rates, "bytes_moved": Metric(roofline.get("bytes", 0), "B")}
    setup = {**(result.setup or {}), "bound": bound, "ceilings": roofline["ceilings"]}
    setup.pop(ROOFLINE, None)
    finding = _beyond_roofline(result, roofline) if is_count_credible else None
    findings = [*result.findings, finding] if finding else result.findings
    return replace(result, metrics=metrics, setup=setup, findings=findings)
