"""The answer of a comparison over many cases: a sentence for each candidate, and a row for each of its cases."""

from __future__ import annotations

from infermeter.core.analysis.correctness import is_unproven, is_wrong
from infermeter.core.analysis.summary import by_candidate, summarise
from infermeter.core.spec.record import Comparison, Record, Result
from infermeter.report.caveats import paired_time_notes
from infermeter.report.columns import MEMORY_METRICS
from infermeter.report.comparisons import ComparisonIndex, lead_comparisons
from infermeter.report.page import Line, Section, Table, Tone
from infermeter.report.ranking import as_clause, correctness_word, format_speedup
from infermeter.report.workload import Answer


def answer_over_cases(record: Record, index: ComparisonIndex) -> Answer:
    """Return a sentence for each candidate and one table of all their cases, the fastest candidate first."""
    labels = index.labels
    candidates = sorted(by_candidate(record), key=lambda leads: summarise(leads).ratio)
    has_side_column = len(candidates) > 1
    sentences: Section = []
    rows = []
    tones: list[Tone] = []
    for leads in candidates:
        failed = _failed_results(record, leads[0])
        sentences.append(_candidate_sentence(leads, failed, index))
        side_cells = [_side_name(leads[0].candidate, index)] if has_side_column else []
        for lead in leads:
            rows.append([*index.case_cells(lead), *side_cells, *_verdict_cells(lead, index)])
            _, tone = index.verdict(lead)
            tones.append("bad" if is_wrong(lead) else tone)
        for result in failed:
            rows.append([*labels.case_cells(result), *side_cells, "", "", "", "FAILED", "", "", ""])
            tones.append("bad")
    keys = [*labels.case_header, "side"] if has_side_column else labels.case_header
    header = [*keys, "before", "after", "speed", "verdict", "on device", "memory", "quality"]
    table = Table(header, rows, tones, keys=len(keys), prose=("parameters",))
    return Answer(sentences, [[table.without_empty_columns(), *paired_time_notes(lead_comparisons(record), index)]])


def _failed_results(record: Record, lead: Comparison) -> list[Result]:
    """Return the failed results of a comparison's candidate in any case. Between saved runs, all failures count."""
    failed = [result for result in record.results if result.error]
    if lead.method == "saved":
        return failed
    return [result for result in failed if result.change == lead.change]


def _side_name(result_id: str, index: ComparisonIndex) -> str:
    """Return the short name of a result's side, or an empty string if the record lacks the result."""
    result = index.results.get(result_id)
    return index.labels.short_side_name(result) if result else ""


def _candidate_sentence(leads: list[Comparison], failed: list[Result], index: ComparisonIndex) -> Line:
    """Return the sentence that says how fast and how correct one candidate is over all its cases."""
    first = leads[0]
    if first.method == "saved":
        subject = "new against base"
    else:
        subject = f"{_side_name(first.candidate, index)} against {_side_name(first.baseline, index)}"
    subject = ", ".join([subject, *(first.also_changed or ())])
    if len(leads) > 1:
        verdict = _overall_verdict(leads, index)
    else:
        verdict, _ = index.verdict(first)
    tone: Tone = "bad" if any(map(is_wrong, leads)) else "title"
    return Line(f"{subject}: {verdict}{_correctness_clauses(leads, len(failed))}.", tone)


def _overall_verdict(leads: list[Comparison], index: ComparisonIndex) -> str:
    """Return the geometric mean of the cases. If only some are slower, the worst leads, as a mean would hide it."""
    totals = [index.total_time(lead) for lead in leads]
    verdicts = [total.verdict for total in totals]
    counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in sorted(set(verdicts)))
    mean = f"{summarise(totals).sentence}, as the geometric mean of {len(totals)} cases ({counts})"
    slower = [total for total in totals if total.verdict == "slower"]
    if not slower or len(slower) == len(totals):
        return mean
    worst = max(slower, key=lambda total: total.ratio)
    return f"at {index.case_name(worst)} it is {worst.sentence}. Over all: {mean}"


def _correctness_clauses(leads: list[Comparison], failed_count: int) -> str:
    """Return clauses that count a candidate's failed, wrong and unproven cases, or that say that all are correct."""
    counts = {
        "failed in": failed_count,
        "wrong in": sum(map(is_wrong, leads)),
        "outputs differ in": sum(correctness_word(lead) == "differs" for lead in leads),
        "not known to be correct in": sum(map(is_unproven, leads)),
    }
    case_count = len(leads) + failed_count
    problems = "".join(f"; {problem} {count} of {case_count} cases" for problem, count in counts.items() if count)
    if problems or any(lead.correct != "yes" for lead in leads):
        return problems
    reason = as_clause(leads[0].correct_reason)
    if len(leads) > 1:
        return f"; it is correct in every case: in the first, {reason}"
    return f"; {reason}"


def _verdict_cells(lead: Comparison, index: ComparisonIndex) -> list[str]:
    """Return one case's cells: the times before and after, the speed-up, the verdict, memory and quality.

    A kernel on a GPU also has its speed-up by the GPU's own clock, which leaves out the cost of launching it.
    """
    total = index.total_time(lead)
    verdict = "undecided" if total.verdict == "inconclusive" else total.verdict
    correctness = correctness_word(lead)
    if correctness == "matches" or not lead.output_check:
        correctness = ""
    device_time = index.on_metric(lead, "device_time")
    on_device = format_speedup(device_time) if device_time else ""
    memory = _memory_change(lead, index)
    return [*index.latencies(lead), format_speedup(total), verdict, on_device, memory, correctness]


def _memory_change(lead: Comparison, index: ComparisonIndex) -> str:
    """Return the first clause of the verdict on peak memory if that is `faster` or `slower`, or else nothing."""
    memory = next(filter(None, (index.on_metric(lead, metric) for metric in MEMORY_METRICS)), None)
    if not memory or memory.verdict not in ("faster", "slower"):
        return ""
    return (memory.sentence or "").partition(",")[0]
