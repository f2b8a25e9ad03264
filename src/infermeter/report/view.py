"""A record as a page: what was measured, the answer, the evidence, and what is doubtful."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from infermeter.analysis.history import histories
from infermeter.report.bisection import bisection_page
from infermeter.report.comparisons import comparison_sections
from infermeter.report.history import history_section
from infermeter.report.labels import Labels, short_name
from infermeter.report.layer_errors import error_sections
from infermeter.report.layers import ceilings_line, change_sections, layer_sections
from infermeter.report.load import capacity_sections, curve_sections
from infermeter.report.operators import skipped_section
from infermeter.report.page import Line, Page, Section
from infermeter.report.quality import real_input_sections
from infermeter.report.results import result_sections
from infermeter.report.saving import saved_section
from infermeter.report.scaling import scaling_sections
from infermeter.report.tuning import tuning_page
from infermeter.spec.effort import PLAIN_VIEW, View
from infermeter.spec.record import Finding, Record, Result, Run
from infermeter.text.digits import quantity, setting

_SAID_BY_VALUE = ("task", "runtime", "device", "dtype")
_USUAL = {"direction": "forward", "seed": 0, "matmul_precision": "highest"}
_STDERR_LINES = 4
_LONGEST_ERROR = 400
_MOST_NAMED = 3
_MOST_SETTINGS = 12
_NO_RUN = Run("", {})


@dataclass(frozen=True)
class Chapter:
    heading: Section
    answer: Page
    evidence: Page
    doubts: Page


def page_of(record: Record, view: View = PLAIN_VIEW) -> Page:
    """In a terminal what is doubtful comes last, where the eye is."""
    if record.bisection:
        return bisection_page(record, record.bisection)
    if record.tuning:
        notes = [Line(each.message, "doubt") for each in record.findings]
        return [*tuning_page(record.tuning), saved_section(record), list(notes)]
    made = (chapter_of(part, view) for part in chapters(record))
    page = [section for each in made for section in (each.heading, *each.answer, *each.evidence, *each.doubts)]
    return [*page, *filter(None, closing_sections(record))]


def closing_sections(record: Record) -> tuple[Section, Section]:
    """Of the record as a whole: its history, and the notes on it."""
    notes = [Line(each.message, "bad" if each.code == "newly_failed" else "doubt", 1) for each in record.findings]
    notes += [Line(record.bisection.sentence, "title", 1)] if record.bisection else []
    return history_section(histories(record)), [Line("Notes", "title"), *notes] if notes else []


def wholes_of(record: Record) -> Record:
    return replace(record, results=[each for each in record.results if not each.parent and each.status != "skipped"])


def chapters(record: Record) -> list[Record]:
    """Runs that asked about different models, or with different candidates, get tables of their own."""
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


def chapter_of(record: Record, view: View) -> Chapter:
    skipped = [result for result in record.results if not result.parent and result.status == "skipped"]
    wholes = wholes_of(record)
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
    doubts: Page = [
        [line for result in wholes.results for line in _failure(result, labels)],
        skipped_section(skipped),
        _findings(wholes, labels, [row for row in record.results if row.parent]),
    ]
    figures = list(filter(None, figures))
    nothing: Section = [Line("Nothing was measured.", "title")]
    heading = _heading(wholes, labels) if wholes.results or not skipped else nothing
    return Chapter(heading, verdicts or figures[:1], figures[not verdicts :], list(filter(None, doubts)))


def _words(key: str, value: Any) -> str:
    if (key, value) == ("runtime", "python"):
        return "a plain callable"
    if key == "direction":
        return "forward and backward" if value == "both" else setting(value)
    if key in _SAID_BY_VALUE:
        return setting(value)
    if key.startswith("limit."):
        return f"{key.removeprefix('limit.')}={quantity(value, 's', 3)}"
    if key == "threads":
        return f"{value} thread{'' if value == 1 else 's'}"
    return key.replace("_", " ") if value is True and "." not in key else f"{short_name(key)}={setting(value)}"


def _heading(record: Record, labels: Labels) -> Section:
    if not record.results:
        return [Line("No results.")]
    shared = {key: value for key, value in labels.shared.items() if _USUAL.get(key) != value}
    if "command" in shared or "command" in labels.keys:
        shared.pop("model", None)
    named = [
        setting(shared.pop(key)) for key in ("command", "model", "suite", "operator", "parameters") if key in shared
    ]
    sources = list(
        dict.fromkeys(f"{run.source.get('file')} ({run.source.get('format')})" for run in record.runs if run.source)
    )
    read = f"read from {_some(sources, _MOST_NAMED)}" if sources else ""
    if not named and len(sources) == 1:
        named, read = sources, ""
    title = " ".join(named).strip() or f"{len(record.results)} result{'s' * (len(record.results) > 1)}"
    settings = _some([_words(key, value) for key, value in shared.items()], _MOST_SETTINGS if sources else len(shared))
    machines = {_machine(run.environment) for run in record.runs}
    return [
        Line(title, "title"),
        *(Line(text, "aside") for text in (settings, *sorted(machines)[:_MOST_NAMED], read) if text),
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


def _failure(result: Result, labels: Labels) -> list[Line]:
    error = result.error
    if not error:
        return []
    during = f" in {error.phase}" if error.phase else ""
    message = error.message if len(error.message) <= _LONGEST_ERROR else error.message[:_LONGEST_ERROR] + "..."
    details = [*(f"at {frame}" for frame in (error.where or [])[-1:]), *(error.stderr or [])[-_STDERR_LINES:]]
    return [
        Line(f"{labels.words(result) or result.name}: {error.kind}{during}: {message}", "bad"),
        *(Line(line.strip(), "aside", 1) for line in details if error.kind != "unsupported"),
    ]


def _findings(record: Record, labels: Labels, rows: list[Result]) -> Section:
    """A finding that many rows have is told once, in the words of the first."""
    by_code: dict[str, list[tuple[Result, str]]] = {}
    for result in record.results:
        for finding in result.findings:
            by_code.setdefault(finding.code, []).append((result, finding.message))
    working = sum(result.status == "ok" for result in record.results)
    lines = []
    for code, found in by_code.items():
        first, message = found[0]
        names = [labels.words(result) for result, _ in found]
        if code == "few_samples":
            message, where = f"? marks a percentile with too few samples. {message.partition('. ')[2]}", ""
        elif len(found) >= working and len({text for _, text in found}) == 1:
            where = ""
        elif len({text for _, text in found}) == 1 and len(found) <= _MOST_NAMED:
            where = "; ".join(names)
        else:
            where = (labels.words(first) or first.name) + (f", and {len(found) - 1} more" if found[1:] else "")
        lines.append(Line(f"{code}{where and f' ({where})'}: {message}", "doubt", 1))
    of_rows: dict[Finding, list[Result]] = {}
    for row in rows:
        for finding in row.findings:
            of_rows.setdefault(finding, []).append(row)
    lines += [
        Line(f"{each.code} ({len(own)} of {len(rows)} rows, first {own[0].name}): {each.message}", "doubt", 1)
        for each, own in of_rows.items()
    ]
    return [Line("Findings", "title"), *lines] if lines else []
