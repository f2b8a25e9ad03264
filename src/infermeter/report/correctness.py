"""Says for each candidate whether it is correct, and what that verdict rests on."""

from __future__ import annotations

from infermeter.core.analysis.summary import by_candidate
from infermeter.core.spec.record import Comparison, Record
from infermeter.report.comparisons import ComparisonIndex
from infermeter.report.page import Line, Section, Tone
from infermeter.report.phrases import MAX_NAMED
from infermeter.report.quality import quality_lines

_VERDICT_WORDS = {"yes": "is correct", "no": "is incorrect", "unknown": "is not known to be correct"}
_VERDICT_TONES: dict[str, Tone] = {"yes": "good", "no": "bad", "unknown": "doubt"}
_LEAST_CORRECT_FIRST = ("no", "unknown", "yes")


def correctness_section(record: Record, index: ComparisonIndex) -> Section:
    """Return the verdict and the evidence of each candidate whose outputs were checked."""
    section: Section = []
    for leads in by_candidate(record):
        checked = [lead for lead in leads if lead.output_check and lead.candidate in index.results]
        for verdict in _LEAST_CORRECT_FIRST:
            if cases := [lead for lead in checked if lead.correct == verdict]:
                section += _verdict_lines(cases, len(leads), index)
    return section


def _verdict_lines(cases: list[Comparison], case_count: int, index: ComparisonIndex) -> list[Line]:
    """Return the verdict that these cases of one candidate share, with the evidence of the first of them."""
    first = cases[0]
    words = _VERDICT_WORDS[first.correct]
    tone = _VERDICT_TONES[first.correct]
    if first.correct == "no" and not first.must_be_correct:
        words = "gives other answers, which is allowed"
        tone = "doubt"
    text = f"{index.labels.short_side_name(index.results[first.candidate])} {words}"
    if case_count == 1:
        text += "."
    elif len(cases) == 1:
        text += f" at {index.case_name(first)}."
    else:
        text += f" {_describe_cases(cases, case_count, index)}. At {index.case_name(first)}:"
    return [Line(f"{text} {first.correct_reason or ''}".rstrip(), tone), *_evidence_lines(first)]


def _describe_cases(cases: list[Comparison], case_count: int, index: ComparisonIndex) -> str:
    """Return the words that name or count several of a candidate's cases."""
    if len(cases) == case_count:
        return f"in all {case_count} cases"
    if len(cases) <= MAX_NAMED:
        return f"at {' and '.join(map(index.case_name, cases))}"
    return f"in {len(cases)} of {case_count} cases"


def _evidence_lines(lead: Comparison) -> list[Line]:
    """Return the scores on real inputs, or else how near the outputs were, unless the verdict's reason says that."""
    if lead.quality:
        return quality_lines(lead)
    assert lead.output_check
    if lead.output_check.message in (lead.correct_reason or ""):
        return []
    return [Line(f"Found: {lead.output_check.message}.", depth=1)]
