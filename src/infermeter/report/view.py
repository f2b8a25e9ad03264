"""Assembles a record into a page. The first screen and `--details` are two selections from the same chapters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import takewhile

from infermeter.core.analysis.history import histories
from infermeter.core.spec.record import Record, Tuning
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.report.causes import cause_sections
from infermeter.report.caveats import candidate_notes, paired_time_notes, terms
from infermeter.report.comparison_details import comparison_sections, verdict_line
from infermeter.report.comparisons import ComparisonIndex, lead_comparisons
from infermeter.report.correctness import correctness_section
from infermeter.report.doubts import Placement, failure_lines, first_screen_findings, summarize_findings
from infermeter.report.heading import Heading, heading_of
from infermeter.report.headline import headline
from infermeter.report.history import history_section
from infermeter.report.labels import Labels
from infermeter.report.many_cases import answer_over_cases
from infermeter.report.page import Line, Page, Section, lines_in, without_empty_sections
from infermeter.report.phrases import MAX_NAMED, join_nonempty
from infermeter.report.quality import latency_by_length_sections
from infermeter.report.ranking import Ranking, is_single_case
from infermeter.report.results import detailed_result_sections, first_screen_result_sections
from infermeter.report.saving import saved_section
from infermeter.report.splitting import deciding_step, split_into_chapters, top_level_results, without_searches
from infermeter.report.workload import Answer, ChapterData, workload_reports
from infermeter.report.worst_inputs import worst_input_sections
from infermeter.search.bisection.report import bisection_failures, bisection_page
from infermeter.search.capacity.report import capacity_section, curve_sections
from infermeter.search.tuning.report import tuning_failures, tuning_page

#: These findings about a whole record are failures, so they open the page.
_RECORD_ALARM_CODES = ("newly_failed", "gate_unmeasured", "nothing_compared", "not_saved", "model_not_saved")


@dataclass(frozen=True)
class Chapter:
    """Everything that a page can show about one set of results that belong together."""

    heading: Heading
    #: These are the failures, tripped gates and wrong outputs. They come first on every page.
    alarms: Section
    answer: Section
    #: These are the tables that belong to the answer.
    answer_tables: Page
    #: This says of each candidate whether it is correct, and why. The first screen has that in its other parts.
    correctness: Section
    #: This shows where candidates go wrong: on which inputs, in which layers, or under load.
    errors: Page
    #: These are the first screen's other sections, such as the layers that changed and the folders that were saved.
    explanations: Page
    #: These are the doubts that are unusual enough for the first screen.
    notes: Section
    #: These are the verdicts in full, and all the tables.
    evidence: Page
    #: These are the workloads' own doubts, such as the cases that were skipped.
    workload_notes: Section
    #: These are all the findings, the routine ones too.
    findings: Section
    #: This gives the confidence, the margin and the tolerance.
    terms: str
    #: These are the steps of a search that failed. The search went on without them, so they are no alarms.
    failed_steps: tuple[Line, ...] = ()

    @property
    def failures(self) -> list[Line]:
        """Return a line for each thing that failed, for an overview of several chapters."""
        return [*(line for line in lines_in(self.alarms) if line.tone == "bad"), *self.failed_steps]

    @property
    def figures(self) -> Page:
        """Return the sections that the first screen shows between the answer and the notes."""
        return [*self.answer_tables, *self.errors, *self.explanations]

    def first_screen(self) -> Page:
        """Return what went wrong, the answer, its table, and only the doubts that are unusual."""
        return [
            self.alarms,
            [*self.answer, self.heading.one_line(), *self.heading.column_lines()],
            *self.figures,
            self.notes,
        ]

    def details(self) -> Page:
        """Return what went wrong, the answer, all the evidence and all the doubts."""
        page = [self.alarms, self.answer, [self.heading.title, *self.heading.asides()], *self.evidence]
        page.append(self.workload_notes)
        if self.findings:
            page.append([Line("Findings", "title"), *self.findings])
        return page


def page_of(record: Record, view: View = PLAIN_VIEW) -> Page:
    """Return a record as a page: the first screen of each chapter, or its details if the view asks for them."""
    chapters = [build_chapter(part, view) for part in split_into_chapters(record)]
    closing_terms = chapters[-1].terms
    page = [record_alarms(record), _failed_chapters_section(chapters)]
    for chapter in chapters:
        page += chapter.details() if view.is_detailed else chapter.first_screen()
        if chapter.terms and chapter.terms != closing_terms:
            page.append([Line(chapter.terms, "aside")])
    page.append(record_history(record))
    hint = "" if view.is_detailed else "--details shows more."
    page.append([*record_notes(record), Line(join_nonempty(" ", [closing_terms, hint]), "aside")])
    return without_empty_sections(page)


def record_alarms(record: Record) -> Section:
    """Return a line for each finding about the whole record that is a failure."""
    return [Line(finding.message, "bad") for finding in record.findings if finding.code in _RECORD_ALARM_CODES]


def record_notes(record: Record) -> Section:
    """Return a line for each finding about the whole record that is only a doubt."""
    return [Line(finding.message, "doubt") for finding in record.findings if finding.code not in _RECORD_ALARM_CODES]


def record_history(record: Record) -> Section:
    """Return the section on how each case has changed from run to run. The steps of searches do not count."""
    return history_section(histories(without_searches(record)))


def _failed_chapters_section(chapters: list[Chapter]) -> Section:
    """Return the first failure of each chapter that has any, to open a page of several chapters."""
    failed = [chapter for chapter in chapters if chapter.failures]
    if len(chapters) < 2 or not failed:
        return []
    section: Section = [Line(f"{len(failed)} of {len(chapters)} groups of results have failures:", "bad")]
    for chapter in failed:
        section.append(Line(f"{chapter.heading.title.text}: {chapter.failures[0].text}", "bad", 1))
    return section


def build_chapter(record: Record, view: View) -> Chapter:
    """Assemble one of the records that `split_into_chapters` returns."""
    if record.tunings or record.bisections:
        return _search_chapter(record, view)
    return _measurement_chapter(record, view)


def _search_chapter(record: Record, view: View) -> Chapter:
    """Assemble the chapter of a `tune` or a `bisect`: its own answer, with the evidence of its deciding step."""
    step = deciding_step(record)
    step_chapter = _measurement_chapter(step, view)
    if record.tuning:
        answer, *answer_tables = tuning_page(record.tuning)
        heading = _tuning_heading(record, record.tuning, step_chapter.heading)
        failed_steps = tuning_failures(record.tuning)
    else:
        assert record.bisection
        answer, *answer_tables = bisection_page(record, record.bisection)
        heading = Heading(step_chapter.heading.title, machines=step_chapter.heading.machines)
        failed_steps = bisection_failures(record.bisection)
    answer_tables = without_empty_sections(answer_tables)
    saved = without_empty_sections([saved_section(record)])
    return replace(
        step_chapter,
        heading=heading,
        alarms=[],
        answer=answer,
        answer_tables=answer_tables,
        correctness=step_chapter.correctness if record.tuning else [],
        errors=[],
        explanations=saved,
        notes=step_chapter.notes if record.tuning and step.comparisons else [],
        evidence=[*answer_tables, *saved, *step_chapter.evidence],
        failed_steps=tuple(failed_steps),
    )


def _tuning_heading(record: Record, tuning: Tuning, step_heading: Heading) -> Heading:
    """Return the heading of `tune`, which gives the baseline's settings, its data and the machine."""
    baseline = Record(record.runs, [result for result in record.results if result.id == tuning.baseline])
    heading = heading_of(baseline, Labels(baseline))
    settings = f"starting from {heading.settings}" if heading.settings else ""
    return replace(heading, title=step_heading.title, settings=settings)


def _measurement_chapter(record: Record, view: View) -> Chapter:
    """Assemble the chapter of ordinary results. Sections that the first screen and the details share are built once."""
    top_level = top_level_results(record)
    labels = Labels(top_level)
    data = ChapterData(record, top_level, labels, view)
    index = ComparisonIndex(top_level, labels)
    reports = workload_reports()

    capacities = capacity_section(top_level, labels)
    curves = curve_sections(top_level, labels)
    workload_verdicts = [section for report in reports for section in report.verdict_sections(data)]
    workload_errors = [section for report in reports for section in report.correctness_sections(data)]
    causes = cause_sections(top_level, labels)
    worst_inputs = worst_input_sections(top_level, labels)
    saved = saved_section(top_level)
    evidence = [
        capacities,
        *comparison_sections(top_level, index),
        *worst_inputs,
        *workload_errors,
        *workload_verdicts,
        *causes,
        *(section for report in reports for section in report.sections_before_tables(data)),
        *curves,
        *detailed_result_sections(top_level, labels),
        *latency_by_length_sections(top_level.results, labels),
        *(section for report in reports for section in report.sections_after_tables(data)),
        saved,
    ]
    own_answer = next(filter(None, (report.comparison_answer(data) for report in reports)), None)
    if capacities:
        answer = _capacity_answer(top_level, index, capacities, curves)
    else:
        answer = own_answer or _answer(data, index)

    layer_rows = [result for result in record.results if result.parent]
    findings = summarize_findings(top_level.results, layer_rows, labels)
    placed = first_screen_findings(findings)
    comparison_notes = candidate_notes(top_level, index)
    workload_notes = [part for report in reports for part in report.notes(data)]
    return Chapter(
        heading=heading_of(top_level, labels),
        alarms=[
            *failure_lines(top_level.results, labels),
            *(line for line in comparison_notes if line.tone == "bad"),
            *placed[Placement.ALARMS],
        ],
        answer=[*answer.sentences, *placed[Placement.ANSWER]],
        answer_tables=without_empty_sections(answer.figures),
        correctness=[] if own_answer else correctness_section(top_level, index),
        errors=without_empty_sections([*worst_inputs[:MAX_NAMED], *workload_errors]),
        explanations=without_empty_sections([*workload_verdicts, *causes, saved]),
        notes=[*(line for line in comparison_notes if line.tone != "bad"), *workload_notes, *placed[Placement.NOTES]],
        evidence=without_empty_sections(evidence),
        workload_notes=workload_notes,
        findings=[Line(finding.text, "doubt", 1) for finding in findings],
        terms=terms(top_level, lead_comparisons(top_level)),
    )


def _capacity_answer(record: Record, index: ComparisonIndex, capacities: Section, curves: Page) -> Answer:
    """Return the answer of a search for capacity: the sentences that open its section, then any verdicts."""
    sentences: Section = list(takewhile(lambda part: isinstance(part, Line), capacities))
    table_and_legend = capacities[len(sentences) :]
    sentences += [verdict_line(lead, index) for lead in lead_comparisons(record)]
    return Answer(sentences, [table_and_legend, *curves[:1]])


def _answer(data: ChapterData, index: ComparisonIndex) -> Answer:
    """Return a chapter's answer: the verdict of its comparisons, or a workload's own answer, or else the headline."""
    record = data.top_level
    leads = lead_comparisons(record)
    if is_single_case(record, leads):
        ranking = Ranking(record, index)
        notes = paired_time_notes(ranking.shown_time_comparisons(), index)
        return Answer([ranking.sentence()], [[ranking.table(), *notes]])
    if leads:
        return answer_over_cases(record, index)
    for report in workload_reports():
        if answer := report.answer(data):
            return answer
    return Answer([headline(record.results, data.labels)], first_screen_result_sections(record, data.labels))
