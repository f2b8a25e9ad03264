"""What `bisect` found, and its steps."""

from __future__ import annotations

from infermeter.core.spec.record import Bisection, Record, Result
from infermeter.report.page import Line, Page, Table, Tone


def bisection_page(record: Record, found: Bisection) -> Page:
    sides: dict[tuple[str | None, str | None], list[Result]] = {}
    for result in record.results:
        sides.setdefault((result.run, result.group), []).append(result)
    said = {each.candidate: each.sentence or "" for each in record.comparisons if each.metric == found.metric}
    rows, tones = [], list[Tone]()
    for before, after in (pair for pair in sides.values() if len(pair) == 2):
        error = after.error or before.error
        if not error:
            outcome = said.get(after.id, "")
        elif error.kind == "timeout" and not before.error and after.case.get("git") not in found.skipped:
            outcome = "timed out, which counts as slower"
        else:
            outcome = f"skipped: {error.message[:200]}"
        rows.append([str(after.case.get("git"))[:10], str(before.case.get("git"))[:10], outcome])
        tones.append("doubt" if error else "")
    answer = Line(found.sentence, "doubt" if found.verdict == "undecided" else "title")
    return [[answer], [Table(["commit", "against", "result"], rows, tones, 2, ("result",))]]
