"""The CSV and Markdown tables in a text, as their tools write them or as a spreadsheet saves them."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from infermeter.formats.csv import as_it_was
from infermeter.formats.reading.imported import Imported

_Rows = list[tuple[int, list[str]]]
_LARGEST_CELL = 2**31 - 1
_NUMBER = re.compile(r"[-+]?\d[\d.,' \u202f]{0,40}(?:[eE][-+]?\d{1,3})?")
_GROUPED = {
    mark: re.compile(rf"([-+]?(?:\d+|[1-9]\d{{0,2}}(?:[{other}' \u202f]\d{{3}})+))(?:[{mark}](\d+))?([eE].*)?")
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class Table:
    header: list[str]
    #: Each with the number of its line. Numbers are spelt with a point.
    rows: _Rows
    #: The Markdown heading above it.
    heading: str = ""

    def records(self, into: Imported) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
        """Each row under its own column names, and under those in small letters."""
        plain = [" ".join(name.lower().split()) for name in self.header]
        for into.line, cells in self.rows:
            yield dict(zip(self.header, cells)), dict(zip(plain, cells))


def tables_in(text: str, header: re.Pattern[str], into: Imported) -> Iterator[Table]:
    """`header` finds a part of the first line. A header that comes again begins another table."""
    starts, at = [], 0
    while found := header.search(text, at):
        starts.append(text.rfind("\n", 0, found.start()) + 1)
        at = text.find("\n", found.end()) + 1 or len(text)
    line, before, heading = 1, 0, ""
    for start, end in zip(starts, [*starts[1:], len(text)]):
        line += text.count("\n", before, start)
        heading = ["", heading, *re.findall(r"(?m)^#+ +(.*)", text[before:start])][-1].strip()
        part, before = text[start:end], start
        rows, delimiter = _markdown(part, line) if part.lstrip(" \t").startswith("|") else _csv(part, line, into)
        if rows and len(rows[0][1]) > 1:
            yield _table(rows, delimiter, heading, part.endswith("\n") or "\n" in part[len(part.rstrip()) :], into)


def _markdown(text: str, first: int) -> tuple[_Rows, str]:
    rows = []
    for number, line in enumerate(text.split("\n"), first):
        if line.strip() and not line.lstrip().startswith("|"):
            break
        cells = [cell.strip().strip("*`") for cell in line.strip().split("|")[1:]]
        if line.strip(" \t|:-"):  # what follows the last bar is empty, or else a cell that was cut
            rows.append((number, cells[:-1]))
    return rows, "|"


def _csv(text: str, first: int, into: Imported) -> tuple[_Rows, str]:
    delimiter = max(",;\t|", key=text.partition("\n")[0].count)
    limit, rows, last = csv.field_size_limit(_LARGEST_CELL), [], 0
    reader = csv.reader((line + "\n" for line in text.split("\n")), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append((first + last, [as_it_was(cell.strip()) for cell in cells]))
            if reader.line_num > last + 1 and any(cell.count(delimiter) >= len(rows[0][1]) for cell in cells):
                into.line = first + last
                into.warn("skipped", "a quote opens here, and takes the next lines into one cell. Close it.")
            last = reader.line_num
    finally:
        csv.field_size_limit(limit)
    return rows, delimiter


def _table(rows: _Rows, delimiter: str, heading: str, has_line_end: bool, into: Imported) -> Table:
    names = rows[0][1]
    if any(map(_NUMBER.fullmatch, names[1:])):  # each line is a label and its values
        rows = _labelled(rows, has_line_end, into)
        names, has_line_end = rows[0][1], True
    columns = [index for index, name in enumerate(names) if name]
    body: _Rows = []
    for into.line, cells in rows[1:]:
        is_last = cells is rows[-1][1] and not has_line_end
        if is_last and (len(cells) <= columns[-1] or _is_cut(cells, body, columns[-1])):
            into.warn("truncated", "the last row is cut short, and was left out. Restore the rest of the file.")
        elif sum(map(bool, cells)) < min(2, len(columns)):
            into.warn("skipped", "this is no row of the table, and was skipped. Check that none is missing.")
        elif any(cells[len(names) :]) or (len(cells) <= columns[-1] and delimiter == "|"):
            into.warn("skipped", f"this row has {len(cells)} cells for {len(names)} columns, and was skipped. Mend it.")
        else:
            if is_last and not body and _NUMBER.fullmatch(cells[-1]) and delimiter != "|":
                into.warn("truncated", "the only row has no line end, so its last number may be cut short. Check it.")
            body.append((into.line, [cells[index] if index < len(cells) else "" for index in columns]))
    return Table([names[index] for index in columns], _with_points(body, delimiter), heading)


def _labelled(rows: _Rows, has_line_end: bool, into: Imported) -> _Rows:
    lines = [[cell for cell in cells if cell] for _, cells in rows]
    if not has_line_end and (len(lines[-1]) < len(lines[0]) or len(lines[-1][-1]) < 4):
        into.line = rows[-1][0]
        into.warn("truncated", "the last line is cut short, and was left out. Restore the rest of the file.")
        lines.pop()
    for into.line, cells in zip((number for number, _ in rows), lines):
        if len(cells) != len(lines[0]):
            into.warn("skipped", "this line has not one value for each run, and was skipped. Mend it.")
    return [(rows[0][0], list(cells)) for cells in zip(*(each for each in lines if len(each) == len(lines[0])))] or rows


def _is_cut(cells: list[str], body: _Rows, column: int) -> bool:
    """With no line end after it, a number that is shorter than all those above it has lost digits."""

    def places(cell: str) -> int:
        return len(re.split(r"[.,]", cell, maxsplit=1)[-1]) if re.search(r"[.,]", cell) else 0

    above = [places(row[-1]) for _, row in body if _NUMBER.fullmatch(row[-1])]
    return bool(above) and len(cells) == column + 1 and places(cells[column]) < min(min(above), 3)


def _with_points(rows: _Rows, delimiter: str) -> _Rows:
    """The cells that can be read only one way decide how `1,234` is meant. If there are none, it stays as it is."""
    spelt = {cell for _, cells in rows for cell in cells if not cell.isdigit() and _NUMBER.fullmatch(cell)}
    if all(_GROUPED["."].fullmatch(cell) and not re.search(r"[,' \u202f]", cell) for cell in spelt):
        return rows
    votes = Counter(tuple(mark for mark in ".," if _GROUPED[mark].fullmatch(cell)) for cell in spelt)
    points, commas = votes[(".",)], votes[(",",)]
    mark = "," if commas > points or (commas == points and delimiter == ";") else "." if points else None
    found: dict[str, Any] = {cell: _GROUPED[mark].fullmatch(cell) for cell in spelt} if mark else {}
    plain = {
        cell: re.sub(r"[^-\d]", "", each[1]) + (f".{each[2]}" if each[2] else "") + (each[3] or "")
        for cell, each in found.items()
        if each
    }
    return [(number, [plain.get(cell, cell) for cell in cells]) for number, cells in rows]
