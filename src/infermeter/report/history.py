"""Shows how each case has changed over a folder of runs."""

from __future__ import annotations

from infermeter.core.analysis.history import History
from infermeter.core.text.digits import quantity
from infermeter.report.page import Line, Section, Table, Tone


def history_section(histories: list[History]) -> Section:
    """Return a table with a row for each case's history, or nothing if there are no histories."""
    if not histories:
        return []
    table = Table(
        header=["case", "runs", "at first", "now", "changes"],
        rows=[_history_row(history) for history in histories],
        tones=[_history_tone(history) for history in histories],
        keys=1,
        prose=("case", "changes"),
    )
    return [Line("History", "title"), table]


def _history_row(history: History) -> list[str]:
    """Return a case's name, its number of runs, its first and latest time, and each change of level."""
    levels = history.levels
    _, latest_result = history.points[-1]
    now = "fails" if history.fails else quantity(levels[-1], "s")
    changes = [f"{levels[run] / levels[run - 1] - 1:+.0%} at {history.label(run)}" for run in history.changes]
    return [latest_result.name, str(len(levels)), quantity(levels[0], "s"), now, "; ".join(changes) or "none"]


def _history_tone(history: History) -> Tone:
    """Return `bad` for a case that now fails or whose last change made it slower, and `good` if that made it faster."""
    if history.fails:
        return "bad"
    if not history.changes:
        return ""
    level_before_change = history.levels[history.changes[-1] - 1]
    return "bad" if history.levels[-1] > level_before_change else "good"
