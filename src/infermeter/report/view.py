"""A record as a page: what was measured, the answer, the evidence, and what is doubtful."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from infermeter.digits import setting
from infermeter.effort import PLAIN_VIEW, View
from infermeter.record import Record, Result
from infermeter.report.comparisons import comparison_sections
from infermeter.report.labels import Labels, short_name
from infermeter.report.layers import ceilings_line, change_sections, layer_sections
from infermeter.report.operators import skipped_section
from infermeter.report.page import Line, Page, Section
from infermeter.report.results import result_sections
from infermeter.report.scaling import scaling_sections

_SAID_BY_VALUE = ("task", "runtime", "device", "dtype")
_USUAL = {"direction": "forward", "seed": 0, "matmul_precision": "highest"}
_STDERR_LINES = 4
_LONGEST_ERROR = 400
_MOST_NAMED = 3


def page_of(record: Record, view: View = PLAIN_VIEW) -> Page:
    page = [section for part in _chapters(record) for section in _chapter(part, view)]
    notes = [Line(each.message, "bad" if each.code == "newly_failed" else "", 1) for each in record.findings]
    return [*page, [Line("Notes", "title"), *notes]] if notes else page


def _chapters(record: Record) -> list[Record]:
    """Runs that asked about different models, or with different candidates, get tables of their own."""
    if any(each.method == "saved" for each in record.comparisons):
        return [record]
    runs: dict[str | None, list[Result]] = {}
    for result in record.results:
        runs.setdefault(result.run, []).append(result)
    alike: dict[object, list[Result]] = {}
    for results in runs.values():
        question = setting(results[0].case.get("model")), frozenset(result.change for result in results)
        alike.setdefault(question, []).extend(results)
    if len(alike) < 2:
        return [record]
    chapters = []
    for results in alike.values():
        ids, run_ids = {result.id for result in results}, {result.run for result in results}
        comparisons = [each for each in record.comparisons if each.candidate in ids]
        chapters.append(Record([run for run in record.runs if run.id in run_ids], results, comparisons))
    return chapters


def _chapter(record: Record, view: View) -> Page:
    skipped = [result for result in record.results if not result.parent and result.status == "skipped"]
    wholes = replace(record, results=[each for each in record.results if not each.parent and each.status != "skipped"])
    if skipped and not wholes.results:
        return [skipped_section(skipped)]
    labels = Labels(wholes)
    sections: Page = [
        _heading(wholes, labels),
        *comparison_sections(wholes, labels),
        *change_sections(record, labels, view),
        *layer_sections(record, labels, view),
        *result_sections(wholes, labels),
        [*dict.fromkeys(line for each in wholes.results if each.kind == "operator" for line in ceilings_line(each))],
        *scaling_sections(record, labels, view),
        [line for result in wholes.results for line in _failure(result, labels)],
        skipped_section(skipped),
        _findings(wholes, labels),
    ]
    return [section for section in sections if section]


def _words(key: str, value: Any) -> str:
    if (key, value) == ("runtime", "python"):
        return "a plain callable"
    if key in _SAID_BY_VALUE:
        return setting(value)
    if key == "threads":
        return f"{value} thread{'' if value == 1 else 's'}"
    return key.replace("_", " ") if value is True and "." not in key else f"{short_name(key)}={setting(value)}"


def _heading(record: Record, labels: Labels) -> Section:
    if not record.results:
        return [Line("No results.")]
    shared = {key: value for key, value in labels.shared.items() if _USUAL.get(key) != value}
    named = [setting(shared.pop(key)) for key in ("model", "suite", "operator", "parameters") if key in shared]
    title = " ".join(named).strip() or f"{len(record.results)} results"
    settings = ", ".join(_words(key, value) for key, value in shared.items())
    machines = {_machine(run.environment) for run in record.runs}
    return [Line(title, "title"), *(Line(text, "aside") for text in (settings, *sorted(machines)) if text)]


def _machine(environment: dict[str, Any]) -> str:
    cpu, gpus = environment.get("cpu"), environment.get("gpus")
    if not isinstance(cpu, dict):
        return ""
    cards = {str(gpu.get("name")) for gpu in gpus if isinstance(gpu, dict)} if isinstance(gpus, list) else set()
    return "on " + ", ".join([f"{cpu.get('name')} ({cpu.get('usable_cores')} cores)", *sorted(cards)])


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


def _findings(record: Record, labels: Labels) -> Section:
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
    return [Line("Findings", "title"), *lines] if lines else []
