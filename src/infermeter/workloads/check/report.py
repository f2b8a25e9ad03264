"""The report of a check: one sentence for each candidate, or for many problems their shares and a table."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from infermeter.core.analysis.pairing import typical_ratio
from infermeter.core.analysis.verdicts import has_too_few_rounds
from infermeter.core.spec.record import Comparison, Record, Result
from infermeter.core.text.digits import count_of, ratio_texts, rough_percent
from infermeter.report.ceilings import ceilings_lines
from infermeter.report.columns import format_metric, metric_of
from infermeter.report.page import Line, Page, Section, Table, Tone
from infermeter.report.ranking import as_clause, format_speedup, speed_predicate
from infermeter.report.workload import Answer, ChapterData, WorkloadReport
from infermeter.workloads.check.analysis import evidence_of
from infermeter.workloads.check.declaration import ERROR_MULTIPLE, EVIDENCE, WORKLOAD
from infermeter.workloads.check.evidence import Evidence

_BATCH_STATISTICS = "Batch normalisation uses the statistics of each batch, as it does in KernelBench."
_ROOFLINE_LEGEND = "Roofline: the reference's arithmetic or memory traffic, as a share of this machine's peak rate."


@dataclass(frozen=True)
class _Candidate:
    """A candidate, with everything that the report says about it."""

    result: Result
    evidence: Evidence
    #: Its comparison of latency with the reference, if it was timed.
    timing: Comparison | None
    #: The other forms of the reference that were timed beside it.
    other_forms: list[Result]

    @property
    def is_correct_and_faster(self) -> bool:
        """Return whether it is known to be correct, and surely faster than the reference."""
        return self.evidence.correct == "yes" and self.timing is not None and self.timing.verdict == "faster"

    @property
    def tone(self) -> Tone:
        """Return the tone of what is said about it."""
        if self.evidence.correct == "yes":
            return "good" if self.is_correct_and_faster else ""
        return "bad" if self.evidence.correct == "no" else "doubt"

    @property
    def state(self) -> str:
        """Return its correctness in a word or two, for a table. Capitals mark what fails the command."""
        if self.evidence.correct == "yes":
            return "specialised" if self.evidence.refused_sizes else "correct"
        if self.result.error:
            return "FAILED"
        if self.evidence.correct == "unknown":
            return "unknown"
        return "LESS PRECISE" if self.evidence.is_only_less_precise else "WRONG"


class CheckReport(WorkloadReport):
    """Says of each candidate whether it is correct, on what, and how much faster it is."""

    position = 45

    def recognizes(self, result: Result) -> bool:
        """Return whether a result is a side of a check."""
        return (result.asked or {}).get("workload") == WORKLOAD.name

    def comparison_answer(self, data: ChapterData) -> Answer | None:
        """Return a sentence for each candidate of one problem, or the shares of several problems; and the table."""
        record = data.top_level
        candidates = _candidates_in(record)
        if not candidates:
            return None
        details = [line for candidate in candidates for line in _lines_about(candidate)]
        figures: Page = [[_table(record, candidates), *_legend(record)]]
        if len({candidate.result.group for candidate in candidates}) == 1:
            return Answer(details, figures)
        unproven = [candidate for candidate in candidates if candidate.evidence.correct != "yes"]
        figures.append([line for candidate in unproven for line in _lines_about(candidate)])
        return Answer([_shares(candidates)], figures)

    def sections_before_tables(self, data: ChapterData) -> Page:
        """Return the table of the first screen, and for several problems the sentence about each candidate too."""
        candidates = _candidates_in(data.top_level)
        if not candidates:
            return []
        sections: Page = [[_table(data.top_level, candidates), *_legend(data.top_level)]]
        if len({candidate.result.group for candidate in candidates}) > 1:
            sections.append([line for candidate in candidates for line in _lines_about(candidate)])
        return sections

    def sections_after_tables(self, data: ChapterData) -> Page:
        """Return a section with each distinct set of ceilings that the kernels were set against."""
        results = filter(self.recognizes, data.top_level.results)
        return [list(dict.fromkeys(line for result in results for line in ceilings_lines(result)))]


def _timings_in(record: Record) -> dict[str, Comparison]:
    """Return each timed side's comparison of latency, by the id of its result."""
    return {comparison.candidate: comparison for comparison in record.comparisons if comparison.metric == "latency"}


def _candidates_in(record: Record) -> list[_Candidate]:
    """Return the record's candidates. It has none if it compares saved results, whose verdict is another."""
    judged = {comparison.candidate for comparison in record.comparisons if comparison.metric == ERROR_MULTIPLE}
    timings = _timings_in(record)
    other_forms: dict[object, list[Result]] = {}
    for result in record.results:
        if result.id in timings and EVIDENCE not in (result.setup or {}):
            other_forms.setdefault((result.run, result.group), []).append(result)
    return [
        _Candidate(result, evidence_of(result), timings.get(result.id), other_forms.get((result.run, result.group), []))
        for result in record.results
        if result.id in judged
    ]


def _lines_about(candidate: _Candidate) -> Section:
    """Return the sentence about a candidate, and after a failure the smallest input and the command to repeat it."""
    evidence = candidate.evidence
    lines: Section = [Line(_sentence(candidate), candidate.tone or "title")]
    if evidence.correct == "no" and evidence.smallest_input:
        lines.append(Line(f"The smallest failing input found is {evidence.smallest_input}.", "", 1))
    if evidence.correct == "no" and evidence.command:
        lines.append(Line("To repeat it:", depth=1, command=evidence.command))
    return lines


def _sentence(candidate: _Candidate) -> str:
    """Return whether a candidate is correct, on what, and how much faster it is."""
    name, evidence = candidate.result.name, candidate.evidence
    speed = _speed_words(candidate)
    if evidence.correct == "yes":
        return f"{name} is correct {evidence.extent()}, and {speed or 'was not timed'}."
    state = "incorrect" if evidence.correct == "no" else "not known to be correct"
    sentence = f"{name} is {state}: {as_clause(evidence.reason())}."
    return f"{sentence} It {speed}." if candidate.timing else sentence


def _speed_words(candidate: _Candidate) -> str:
    """Return how a candidate's time compares with the reference's and its other forms', or why it has none."""
    if candidate.evidence.is_interpreted:
        return "was not timed, as Triton's interpreter says nothing about speed"
    if not candidate.timing:
        return ""
    words = [speed_predicate(candidate.timing, "the reference")]
    for form in candidate.other_forms:
        speedup = typical_ratio(candidate.result.samples, form.samples, candidate.timing.alpha or 0.05)
        if speedup and has_too_few_rounds(speedup):
            words.append(f"it had too few rounds to be compared with {form.name}")
        elif speedup and speedup.low and speedup.high:
            value, low, high = ratio_texts(speedup.value, speedup.low, speedup.high, False)
            words.append(f"it has {value} times the speed of {form.name} ({low} to {high})")
    return "; ".join(words)


def _shares(candidates: list[_Candidate]) -> Line:
    """Return the sentence that sums up many candidates: the share that is correct and surely faster."""
    total = len(candidates)
    winners = sum(candidate.is_correct_and_faster for candidate in candidates)
    verdicts = Counter(candidate.evidence.correct for candidate in candidates)
    text = (
        f"Correct and surely faster: {winners} of {count_of(total, 'candidate')} ({winners / total:.0%}). "
        f"Correct: {verdicts['yes']}. Incorrect: {verdicts['no']}."
    )
    if verdicts["unknown"]:
        text += f" Unknown: {verdicts['unknown']}."
    return Line(text, "title")


def _table(record: Record, candidates: list[_Candidate]) -> Table:
    """Return a row for each side, with its correctness, its time, its speed-up and its share of the roofline."""
    candidate_by_id = {candidate.result.id: candidate for candidate in candidates}
    timings = _timings_in(record)
    rows = []
    tones: list[Tone] = []
    for result in record.results:
        candidate = candidate_by_id.get(result.id)
        timing = timings.get(result.id)
        state = "FAILED" if result.error else "reference"
        if candidate:
            state = candidate.state
        figures = ["", "", "", ""]
        if timing or not candidate:
            speedup = format_speedup(timing) if timing else ""
            times = [format_metric(result.metrics.get(name)) for name in ("latency", "device_time")]
            figures = [speedup, *times, _roofline_cell(result)]
        rows.append([result.name, state, *figures])
        tones.append(candidate.tone if candidate else "")
    header = ["kernel", "verdict", "speed", "time", "on device", "roofline"]
    return Table(header, rows, tones, keys=1, prose=("kernel", "verdict")).without_empty_columns()


def _roofline_cell(result: Result) -> str:
    """Return the share of the nearer ceiling that a side reaches, or nothing if that is not known."""
    share = metric_of(result, "ceiling_share").value
    return rough_percent(share) if share else ""


def _legend(record: Record) -> Section:
    """Return the line that explains the table, as far as it needs that."""
    sentences = []
    if any(map(_roofline_cell, record.results)):
        sentences.append(_ROOFLINE_LEGEND)
    if any((result.setup or {}).get("batch_statistics") for result in record.results):
        sentences.append(_BATCH_STATISTICS)
    return [Line(" ".join(sentences), "aside")] if sentences else []
