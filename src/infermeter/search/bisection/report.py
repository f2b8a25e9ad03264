"""Shows what `bisect` found, and its steps."""

from __future__ import annotations

from infermeter.core.spec.record import Bisection, Record, Result
from infermeter.report.page import Line, Page, Table, Tone
from infermeter.report.phrases import MAX_NAMED, list_first

_SHORT_HASH_LENGTH = 10
_MAX_ERROR_LENGTH = 200


def bisection_page(record: Record, bisection: Bisection) -> Page:
    """Return two sections: the bisection's answer, and a table with the outcome of each pair of commits."""
    sides_by_step: dict[tuple[str | None, str | None], list[Result]] = {}
    for result in record.results:
        sides_by_step.setdefault((result.run, result.group), []).append(result)
    verdicts = {
        comparison.candidate: comparison.sentence or ""
        for comparison in record.comparisons
        if comparison.metric == bisection.metric
    }
    rows = []
    tones: list[Tone] = []
    for sides in sides_by_step.values():
        if len(sides) != 2:
            continue
        before, after = sides
        failure = _describe_failure(before, after, bisection)
        rows.append([_short_commit(after), _short_commit(before), failure or verdicts.get(after.id, "")])
        tones.append("doubt" if failure else "")
    answer = Line(bisection.sentence, "doubt" if bisection.verdict == "undecided" else "title")
    return [[answer], [Table(["commit", "against", "result"], rows, tones, keys=2, prose=("result",))]]


def bisection_failures(bisection: Bisection) -> list[Line]:
    """Return a line on the commits that failed and were left out, if there are any."""
    if not bisection.skipped:
        return []
    commits = [short_hash(commit) for commit in bisection.skipped]
    return [Line(f"Failed, and left out: {list_first(commits, MAX_NAMED)}.", "doubt")]


def short_hash(commit: str) -> str:
    """Return as much of a commit's hash as messages and tables show."""
    return commit[:_SHORT_HASH_LENGTH]


def _describe_failure(before: Result, after: Result, bisection: Bisection) -> str | None:
    """Return what became of a step in which a commit failed or timed out, or None if both commits were measured."""
    error = after.error or before.error
    if not error:
        return None
    if error.kind == "timeout" and not before.error and after.case.get("git") not in bisection.skipped:
        return "timed out, which counts as slower"
    return f"skipped: {error.message[:_MAX_ERROR_LENGTH]}"


def _short_commit(result: Result) -> str:
    """Return the start of the hash of the commit that a result was measured at."""
    return short_hash(str(result.case.get("git")))
