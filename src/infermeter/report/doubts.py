"""Turns failures and findings into lines, and decides by its code where the first screen shows a finding."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from infermeter.core.spec.record import Error, Finding, Result
from infermeter.report.labels import Labels
from infermeter.report.page import Line
from infermeter.report.phrases import MAX_NAMED, list_first

_MAX_STDERR_LINES = 4
_MAX_ERROR_LENGTH = 400


class Placement(Enum):
    """The part of the first screen in which a finding is shown."""

    ALARMS = auto()
    ANSWER = auto()
    NOTES = auto()


#: A finding whose code is not here goes among the notes.
_PLACEMENTS = {
    "failed_requests": Placement.ALARMS,
    # Without these, the answer would mislead.
    "repeat_is_cheap": Placement.ANSWER,
    "unfair": Placement.ANSWER,
    "weak_problem": Placement.ANSWER,
    "beyond_roofline": Placement.ANSWER,
    "unpaired_files": Placement.ANSWER,
    "overloaded": Placement.ANSWER,
    "limit_broken": Placement.ANSWER,
}
#: These findings only say how a result was measured, so the first screen leaves them to the details.
_ROUTINE_CODES = (
    "few_samples",
    "averaged_samples",
    "in_process",
    "profiled",
    "averaged_layers",
    "not_sliced",
    "much_padding",
    "wrong_when_timed",  # the verdict says it
)


@dataclass(frozen=True)
class FindingSummary:
    """One finding, worded once for all the results that have it."""

    code: str
    text: str
    is_routine: bool = False


def failure_lines(results: list[Result], labels: Labels) -> Iterator[Line]:
    """Yield the errors of the results that failed. An error that several results share appears once."""
    results_by_error: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        if result.error:
            results_by_error.setdefault((result.error.kind, result.error.message), []).append(result)
    for failed in results_by_error.values():
        error = failed[0].error
        assert error
        names = [labels.short_name(result) or result.name for result in failed]
        subject = "; ".join(names) if len(names) <= MAX_NAMED else list_first(names, 1)
        yield from _error_lines(subject, error)


def _error_lines(subject: str, error: Error) -> Iterator[Line]:
    """Yield an error's message, then its innermost frame and the worker's last lines of stderr."""
    phase = f" in {error.phase}" if error.phase else ""
    message = error.message
    if len(message) > _MAX_ERROR_LENGTH:
        message = message[:_MAX_ERROR_LENGTH] + "..."
    yield Line(f"{subject}: {error.kind}{phase}: {message}", "bad")
    if error.kind == "unsupported":
        return
    if error.where:
        yield Line(f"at {error.where[-1]}".strip(), "aside", 1)
    for line in (error.stderr or [])[-_MAX_STDERR_LINES:]:
        yield Line(line.strip(), "aside", 1)


def summarize_findings(results: list[Result], layer_rows: list[Result], labels: Labels) -> list[FindingSummary]:
    """Return the findings of the top-level results, and then those of their rows of layers."""
    return [*_result_findings(results, labels), *_row_findings(layer_rows)]


def _result_findings(results: list[Result], labels: Labels) -> Iterator[FindingSummary]:
    """Yield one summary for each finding code, in the words of the first result that has it."""
    occurrences_by_code: dict[str, list[tuple[Result, str]]] = {}
    for result in results:
        for finding in result.findings:
            occurrences_by_code.setdefault(finding.code, []).append((result, finding.message))
    working_count = sum(result.status == "ok" for result in results)
    for code, occurrences in occurrences_by_code.items():
        names = [labels.short_name(result) or result.name for result, _ in occurrences]
        messages = [message for _, message in occurrences]
        has_one_message = len(set(messages)) == 1
        if has_one_message and len(names) >= working_count:
            affected = ""
        elif has_one_message and len(names) <= MAX_NAMED:
            affected = "; ".join(names)
        else:
            affected = list_first(names, 1)
        subject = f"{code} ({affected})" if affected else code
        yield FindingSummary(code, f"{subject}: {messages[0]}", is_routine=code in _ROUTINE_CODES)


def _row_findings(layer_rows: list[Result]) -> Iterator[FindingSummary]:
    """Yield one summary for each distinct finding of the rows of layers, with the number of rows that have it."""
    rows_by_finding: dict[Finding, list[Result]] = {}
    for row in layer_rows:
        for finding in row.findings:
            rows_by_finding.setdefault(finding, []).append(row)
    for finding, rows in rows_by_finding.items():
        affected = f"{len(rows)} of {len(layer_rows)} rows, first {rows[0].name}"
        yield FindingSummary(finding.code, f"{finding.code} ({affected}): {finding.message}")


def first_screen_findings(findings: list[FindingSummary]) -> dict[Placement, list[Line]]:
    """Return the lines of the findings that are not routine, by the part of the first screen that shows them."""
    lines: dict[Placement, list[Line]] = {placement: [] for placement in Placement}
    for finding in findings:
        if finding.is_routine:
            continue
        placement = _PLACEMENTS.get(finding.code, Placement.NOTES)
        lines[placement].append(Line(finding.text, "bad" if placement is Placement.ALARMS else "doubt"))
    return lines
