"""How each case has moved over a folder of runs."""

from __future__ import annotations

from infermeter.analysis.history import History
from infermeter.digits import quantity
from infermeter.report.labels import clipped
from infermeter.report.page import Line, Section, Table, Tone


def history_section(histories: list[History]) -> Section:
    rows: list[list[str]] = []
    tones: list[Tone] = []
    for each in histories:
        levels = each.levels
        moves = (f"{levels[at] / levels[at - 1] - 1:+.0%} at {each.label(at)}" for at in each.changes)
        ends = (quantity(level, "s") for level in (levels[0], levels[-1]))
        rows.append([clipped(each.points[-1][1].name), str(len(levels)), *ends, "; ".join(moves) or "none"])
        tones.append("" if not each.changes else "bad" if levels[-1] > levels[each.changes[-1] - 1] else "good")
    table = Table(["case", "runs", "at first", "now", "changes"], rows, tones, 1, ("case", "changes"))
    return [Line("History", "title"), table] if rows else []
