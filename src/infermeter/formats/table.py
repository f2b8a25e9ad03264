"""Plain tables, for a terminal or a text file."""

from __future__ import annotations

import textwrap
from dataclasses import replace

from rich.cells import cell_len

from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.report.labels import told_apart
from infermeter.report.page import Line, Page, Table, Tone, printable
from infermeter.report.view import page_of

#: Where there is no terminal to ask.
WIDTH = 80
_COLOURS = {"title": "1", "good": "32", "bad": "31", "doubt": "33", "aside": "2"}
_GAP = "  "
_NARROWEST_NAME = 14
# Columns that a narrow terminal does without, in this order.
_DISPENSABLE = ({"n"}, {"p90"}, {"warm-up"}, {"rest"}, {"dispatch"}, {"before", "after"}, {"output"}, {"p99"})


def write(record: Record, view: View = PLAIN_VIEW) -> str:
    return render(page_of(record, view))


def render(page: Page, width: int = WIDTH, colour: bool = False) -> str:
    def paint(text: str, tone: str) -> str:
        return f"\x1b[{_COLOURS[tone]}m{text}\x1b[0m" if colour and tone else text

    sections = []
    for section in page:
        lines = []
        for before, part in zip([None, *section], section):
            if isinstance(part, Line):
                indent = "  " * part.depth
                wrapped = textwrap.wrap(
                    printable(part.text), width, initial_indent=indent, subsequent_indent=indent + "  ",
                    break_long_words=False, break_on_hyphens=False,
                )  # fmt: skip
                lines += [paint(line, part.tone) for line in wrapped]
            else:
                for number, piece in enumerate(_fitting(part, width)):
                    lines += [""] if number or isinstance(before, Table) else []
                    lines += [paint(line, tone) for line, tone in zip(_lay_out(piece), ["aside", *piece.tones])]
        sections.append("\n".join(lines))
    return "\n\n".join(filter(None, sections)) + "\n"


def _widths(table: Table) -> list[int]:
    """A row that is only a heading may run on over the columns."""
    rows = [row for row in table.rows if any(row[1:]) or not table.stacks]
    return [max(map(_width, set(column))) for column in zip(table.header, *rows)]


def _width(cell: str) -> int:
    return len(cell) if cell.isascii() and cell.isprintable() else cell_len(printable(cell))


def _fits(table: Table, width: int) -> bool:
    return sum(_widths(table)) + len(_GAP) * (len(table.header) - 1) <= width


def _stacked(table: Table) -> Table:
    """With its first column as headings above the rows."""
    rows: list[list[str]] = []
    tones: list[Tone] = []
    for before, row, tone in zip([[None], *table.rows], table.rows, table.tones):
        if row[0] != before[0]:  # type: ignore[index]
            rows.append([row[0], *[""] * (len(row) - 2)])
            tones.append("")
        rows.append([_GAP + row[1], *row[2:]])
        tones.append(tone)
    return Table(
        [table.header[0], *table.header[2:]], rows, tones, table.keys - 1, (*table.prose, table.header[0]), True
    )


def _clipped(table: Table) -> Table:
    """With long names cut, and still unlike each other."""
    names = [told_apart(row[column] for row in table.rows) for column in range(table.keys)]
    return replace(
        table, rows=[[*(own[cell] for own, cell in zip(names, row)), *row[table.keys :]] for row in table.rows]
    )


def _wrapped(table: Table, width: int) -> Table:
    """With the names of its sides on as many lines as they need."""
    column, widths = table.keys - 1, _widths(table)
    room = max(_NARROWEST_NAME, width - sum(widths) + widths[column] - len(_GAP) * (len(widths) - 1))
    rows, tones = [], list[Tone]()
    for row, tone in zip(table.rows, table.tones):
        lines = textwrap.wrap(row[column], room, subsequent_indent=_GAP, break_long_words=False, break_on_hyphens=False)
        for at, line in enumerate(lines or [""]):
            rows.append([line if place == column else cell * (not at) for place, cell in enumerate(row)])
            tones.append(tone)
    return replace(table, rows=rows, tones=tones)


def _fitting(table: Table, width: int) -> list[Table]:
    """A table that is too wide goes on below, under its key columns again. No number is ever cut."""
    if table.header[:2] == ["operator", "parameters"] and not _fits(table, width):
        table = _stacked(table)
    if table.header[:2] in (["", "side"], ["", "candidate"]) and _fits(wrapped := _wrapped(table, width), width):
        return [wrapped]
    for table in (table, _clipped(table)):  # noqa: B020
        for count in range(len(_DISPENSABLE) + 1):
            gone = set[str]().union(*_DISPENSABLE[:count])
            spared = table.select([c for c, name in enumerate(table.header) if c < table.keys or name not in gone])
            if _fits(spared, width):
                return [spared]
    widths = [each + len(_GAP) for each in _widths(table)]
    room = width + len(_GAP) - sum(widths[: table.keys])
    pieces: list[list[int]] = [[]]
    for column in range(table.keys, len(widths)):
        if len(pieces[-1]) > 1 and sum(widths[each] for each in (*pieces[-1], column)) > room:
            pieces.append([])
        pieces[-1].append(column)
    return [table.select([*range(table.keys), *piece]) for piece in pieces]


def _lay_out(table: Table) -> list[str]:
    widths = _widths(table)

    def pad(text: str, column: int) -> str:
        space = " " * (widths[column] - _width(text))
        return space + text if table.is_numeric(column) else text + space

    return [_GAP.join(pad(printable(c), i) for i, c in enumerate(row)).rstrip() for row in (table.header, *table.rows)]
