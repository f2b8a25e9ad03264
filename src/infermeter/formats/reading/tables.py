"""The CSV and Markdown tables in a text, as their tools write them or as a spreadsheet saves them."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from infermeter.formats.csv import as_it_was
from infermeter.formats.reading.imported import Imported

_Rows = list[tuple[int, list[str]]]
_LARGEST_CELL = 2**31 - 1
_NUMBER = re.compile(r"[-+]?\d[\d.,' \u202f]{0,40}(?:[eE][-+]?\d{1,3})?")
_HEADING = re.compile(r"^#+ +(.*)", re.MULTILINE)
_RULE = re.compile(r"[^|]*\|[ \t|:]*-[ \t|:-]*")
_UNIT = re.compile(r"|\[.*\]|\(.*\)|[mun\xb5]?s|tps|\w+/s|[KMG]i?B|-")
_SUMMARY = re.compile(r"(?:grand |sub-?)?(?:totals?|sum|averages?|avg|mean|median|geomean|min|max)\W*", re.IGNORECASE)
_GROUPED = {
    mark: re.compile(rf"([-+]?(?:\d+|[1-9]\d{{0,2}}(?:[{other}' \u202f]\d{{3}})+))(?:[{mark}](\d+))?([eE].*)?")
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class Table:
    header: list[str]
    #: Each with the number of its line. Numbers are spelt with a point.
    rows: _Rows
    #: The heading above a Markdown table. Above a CSV, such a line is a comment.
    heading: str
    #: The lines that it accounts for, as rows or with a warning.
    lines: set[int]
    #: The text since the header before its own, and the text from its own header to the next.
    around: tuple[str, str] = ("", "")

    def records(self, into: Imported) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
        """Each row under its own column names, and under those in small letters."""
        plain = list(map(_plain, self.header))
        for into.line, cells in self.rows:
            yield dict(zip(self.header, cells)), dict(zip(plain, cells))


def _plain(name: str) -> str:
    return " ".join(name.lower().split())


def tables_in(text: str, readers: Sequence[Any], into: Imported) -> Iterator[tuple[Any, Table]]:
    """Each with its reader. A table goes on, past whatever else is printed, until the next one's header."""
    owners = {start: reader for reader in reversed(readers) for start in _headers(text, reader)}
    starts, line, before, heading = sorted(owners), 1, 0, ""
    for start, end in zip(starts, [*starts[1:], len(text)]):
        line += text.count("\n", before, start)
        heading = [heading, *_HEADING.findall(text[before:start])][-1].strip()
        part, around, before = text[start:end], (text[before:start], text[start:end]), start
        has_line_end = "\n" in part[len(part.rstrip()) :]
        if _is_markdown(part):
            for rows, own in _markdown(part, line, heading):
                is_last = rows[-1][0] == line + part.count("\n")
                yield owners[start], replace(_table(rows, "|", own, has_line_end or not is_last, into), around=around)
        else:
            yield owners[start], _table(*_csv(part, line, into), "", has_line_end, into)


def _headers(text: str, reader: Any) -> Iterator[int]:
    """Where each begins. A log line may hold the name of a column, so the reader is asked too."""
    at = 0
    while found := reader.HEADER.search(text, at):
        start, at = text.rfind("\n", 0, found.start()) + 1, text.find("\n", found.end()) + 1 or len(text)
        names = [_plain(cell.strip(' "*`\n')) for cell in text[start:at].split(_delimiter(text[start:at]))]
        if len(names := list(filter(None, names))) > 1 and reader.is_header(names):
            yield start


def _delimiter(header: str) -> str:
    """In `Batch Size;2,0` there are as many commas, which are then decimal ones."""
    return max(";\t|,", key=header.count)


def _is_markdown(text: str) -> bool:
    header, below, *_ = [*text.split("\n", 2), ""]
    return header.lstrip().startswith("|") or (header.rstrip().endswith("|") and bool(_RULE.fullmatch(below)))


def _markdown(text: str, first: int, heading: str) -> Iterator[tuple[_Rows, str]]:
    """The header and the rows under each heading."""
    lines, rows = text.split("\n"), _Rows()
    bars = lines[0].count("|")
    for number, (line, below) in enumerate(zip(lines, [*lines[1:], ""]), first):
        if found := _HEADING.match(line):
            yield from [(rows, heading)] if rows[1:] else []
            rows, heading = rows[:1], found[1].strip()
        elif (line.lstrip().startswith("|") or line.count("|") >= bars) and not _RULE.fullmatch(line):
            # What follows the last bar is empty, or else a cell that was cut. A log may have begun the line.
            cells = [cell.strip().strip("*`") for cell in line.split("|")[1:-1]]
            if rows and _RULE.fullmatch(below) and not any(cell[:1].isdigit() for cell in cells):
                break  # the header of some other table
            rows += [(number, cells)] if any(cells) else []
    yield from [(rows, heading)] if rows else []


def _csv(text: str, first: int, into: Imported) -> tuple[_Rows, str]:
    delimiter = _delimiter(text.partition("\n")[0])
    limit, rows, last = csv.field_size_limit(_LARGEST_CELL), _Rows(), 0
    reader = csv.reader((line + "\n" for line in text.split("\n")), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if "".join(cells).strip(" \t\n:-"):
                rows.append((first + last, [as_it_was(cell.strip()) for cell in cells]))
            if reader.line_num > last + 1 and any(cell.count(delimiter) >= len(rows[0][1]) for cell in cells):
                into.line = first + last
                into.warn("skipped", "a quote opens here, and takes the next lines into one cell. Close it.")
            last = reader.line_num
    finally:
        csv.field_size_limit(limit)
    return rows, delimiter


def _table(rows: _Rows, delimiter: str, heading: str, has_line_end: bool, into: Imported) -> Table:
    names, lines = rows[0][1], {number for number, _ in rows}
    if any(map(_NUMBER.fullmatch, names[1:])):  # each line is a label and its values
        rows = _labelled(rows, has_line_end, into)
        names, has_line_end = rows[0][1], True
    columns = [index for index, name in enumerate(names) if name] or [0]
    body: _Rows = []
    for into.line, cells in rows[1:]:
        is_last, is_short = cells is rows[-1][1] and not has_line_end, len(cells) <= columns[-1]
        if is_last and (is_short or _is_cut(cells, body, columns[-1])):
            into.warn("truncated", "the last row is cut short, and was left out. Restore the rest of the file.")
        elif any(cells[len(names) :]) or (is_short and delimiter == "|"):
            into.warn("skipped", f"this row has {len(cells)} cells for {len(names)} columns, and was skipped. Mend it.")
        elif sum(map(bool, cells)) < min(2, len(columns)) or (is_short and not any(map(_NUMBER.fullmatch, cells))):
            into.warn("skipped", "this is no row of the table, and was skipped. Check that none is missing.")
        elif not body and all(map(_UNIT.fullmatch, cells)):
            into.warn("skipped", "this row of units is passed over. The tool's own units are assumed.")
        elif _is_summary(cells):
            into.warn("skipped", "this row sums up the others, and is left out.")
        else:
            if is_last and not body and _NUMBER.fullmatch(cells[-1]) and delimiter != "|":
                into.warn("truncated", "the only row has no line end, so its last number may be cut short. Check it.")
            body.append((into.line, [*cells, *[""] * (len(names) - len(cells))]))
    # A column without a name is a row's number, unless it has words.
    kept = [i for i, name in enumerate(names) if name or any(re.search(r"[^\d.]", cells[i]) for _, cells in body)]
    header = [names[index] or f"column {index + 1}" for index in kept]
    if len(set(header)) < len(header):
        into.line = rows[0][0]
        into.warn("skipped", "two columns have one name, and only the last of them is read. Rename one.")
    body = [(number, [cells[index] for index in kept]) for number, cells in body]
    return Table(header, _with_points(body, delimiter), heading, lines)


def _is_summary(cells: list[str]) -> bool:
    """A row such as `Total,,,10.0`, which a person added."""
    words = [cell for cell in cells if cell and not _NUMBER.match(cell)]
    return len(words) == 1 and bool(_SUMMARY.fullmatch(words[0])) and words[0] == next(filter(None, cells))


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
