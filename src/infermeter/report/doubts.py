"""Failures and findings, as lines."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from infermeter.core.spec.record import Finding, Record, Result
from infermeter.report.labels import Labels
from infermeter.report.page import Line
from infermeter.report.ranking import short_side

MOST_NAMED = 3
_STDERR_LINES = 4
_LONGEST_ERROR = 400


def failure_lines(results: list[Result], labels: Labels) -> Iterator[Line]:
    """Those that failed in the same words are told once."""
    alike: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        if result.error:
            alike.setdefault((result.error.kind, result.error.message), []).append(result)
    for own in alike.values():
        error, names = own[0].error, [short_side(labels.name(each)) or each.name for each in own]
        assert error
        whose = "; ".join(names) if len(own) <= MOST_NAMED else f"{names[0]}, and {len(own) - 1} more"
        during = f" in {error.phase}" if error.phase else ""
        message = error.message if len(error.message) <= _LONGEST_ERROR else error.message[:_LONGEST_ERROR] + "..."
        details = [*(f"at {frame}" for frame in (error.where or [])[-1:]), *(error.stderr or [])[-_STDERR_LINES:]]
        yield Line(f"{whose}: {error.kind}{during}: {message}", "bad")
        yield from (Line(line.strip(), "aside", 1) for line in details if error.kind != "unsupported")


def finding_lines(record: Record, labels: Labels, rows: list[Result], unsaid: Collection[str] = ()) -> list[Line]:
    """A finding that many rows have is told once, in the words of the first."""
    by_code: dict[str, list[tuple[Result, str]]] = {}
    for result in record.results:
        for finding in (each for each in result.findings if each.code not in unsaid):
            by_code.setdefault(finding.code, []).append((result, finding.message))
    working = sum(result.status == "ok" for result in record.results)
    lines = []
    for code, found in by_code.items():
        message = found[0][1]
        names = [short_side(labels.name(result)) or result.name for result, _ in found]
        if len(found) >= working and len({text for _, text in found}) == 1:
            where = ""
        elif len({text for _, text in found}) == 1 and len(found) <= MOST_NAMED:
            where = "; ".join(names)
        else:
            where = names[0] + (f", and {len(found) - 1} more" if found[1:] else "")
        lines.append(Line(f"{code}{where and f' ({where})'}: {message}", "doubt", 1))
    of_rows: dict[Finding, list[Result]] = {}
    for row in rows:
        for finding in row.findings:
            of_rows.setdefault(finding, []).append(row)
    lines += [
        Line(f"{each.code} ({len(own)} of {len(rows)} rows, first {own[0].name}): {each.message}", "doubt", 1)
        for each, own in of_rows.items()
    ]
    return lines
