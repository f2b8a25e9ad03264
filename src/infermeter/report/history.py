"""How each case has moved over a folder of runs."""

from __future__ import annotations

from infermeter.core.analysis.history import History
from infermeter.core.text.digits import quantity
from infermeter.report.page import Line, Section, Table, Tone


def history_section(histories: list[History]) -> Section:
    rows: list[list[str]] = []
    tones: list[Tone] = []
    for each in histories:
        levels = each.levels
        moves = (f"{levels[at] / levels[at - 1] - 1:+.0%} at {each.label(at)}" for at in each.changes)
        ends = quantity(levels[0], "s"), "fails" if each.fails else quantity(levels[-1], "s")
        rows.append([each.points[-1][1].name, str(len(levels)), *ends, "; ".join(moves) or "none"])
        worse = each.fails or (each.changes and levels[-1] > levels[each.changes[-1] - 1])
        tones.append("bad" if worse else "good" if each.changes else "")
    table = Table(["case", "runs", "at first", "now", "changes"], rows, tones, 1, ("case", "changes"))
    return [Line("History", "title"), table] if rows else []
