"""What the first screen adds to the answer of a comparison: notes on the candidates, and the terms of the verdict."""

from __future__ import annotations

from dataclasses import replace

from infermeter.core.spec.record import Comparison, Record
from infermeter.core.text.digits import count_of, percent
from infermeter.report.comparison_notes import first_screen_notes
from infermeter.report.comparisons import PAIRED_TIME_LEGEND, ComparisonIndex, lead_comparisons
from infermeter.report.page import Line
from infermeter.report.phrases import MAX_NAMED, list_first
from infermeter.report.quality import first_screen_quality_lines

#: The first screen mentions a candidate's own median where its paired time differs from that by more than this share.
_NOTABLE_DIFFERENCE = 0.05


def candidate_notes(record: Record, index: ComparisonIndex) -> list[Line]:
    """Return the first screen's notes on all the candidates. A note that several share appears once."""
    leads = lead_comparisons(record)
    is_only_candidate = len(leads) == 1
    names_by_note: dict[Line, list[str]] = {}
    for lead in leads:
        candidate = index.results.get(lead.candidate)
        name = index.labels.short_name(candidate) if candidate else ""
        quality_lines = first_screen_quality_lines(lead, is_only_candidate)
        for line in (*quality_lines, *first_screen_notes(lead, index, is_only_candidate)):
            names_by_note.setdefault(replace(line, depth=0), []).append(name)

    has_failures = any(result.error for result in record.results)
    notes = []
    for line, names in names_by_note.items():
        is_alarm = line.tone == "bad"
        subject = "; ".join(names) if is_alarm or len(names) <= MAX_NAMED else f"{len(names)} cases"
        is_about_some = len(names) < len(leads)
        # An alarm, or a note beside another side's failure, must say whose it is even if there is only one candidate.
        needs_its_name = (is_alarm or has_failures) and len(names) == 1 and bool(subject)
        if is_about_some or needs_its_name:
            line = replace(line, text=f"{subject}: {line.text}")
        notes.append(line)
    return notes


def terms(record: Record, leads: list[Comparison]) -> str:
    """Return the sentences that give the confidence of the intervals, the margin, and how outputs were compared."""
    confidences = [lead.confidence for lead in leads]
    if record.results:
        confidences += [metric.confidence for metric in record.results[0].metrics.values()]
    confidence = next(filter(None, confidences), None)
    tolerances = [lead.output_check.tolerance or 0.0 for lead in leads if lead.output_check and not lead.quality]
    tolerance = max(tolerances, default=0)

    sentences = []
    if confidence:
        sentences.append(f"Intervals have {percent(confidence)} confidence.")
    if leads and leads[0].margin:
        sentences.append(f"Times within {percent(leads[0].margin)} count as the same.")
    if len(leads) > 1 and (inputs := _checked_inputs(leads)):  # The answer says it of a single candidate.
        sentences.append(f"Outputs were compared on {inputs}.")
    if tolerance:
        sentences.append(f"The tolerance for outputs is a relative error of {tolerance:g}.")
    return " ".join(sentences)


def _checked_inputs(leads: list[Comparison]) -> str:
    """Return the inputs on which the candidates' outputs agreed with the baseline's, as in `3 synthetic inputs`."""
    descriptions = []
    for lead in leads:
        check = lead.output_check
        if check and check.equal_real_inputs:
            descriptions.append(count_of(check.equal_real_inputs, "real input"))
        elif check and check.checked_on and not lead.quality:
            descriptions.append(check.checked_on)
    return " or ".join(list(dict.fromkeys(descriptions))[:MAX_NAMED])


def paired_time_notes(comparisons: list[Comparison], index: ComparisonIndex) -> list[Line]:
    """Return a note on the candidates whose paired time is clearly not their own median, if there are any."""
    medians = []
    for comparison in comparisons:
        if own_median := index.other_own_median(comparison, _NOTABLE_DIFFERENCE):
            medians.append(f"{own_median} for {index.labels.short_name(index.results[comparison.candidate])}")
    if not medians:
        return []
    return [Line(f"{PAIRED_TIME_LEGEND} Its own median is {list_first(medians, MAX_NAMED)}.", "aside")]
