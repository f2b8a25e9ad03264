"""A record as a page: what was measured, the answer, the evidence, and what is doubtful."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from typing import Any

from infermeter.core.analysis.history import histories
from infermeter.core.spec.record import Record, Result, Run
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.core.text.digits import quantity, setting
from infermeter.report.brief import Brief, brief_of
from infermeter.report.causes import cause_sections
from infermeter.report.comparisons import comparison_sections
from infermeter.report.doubts import MOST_NAMED, finding_lines
from infermeter.report.history import history_section
from infermeter.report.labels import Labels, short_name
from infermeter.report.page import Line, Page, Section
from infermeter.report.quality import real_input_sections
from infermeter.report.results import result_sections
from infermeter.report.saving import saved_section
from infermeter.search.bisection.report import bisection_page
from infermeter.search.capacity.report import capacity_sections, curve_sections
from infermeter.search.tuning.report import tuning_page
from infermeter.workloads.layers.error_report import error_sections
from infermeter.workloads.layers.report import ceilings_line, change_sections, layer_sections
from infermeter.workloads.layers.scaling_report import scaling_sections
from infermeter.workloads.op.report import skipped_section

_SAID_BY_VALUE = ("task", "runtime", "device", "dtype")
_USUAL = {"direction": "forward", "seed": 0, "matmul_precision": "highest", "provider": "cpu", "io_binding": "on"}
_ALARMING = ("newly_failed", "gate_unmeasured", "nothing_compared", "not_saved", "model_not_saved")
_NAMING = ("model", "command")
_MOST_SETTINGS = 12
_NO_RUN = Run("", {})


@dataclass(frozen=True)
class Chapter:
    heading: Section
    brief: Brief
    #: The verdicts in full, and all the tables.
    evidence: Page
    doubts: Page


def page_of(record: Record, view: View = PLAIN_VIEW) -> Page:
    page: Page = []
    made = [chapter_of(part, view) for part in chapters(record)]
    history, notes = closing_sections(record)
    page += [[line for line in notes if isinstance(line, Line) and line.tone == "bad"]]
    if made[1:] and (alarmed := [each for each in made if each.brief.alarms]):
        page.append([Line(f"{len(alarmed)} of {len(made)} groups of results have failures:", "bad")])
        page[-1] += [
            Line(f"{_first_text(each.heading)}: {_first_text(each.brief.alarms)}", "bad", 1) for each in alarmed
        ]
    for each in made:
        brief = each.brief
        if view.is_detailed:
            page += [brief.alarms, brief.answer, each.heading, *each.evidence, *each.doubts]
        else:
            subject = ", ".join(
                line.text for line in each.heading if isinstance(line, Line) and not line.text.startswith("on ")
            )
            page += [brief.alarms, [*brief.answer, Line(subject, "aside")], *brief.figures, brief.notes]
        page.append([Line(brief.terms, "aside")] if brief.terms and brief.terms != made[-1].brief.terms else [])
    rest: Section = [line for line in notes if isinstance(line, Line) and line.tone != "bad"]
    terms = " ".join(filter(None, [made[-1].brief.terms, "--details shows more." * (not view.is_detailed)]))
    return [section for section in (*page, history, [*rest, Line(terms, "aside")]) if section]


def _first_text(section: Section) -> str:
    return next((each.text for each in section if isinstance(each, Line)), "")


def closing_sections(record: Record) -> tuple[Section, Section]:
    """Of the record as a whole: its history, and the notes on it."""
    notes: Section = [Line(each.message, "bad" if each.code in _ALARMING else "doubt") for each in record.findings]
    return history_section(histories(without_searches(record))), notes


def _searches(record: Record) -> list[Record]:
    """Each `tune` and `bisect`, with its steps. One that was resumed is told as it last ended."""
    ends = [
        *(Record(bisections=[each]) for each in record.bisections),
        *(Record(tunings=[each]) for each in record.tunings),
    ]
    latest = {tuple(found.runs[:1]): each for each in ends if (found := each.tuning or each.bisection)}
    parts = []
    for each in latest.values():
        runs = {run for found in (each.tuning, each.bisection) if found for run in found.runs}
        results = [result for result in record.results if result.run in runs]
        ids = {result.id for result in results}
        comparisons = [one for one in record.comparisons if one.candidate in ids]
        parts.append(
            replace(each, runs=[run for run in record.runs if run.id in runs], results=results, comparisons=comparisons)
        )
    return parts


def without_searches(record: Record) -> Record:
    steps = {run for found in (*record.bisections, *record.tunings) for run in found.runs}  # type: ignore[attr-defined]
    if not steps:
        return record
    results = [each for each in record.results if each.run not in steps]
    ids = {each.id for each in results}
    comparisons = [each for each in record.comparisons if each.candidate in ids]
    return Record([run for run in record.runs if run.id not in steps], results, comparisons, record.findings)


def last_step(search: Record) -> Record:
    """Of `tune`, the run that has its winner; of `bisect`, the last one."""
    winner = next((each for each in search.results if search.tuning and each.id == search.tuning.winner), None)
    run = (winner or search.results[-1]).run if search.results else None
    results = [each for each in search.results if each.run == run]
    comparisons = [each for each in search.comparisons if each.candidate in {result.id for result in results}]
    return Record([each for each in search.runs if each.id == run], results, comparisons)


def top_level_results(record: Record) -> Record:
    return replace(record, results=[each for each in record.results if not each.parent and each.status != "skipped"])


def chapters(record: Record) -> list[Record]:
    """Runs that asked about different models, or with different candidates, get tables of their own."""
    if record.tunings or record.bisections:
        rest = replace(without_searches(record), tunings=[], bisections=[])
        return [*_searches(record), *(chapters(rest) if rest.results else ())]
    if any(each.method == "saved" for each in record.comparisons):
        return [record]
    runs: dict[str | None, list[Result]] = {}
    for result in record.results:
        runs.setdefault(result.run, []).append(result)
    about: dict[str | None, Run] = {run.id: run for run in record.runs}
    alike: dict[object, list[Result]] = {}
    for results in runs.values():
        first, source = results[0], about.get(results[0].run, _NO_RUN).source or {}
        several = source and any(each.case.get("model") != first.case.get("model") for each in results)
        subject = (not several and first.case.get("model")) or (first.kind != "operator" and source.get("file"))
        question = setting(subject), source.get("format"), frozenset(result.change for result in results)
        alike.setdefault(question, []).extend(results)
    if len(alike) < 2:
        return [record]
    parts = [
        Record(list({each.run: about[each.run] for each in own if each.run in about}.values()), own)
        for own in alike.values()
    ]
    homes = {result.id: chapter for chapter in parts for result in chapter.results}
    for each in (each for each in record.comparisons if each.candidate in homes):
        homes[each.candidate].comparisons.append(each)
    return parts


def _of_a_search(record: Record, view: View) -> Chapter:
    last = chapter_of(last_step(record), view)
    if record.tuning:
        head, *figures = tuning_page(record.tuning)
        figures.append(saved_section(record))
    else:
        assert record.bisection
        head, *figures = bisection_page(record, record.bisection)
    notes = last.brief.notes if record.tuning and last_step(record).comparisons else []
    brief = Brief([], head, list(filter(None, figures)), notes, last.brief.terms)
    return Chapter(last.heading[:1], brief, [*brief.figures, *last.evidence], last.doubts)


def chapter_of(record: Record, view: View) -> Chapter:
    if record.tunings or record.bisections:
        return _of_a_search(record, view)
    skipped = [result for result in record.results if not result.parent and result.status == "skipped"]
    wholes = top_level_results(record)
    labels = Labels(wholes)
    verdicts = [
        *capacity_sections(wholes, labels),
        *comparison_sections(wholes, labels),
        *change_sections(record, labels, view),
    ]
    verdicts += error_sections(record, labels, view)
    ceilings = (line for each in wholes.results if each.kind == "operator" for line in ceilings_line(each))
    figures: Page = [
        *layer_sections(record, labels, view),
        *curve_sections(wholes, labels),
        *result_sections(wholes, labels),
        *real_input_sections(wholes, labels),
        [*dict.fromkeys(ceilings)],
        *scaling_sections(record, labels, view),
        saved_section(wholes),
    ]
    findings = finding_lines(wholes, labels, [row for row in record.results if row.parent])
    doubts: Page = [skipped_section(skipped), [Line("Findings", "title"), *findings] if findings else []]
    evidence = filter(None, [*verdicts, *cause_sections(wholes, labels), *figures])
    brief = brief_of(record, wholes, labels, view)
    return Chapter(_heading(wholes, labels), brief, list(evidence), list(filter(None, doubts)))


def _words(key: str, value: Any) -> str:
    if (key, value) == ("runtime", "python"):
        return "a plain callable"
    if key == "direction":
        return "forward and backward" if value == "both" else setting(value)
    if key in _SAID_BY_VALUE:
        return setting(value)
    if key.startswith("limit."):
        return f"{key.removeprefix('limit.')}={quantity(value, 's', 3)}"
    if key == "data":
        return f"data={os.path.basename(str(value).rstrip('/'))}"
    if key == "threads":
        return f"{value} thread{'' if value == 1 else 's'}"
    return key.replace("_", " ") if value is True and "." not in key else f"{short_name(key)}={setting(value)}"


def _heading(record: Record, labels: Labels) -> Section:
    if not record.results:
        return [Line("No results.")]
    shared = {key: value for key, value in labels.shared.items() if _USUAL.get(key) != value}
    for word in {word for each in record.results for word in re.findall(r"[\w.-]+(?==)", each.change or "")}:
        for key in (word.replace("-", "_"), f"params.{word}", f"env.{word}") if word not in _NAMING else ():
            shared.pop(key, None)  # it is the baseline's alone
    if "command" in shared or "command" in labels.keys:
        shared.pop("model", None)
    named = [
        setting(shared.pop(key)) for key in ("command", "model", "suite", "operator", "parameters") if key in shared
    ]
    sources = list(
        dict.fromkeys(f"{run.source.get('file')} ({run.source.get('format')})" for run in record.runs if run.source)
    )
    read = f"read from {_some(sources, MOST_NAMED)}" if sources else ""
    if not named and len(sources) == 1:
        named, read = sources, ""
    title = " ".join(named).strip() or f"{len(record.results)} result{'s' * (len(record.results) > 1)}"
    settings = _some([_words(key, value) for key, value in shared.items()], _MOST_SETTINGS if sources else len(shared))
    machines = {_machine(run.environment) for run in record.runs}
    return [
        Line(title, "title"),
        *(Line(text, "aside") for text in (settings, *sorted(machines)[:MOST_NAMED], read) if text),
    ]


def _some(words: list[str], most: int) -> str:
    return ", ".join(words[:most]) + f", and {len(words) - most} more" * (len(words) > most)


def _machine(environment: dict[str, Any]) -> str:
    cpu, gpus = environment.get("cpu"), environment.get("gpus")
    cpu = cpu if isinstance(cpu, dict) else {}
    cores = f"{cpu['usable_cores']} cores" if cpu.get("usable_cores") else ""
    host = f"{cpu['name']} ({cores})" if cpu.get("name") and cores else cpu.get("name") or cores
    cards = {str(gpu.get("name")) for gpu in gpus if isinstance(gpu, dict)} if isinstance(gpus, list) else set()
    return "on " + ", ".join(map(str, filter(None, [host, *sorted(cards)]))) if host or cards else ""
