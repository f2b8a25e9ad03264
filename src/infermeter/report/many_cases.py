"""The answer of a comparison over many cases: a sentence for each candidate, and a row for each of its cases."""

from __future__ import annotations

from infermeter.core.analysis.correctness import is_unproven, is_wrong
from infermeter.core.analysis.reconciling import is_uneven
from infermeter.core.analysis.summary import by_candidate, summarise
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.record import Comparison, Record, Result
from infermeter.report.comparisons import Sections
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section, Table, Tone
from infermeter.report.ranking import as_clause, rightness, short_side, speed

_MEMORIES = ("peak_device_memory", "peak_memory")


def _overall(totals: list[Comparison], cases: list[str]) -> str:
    """A mean would hide that some cases gain and others lose."""
    verdicts = [each.verdict for each in totals]
    tally = ", ".join(f"{verdicts.count(each)} {each}" for each in dict.fromkeys(sorted(verdicts)))
    mean = f"{summarise(totals).sentence}, as the geometric mean of {len(totals)} cases ({tally})"
    slower = [pair for pair in zip(totals, cases) if pair[0].verdict == "slower"]
    if not slower or len(slower) == len(totals):
        return mean
    worst, case = max(slower, key=lambda pair: pair[0].ratio)
    return f"at {case} it is {worst.sentence}. Over all: {mean}"


def _doubts(own: list[Comparison], failed: list[Result]) -> str:
    wrong = sum(map(is_wrong, own))
    counts = {
        "failed in": len(failed),
        "wrong in": wrong,
        "outputs differ in": sum(rightness(each) == "differs" for each in own),
        "not known to be correct in": sum(map(is_unproven, own)),
    }
    said = "".join(f"; {what} {count} of {len(own) + len(failed)} cases" for what, count in counts.items() if count)
    if said or any(each.correct != "yes" for each in own):
        return said
    where = "it is correct in every case: in the first, " if own[1:] else ""
    return f"; {where}{as_clause(own[0].correct_reason)}"


def _memory(each: Comparison, sections: Sections) -> str:
    found = next(filter(None, (sections.other(each, name) for name in _MEMORIES)), None)
    return (found.sentence or "").partition(",")[0] if found and found.verdict in ("faster", "slower") else ""


def over_cases(record: Record, labels: Labels, sections: Sections) -> tuple[Section, Table]:
    """The candidate that is fastest over all comes first."""
    results = {each.id: each for each in record.results}
    every = sorted(by_candidate(record), key=lambda own: summarise(own).ratio)
    lines: Section = []
    rows, tones = [], list[Tone]()
    for own in every:
        first = own[0]
        name, base_name = (
            short_side(labels.side(results[each])) if each in results else ""
            for each in (first.candidate, first.baseline)
        )
        is_saved = first.method == "saved"
        subject = "new against base" if is_saved else f"{name} against {base_name}"
        subject += "".join(f", {words}" for words in first.also_changed or ())
        totals = [(sections.other(each, MEAN) if is_uneven(each) else None) or each for each in own]
        failed = [each for each in record.results if each.error and (is_saved or each.change == first.change)]
        said = _overall(totals, list(map(sections.case, own))) if own[1:] else sections.verdict(first)[0]
        lines.append(Line(f"{subject}: {said}{_doubts(own, failed)}.", "bad" if any(map(is_wrong, own)) else "title"))
        side = [name] * bool(every[1:])
        for each, total in zip(own, totals):
            base = results.get(each.baseline)
            case = labels.case_cells(base) if base else [""] * len(labels.keys)
            state = "" if rightness(each) == "matches" or not each.output_check else rightness(each)
            verdict = "open" if total.verdict == "inconclusive" else total.verdict
            rows.append(
                [*case, *side, *sections.latencies(each), speed(total), verdict, _memory(each, sections), state]
            )
            tones.append("bad" if is_wrong(each) else sections.verdict(each)[1])
        rows += [[*labels.case_cells(each), *side, "", "", "", "FAILED", "", ""] for each in failed]
        tones += list[Tone](["bad"] * len(failed))
    keys = [*labels.case_header, *["side"] * bool(every[1:])]
    header = [*keys, "before", "after", "speed", "verdict", "memory", "quality"]
    return lines, Table(header, rows, tones, len(keys), ("parameters",)).without_empty_columns()
