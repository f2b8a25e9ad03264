"""The full answer to "is it faster?" for each candidate, as `--details` shows it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from infermeter.core.analysis.reconciling import is_uneven
from infermeter.core.analysis.summary import by_candidate, summarise
from infermeter.core.spec import registry
from infermeter.core.spec.load import searched_load_option
from infermeter.core.spec.metrics import CAPACITY, MEAN
from infermeter.core.spec.record import Comparison, Record
from infermeter.core.text.digits import number
from infermeter.report.comparison_notes import closing_lines, correctness_lines, pair_notes, side_finding_notes
from infermeter.report.comparisons import (
    NON_TIME_LABELS,
    PAIRED_TIME_LEGEND,
    ComparisonIndex,
    metric_title,
    verdict_text,
)
from infermeter.report.page import Line, Section, Table
from infermeter.report.phrases import capitalize_first
from infermeter.report.quality import quality_lines, quality_table

#: With more cases than this, they are counted and not named, and they get one piece of advice on time between them.
_MAX_LISTED_CASES = 4


def comparison_sections(record: Record, index: ComparisonIndex) -> list[Section]:
    """Return a section for each candidate, with its verdicts in all its cases."""
    return [
        _one_case_section(leads[0], index) if len(leads) == 1 else _many_cases_section(leads, index)
        for leads in by_candidate(record)
    ]


def verdict_line(lead: Comparison, index: ComparisonIndex) -> Line:
    """Return the line that names two sides and gives their verdict: on capacity if that was searched, else on time."""
    title = _comparison_title(lead, index)
    if searched_load_option(lead.case):
        capacity = index.on_metric(lead, CAPACITY)
        return Line(f"{title}: capacity {verdict_text(capacity) if capacity else 'not compared'}", "title")
    verdict, tone = index.verdict(lead)
    return Line(f"{title}: {verdict}", tone or "title")


def _comparison_title(lead: Comparison, index: ComparisonIndex) -> str:
    """Return what is compared with what, as in `dtype=float16 against dtype=float32`."""
    if lead.method == "saved":
        return f"new against base, with {lead.change}" if lead.change else "new against base"
    candidate = lead.change or "candidate"
    if lead.also_changed:
        candidate += f", {', '.join(lead.also_changed)},"
    baseline = index.results.get(lead.baseline)
    if not baseline:
        return f"{candidate} against the baseline"
    title = f"{candidate} against {index.labels.side_name(baseline)}"
    if "machine" in baseline.case and "machine" in index.labels.keys:
        title += f", on {baseline.case['machine']}"
    return title


def _one_case_section(lead: Comparison, index: ComparisonIndex) -> Section:
    """Return the section of a candidate that has one case: the verdict, the other metrics, quality and the notes."""
    is_capacity_search = bool(searched_load_option(lead.case))
    before, after = index.latencies(lead)
    if is_capacity_search:
        verdict, _ = index.verdict(lead)
        times = f"One request at a time: {verdict} ({before} -> {after})"
    else:
        times = f"{metric_title(lead.metric)}: {before} -> {after}"
        if own_median := index.other_own_median(lead):
            times += f", paired with the baseline. Its own median is {own_median}."

    section: Section = [verdict_line(lead, index), Line(times, depth=1)]
    section += [Line(index.phase_text(phase), depth=1) for phase in index.phases(lead)]
    for metric, label in NON_TIME_LABELS.items():
        is_in_verdict_line = is_capacity_search and metric == CAPACITY
        if not is_in_verdict_line and (comparison := index.on_metric(lead, metric)):
            section.append(Line(f"{capitalize_first(label)}: {verdict_text(comparison)}", depth=1))
    section += quality_lines(lead)
    section += correctness_lines([lead])
    section += closing_lines([lead], index)
    section += [replace(note, depth=1) for note in (*pair_notes(lead, index), *side_finding_notes(lead, index))]
    return section


def _many_cases_section(leads: list[Comparison], index: ComparisonIndex) -> Section:
    """Return the section of a candidate that has several cases: its tables, the mean and worst case, and the notes."""
    summary = summarise(leads)
    worst = next(lead for lead in leads if lead.candidate == summary.worst)
    has_many_cases = len(leads) > _MAX_LISTED_CASES

    section: Section = [Line(_comparison_title(leads[0], index), "title")]
    if searched_load_option(worst.case):
        section.append(Line("The times are those of one request at a time.", "aside", 1))
    section.append(_verdict_table(leads, index, NON_TIME_LABELS))
    section += _phase_tables(leads, index)
    if any(map(index.other_own_median, leads)):
        section.append(Line(PAIRED_TIME_LEGEND, "aside", 1))
    section += quality_table(leads, [index.case_name(lead) for lead in leads])
    if has_many_cases:
        section += _verdict_count_lines(leads)

    section.append(Line(f"Geometric mean of {summary.cases} cases: {summary.sentence}", depth=1))
    means = [mean for lead in leads if (mean := index.on_metric(lead, MEAN))]
    if means and any(map(is_uneven, leads)):
        section.append(Line(f"In total time: {summarise(means).sentence}", depth=1))
    worst_verdict, _ = index.verdict(worst)
    section.append(Line(f"Worst case, {index.case_name(worst)}: {worst_verdict}", depth=1))

    section += correctness_lines(leads)
    section += closing_lines(leads, index)
    section += _merged_case_notes(leads, index, advise_time=not has_many_cases)
    return section


def _phase_tables(leads: list[Comparison], index: ComparisonIndex) -> list[Table]:
    """Return a table of verdicts for each phase that any of a candidate's cases has."""
    phases_by_metric: dict[str, list[Comparison]] = {}
    for lead in leads:
        for phase in index.phases(lead):
            phases_by_metric.setdefault(phase.metric, []).append(phase)
    return [_verdict_table(phases, index, {}) for phases in phases_by_metric.values()]


def _verdict_table(comparisons: list[Comparison], index: ComparisonIndex, extra_labels: dict[str, str]) -> Table:
    """Return a row for each case with its two values and its verdict, and a column for each of the extra metrics."""
    rows = []
    tones = []
    for comparison in comparisons:
        verdict, tone = index.verdict(comparison)
        extra_cells = [_short_verdict(index.on_metric(comparison, metric)) for metric in extra_labels]
        rows.append([*index.case_cells(comparison), *index.latencies(comparison), verdict, *extra_cells])
        tones.append(tone)
    metric = comparisons[0].metric
    verdict_header = "verdict" if metric == "latency" else registry.metric(metric).label
    prose = (verdict_header, *extra_labels.values())
    keys = index.labels.case_header
    return Table([*keys, "before", "after", *prose], rows, tones, keys=len(keys), prose=prose).without_empty_columns()


def _short_verdict(comparison: Comparison | None) -> str:
    """Return the first clause of a verdict, without its interval or margin, for a narrow column."""
    if not comparison:
        return ""
    text = verdict_text(comparison)
    for separator in (",", ":", " within"):
        text = text.partition(separator)[0]
    return text


def _verdict_count_lines(leads: list[Comparison]) -> Iterator[Line]:
    """Yield how many cases have each verdict, and how much more time would settle half of the undecided ones."""
    counts = Counter(lead.verdict for lead in leads)
    yield Line(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) + ".", depth=1)
    if more_seconds := [lead.more_time for lead in leads if lead.more_time]:
        seconds = number(median(more_seconds), 2)
        yield Line(f"About {seconds} s more --time would probably settle half of the undecided cases.", "doubt", 1)


def _merged_case_notes(leads: list[Comparison], index: ComparisonIndex, advise_time: bool) -> Iterator[Line]:
    """Yield each distinct note on a candidate's cases once, after the names or the count of the cases that have it."""
    cases_by_note: dict[Line, list[str]] = {}
    for lead in leads:
        for note in (*pair_notes(lead, index, advise_time), *side_finding_notes(lead, index)):
            cases_by_note.setdefault(note, []).append(index.case_name(lead))
    for note, cases in cases_by_note.items():
        if len(cases) == len(leads):
            subject = "Every case"
        elif len(cases) <= _MAX_LISTED_CASES or note.tone == "bad":
            subject = "; ".join(cases)
        else:
            subject = f"{len(cases)} cases"
        yield Line(f"{subject}: {note.text}", note.tone, 1)
