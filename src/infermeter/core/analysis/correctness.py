"""The one verdict on correctness. Everything that ranks, gates, saves or shows a candidate reads only this."""

from __future__ import annotations

from dataclasses import replace

from infermeter.core.spec.quality import MEASURES, OWN, measure_key
from infermeter.core.spec.record import Comparison, Correct, Outputs, Quality, Record
from infermeter.core.text.digits import count_calls, count_of, number

#: The codes of the findings which say that quality could not be judged.
UNJUDGED = ("quality_unjudged", "limit_unjudged")
#: A workload that reaches its own verdict on correctness stores this as the state of the `outputs`.
OUTPUTS_BY_VERDICT: dict[str, Outputs] = {"yes": "match", "no": "differ", "unknown": "unchecked"}


def decide_correctness(comparison: Comparison) -> tuple[Correct, str]:
    """Return whether the candidate is correct, from all the evidence, with one sentence that says why.

    It is `yes` only where every check that applies has run and passed. No check stands in for one that could not run.
    """
    check, quality = comparison.output_check, comparison.quality
    if comparison.method == "saved":
        return "unknown", "Saved results hold no outputs to compare."
    if check is None:
        return "unknown", "Its outputs were not compared."
    if quality and quality.verdict == "lost":
        return decide_by_quality(quality)
    if comparison.outputs == "differ":
        return "no", f"Its outputs differ: {check.message}."
    if quality and not (quality.doubt and check.equal_real_inputs):
        return decide_by_quality(quality)
    for finding in comparison.findings:
        if finding.code in UNJUDGED and not quality:
            return "unknown", finding.message
    if check.equal_real_inputs:
        return "yes", f"Its outputs match on {count_of(check.equal_real_inputs, 'real input')}."
    if comparison.outputs == "unchecked":
        return "unknown", f"Its outputs are unchecked: {check.message}."
    if "data" in comparison.case:
        return "unknown", "It was not run on the real inputs."
    if not check.checked_on:
        return "unknown", "Its outputs agree on 1 input, which a cached answer would too. Measure it again."
    if check.doubt:
        return "unknown", f"Its outputs agree on {check.checked_on}, but {check.doubt}."
    calls = f", over {count_calls(check.calls)}" if check.calls else ""
    if check.has_few_calls:
        calls += " (a rare fault could hide)"
    return "yes", f"Its outputs match on {check.checked_on}{calls}."


def measure_name(quality: Quality) -> str:
    """Return the word for what is kept, such as `accuracy`."""
    key = measure_key(quality.metric, quality.measure)
    return "quality" if key == OWN or MEASURES[key].relative else MEASURES[key].label


def lost_name(quality: Quality) -> str:
    """Return the word for what a worse candidate has less of. An error rate grows, so that word is then `quality`."""
    key = measure_key(quality.metric, quality.measure)
    return measure_name(quality) if key == OWN or MEASURES[key].rises else "quality"


def _describe_loss(quality: Quality) -> str:
    """Return a sentence on how the measure of quality moved from the baseline to the candidate."""
    key = measure_key(quality.metric, quality.measure)
    label = quality.metric if key == OWN else MEASURES[key].label
    levels = f"from {number(quality.baseline, 4)} to {number(quality.candidate, 4)}"
    return f"It loses too much on {count_of(quality.inputs, 'real input')}: {label} goes {levels}."


def decide_by_quality(quality: Quality) -> tuple[Correct, str]:
    """Return whether a candidate is correct, and why, from the scores of real inputs alone."""
    if quality.verdict == "lost":
        return "no", quality.fault or _describe_loss(quality)
    inputs = count_of(quality.inputs, "real input")
    if quality.doubt:
        return "unknown", f"It was run on {inputs}, but {quality.doubt}."
    if quality.verdict == "inconclusive":
        forecast = f" About {quality.more_inputs:,} more would probably settle it." if quality.more_inputs else ""
        return "unknown", f"On {inputs}, it may or may not lose too much {lost_name(quality)}.{forecast}"
    name = measure_name(quality)
    is_abbreviation = name[1:2].isupper() or name == "chrF"
    kept = f"{name if is_abbreviation else name[0].upper() + name[1:]} is kept on {inputs}"
    if quality.inputs_run:
        return "yes", f"{kept}, and it fails on none of {quality.inputs_run:,}."
    if (quality.available or 0) > quality.inputs:
        return "yes", f"{kept} of {quality.available:,}."
    return "yes", f"{kept}."


def with_correctness(record: Record) -> Record:
    """Return the record with a verdict on correctness in every comparison.

    Of the comparisons between two sides, only the leading one holds the evidence, and all get its verdict. Stored
    results from before there was such a verdict get it in the same way.
    """
    leads = {(lead.baseline, lead.candidate): lead for lead in record.comparisons if lead.output_check}

    def with_verdict(comparison: Comparison) -> Comparison:
        if comparison.correct_reason:
            return comparison
        lead = leads.get((comparison.baseline, comparison.candidate), comparison)
        correct, reason = decide_correctness(lead)
        return replace(comparison, correct=correct, correct_reason=reason, must_be_correct=_must_be_correct(lead))

    return replace(record, comparisons=[with_verdict(comparison) for comparison in record.comparisons])


def _must_be_correct(lead: Comparison) -> bool:
    """Return whether the candidate was asked for the baseline's answers, from the comparison with the evidence."""
    check = lead.output_check
    if check is None:
        return False
    # In format version 1 as first released, a loss of quality was marked as an allowed difference of outputs.
    return not check.allowed or check.message == "quality is lost"


def skips_work(comparison: Comparison) -> bool:
    """Return whether a side was timed on answers that it remembered."""
    return any(finding.code == "work_not_timed" for finding in comparison.findings)


def may_win(comparison: Comparison) -> bool:
    """Return whether a candidate may be recommended: it is correct, or nothing could or had to be checked."""
    if skips_work(comparison):
        return False
    if comparison.correct != "unknown":
        return comparison.correct == "yes"
    check = comparison.output_check
    if check and check.nothing_to_check:
        return True
    return not comparison.must_be_correct


def is_wrong(comparison: Comparison) -> bool:
    """Return whether the candidate is incorrect, though it was asked for the baseline's answers."""
    return comparison.correct == "no" and comparison.must_be_correct


def loses_quality(comparison: Comparison) -> bool:
    """Return whether the candidate is incorrect for the quality that it loses, and not for a crash or a NaN."""
    if comparison.output_check and comparison.output_check.is_fault:
        return False
    return comparison.quality is not None and comparison.quality.verdict == "lost"


def is_unproven(comparison: Comparison) -> bool:
    """Return whether the candidate was asked for the baseline's answers, and it is not known to give them."""
    return comparison.correct == "unknown" and comparison.must_be_correct
