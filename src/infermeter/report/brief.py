"""The first screen: what went wrong, the answer, one table, and only what is unusual."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import takewhile

from infermeter.core.analysis.summary import by_candidate
from infermeter.core.spec.record import Comparison, Record, rows_by_parent
from infermeter.core.spec.settings import View
from infermeter.core.text.digits import percent
from infermeter.report.causes import cause_sections
from infermeter.report.comparisons import Sections
from infermeter.report.doubts import MOST_NAMED, failure_lines, finding_lines
from infermeter.report.headline import headline, slowest_layers
from infermeter.report.labels import Labels
from infermeter.report.many_cases import over_cases
from infermeter.report.page import Line, Page, Section
from infermeter.report.quality import quality_lines, worst_input_sections
from infermeter.report.ranking import Ranking, short_side
from infermeter.report.results import main_sections
from infermeter.report.saving import saved_section
from infermeter.search.capacity.report import capacity_sections, curve_sections
from infermeter.workloads.layers.error_report import error_sections
from infermeter.workloads.layers.report import change_sections
from infermeter.workloads.op.report import skipped_section

#: Findings that tell how something was measured, which only the details need.
_ROUTINE = (
    "few_samples", "averaged_samples", "in_process", "profiled", "averaged_layers", "not_sliced", "much_padding",
)  # fmt: skip
#: Findings without which the answer would mislead.
_MISLEADING = ("repeat_is_cheap", "unfair", "overloaded", "limit_broken")
_FAILURES = ("failed_requests",)


@dataclass(frozen=True)
class Brief:
    #: Failures, tripped gates and wrong outputs.
    alarms: Section
    answer: Section
    figures: Page
    notes: Section
    #: The confidence, and what was allowed.
    terms: str


def _notes_of(leads: list[Comparison], wholes: Record, labels: Labels, sections: Sections) -> list[Line]:
    """What several candidates have to say in the same words is said once."""
    results, said = {each.id: each for each in wholes.results}, dict[Line, list[str]]()
    for each in leads:
        name = short_side(labels.name(results[each.candidate])) if each.candidate in results else ""
        judged = [line for line in quality_lines(each) if isinstance(line, Line)]
        is_alone, is_kept = not leads[1:], each.quality and each.quality.verdict == "kept"
        lines = [*judged[: is_alone or not is_kept], *judged[2:], *sections.brief_notes(each, is_alone)]
        for line in lines:
            said.setdefault(replace(line, depth=0), []).append(name)
    notes, has_failures = [], any(each.error for each in wholes.results)
    for line, names in said.items():
        is_bad = line.tone == "bad"
        whose = "; ".join(names) if is_bad or len(names) <= MOST_NAMED else f"{len(names)} cases"
        is_named = len(names) < len(leads) or ((is_bad or has_failures) and len(names) == 1 and whose)
        notes.append(replace(line, text=f"{whose}: {line.text}") if is_named else line)
    return notes


def terms(wholes: Record, leads: list[Comparison]) -> str:
    known = [
        *(each.confidence for each in leads),
        *(m.confidence for r in wholes.results[:1] for m in r.metrics.values()),
    ]
    confidence = next(filter(None, known), None)
    tolerance = max(
        (each.output_check.tolerance or 0.0 for each in leads if each.output_check and not each.quality), default=0
    )
    parts = [
        f"Intervals have {percent(confidence)} confidence." if confidence else "",
        f"Times within {percent(leads[0].margin)} count as the same." if leads and leads[0].margin else "",
        f"The tolerance for outputs is a relative error of {tolerance:g}." if tolerance else "",
    ]
    return " ".join(filter(None, parts))


def is_one_contest(wholes: Record, leads: list[Comparison]) -> bool:
    """Return whether the results are the sides of a single case, measured together."""
    if not leads or leads[0].method == "saved":
        return False
    return len({each.baseline for each in leads}) == 1 and len(wholes.results) <= (wholes.results[0].sides or 0)


def brief_of(record: Record, wholes: Record, labels: Labels, view: View) -> Brief:
    sections, rows = Sections(wholes, labels), rows_by_parent(record)
    leads = [each for own in by_candidate(wholes) for each in own]
    notes, capacities = _notes_of(leads, wholes, labels, sections), capacity_sections(wholes, labels)
    answer: Section
    figures: Page
    if capacities:
        answer = list(takewhile(lambda part: isinstance(part, Line), capacities[0]))
        figures = [capacities[0][len(answer) :], *curve_sections(wholes, labels)[:1]]
        answer += [sections.one(each)[0] for each in leads]
    elif is_one_contest(wholes, leads):
        ranking = Ranking(wholes, labels, sections)
        answer, figures = [ranking.sentence()], [[ranking.table()]]
    elif leads:
        answer, table = over_cases(wholes, labels, sections)
        figures = [[table]]
    else:
        tops = [
            top
            for each in wholes.results
            if (top := slowest_layers(each, rows.get(each.id, []), labels, len(rows) == 1))
        ]
        answer = tops[-1][:1] if tops else [headline(wholes.results, labels)]
        figures = [tops[-1][1:], *(top[:1] for top in tops[:-1])] if tops else main_sections(wholes, labels)
    figures += worst_input_sections(wholes, labels)[:MOST_NAMED]
    figures += [*change_sections(record, labels, view), *error_sections(record, labels, view)]
    figures += [*cause_sections(wholes, labels), saved_section(wholes)]
    alarms: Section = [*failure_lines(wholes.results, labels)]
    alarms += [line for line in notes if line.tone == "bad"]
    skipped = [each for each in record.results if not each.parent and each.status == "skipped"]
    findings = finding_lines(wholes, labels, [row for own in rows.values() for row in own], _ROUTINE)
    unusual = [replace(line, depth=0) for line in findings]
    answer += [line for line in unusual if line.text.startswith(_MISLEADING)]
    alarms += [replace(line, tone="bad") for line in unusual if line.text.startswith(_FAILURES)]
    rest: Section = [*(line for line in notes if line.tone != "bad"), *skipped_section(skipped)]
    rest += [line for line in unusual if not line.text.startswith((*_MISLEADING, *_FAILURES))]
    return Brief(alarms, answer, list(filter(None, figures)), rest, terms(wholes, leads))
