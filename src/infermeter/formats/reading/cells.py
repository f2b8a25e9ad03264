"""Recognising and normalising what a table's cells hold, as a spreadsheet in any locale saves them."""

from __future__ import annotations

import re
from collections import Counter

#: Each row is its line number and its cells.
Rows = list[tuple[int, list[str]]]

_NUMBER = re.compile(r"[-+]?\d[\d.,' \u202f]{0,40}(?:[eE][-+]?\d{1,3})?")
_UNIT = re.compile(r"|\[.*\]|\(.*\)|[mun\xb5]?s|tps|\w+/s|[KMG]i?B|-")
_SUMMARY_WORD = re.compile(
    r"(?:grand |sub-?)?(?:totals?|sum|averages?|avg|mean|median|geomean|min|max)\W*", re.IGNORECASE
)
#: For each decimal mark, this matches a number's whole part with any thousands marks, its fraction and its exponent.
_NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(rf"([-+]?(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}' \u202f]\d{{3}})+))(?:[{mark}](\d+))?([eE].*)?")
    for mark, thousands in ((".", ","), (",", "."))
}
#: A number with this many decimal places is never suspected of being cut short.
_ENOUGH_DECIMAL_PLACES = 3


def is_number(cell: str) -> bool:
    """Return whether a cell is a number, with any decimal mark and thousands marks."""
    return bool(_NUMBER.fullmatch(cell))


def is_units_row(cells: list[str]) -> bool:
    """Return whether every cell of a row is empty or a unit, such as `ms` or `[GB]`."""
    return all(map(_UNIT.fullmatch, cells))


def is_summary_row(cells: list[str]) -> bool:
    """Return whether a row is one that a person added to sum up the others, such as `Total,,,10.0`."""
    filled = [cell for cell in cells if cell]
    words = [cell for cell in filled if not _NUMBER.match(cell)]
    return len(words) == 1 and words[0] == filled[0] and bool(_SUMMARY_WORD.fullmatch(words[0]))


def has_lost_digits(cells: list[str], rows_above: Rows, last_column: int) -> bool:
    """Return whether a row's last cell has fewer decimal places than every number above it, as if it were cut off."""
    places_above = [_decimal_places(row[-1]) for _, row in rows_above if is_number(row[-1])]
    if not places_above or len(cells) != last_column + 1:
        return False
    return _decimal_places(cells[last_column]) < min(*places_above, _ENOUGH_DECIMAL_PLACES)


def _decimal_places(cell: str) -> int:
    """Return the number of characters after a cell's first point or comma."""
    parts = re.split(r"[.,]", cell, maxsplit=1)
    return len(parts[1]) if len(parts) == 2 else 0


def normalise_numbers(rows: Rows, delimiter: str) -> Rows:
    """Return the rows with every number spelt with a decimal point and no thousands marks.

    If the table does not show which decimal mark it uses, the rows stay as they are.
    """
    numbers = {cell for _, cells in rows for cell in cells if not cell.isdigit() and is_number(cell)}
    if all(map(_is_normalised, numbers)):
        return rows
    mark = _decimal_mark(numbers, delimiter)
    if mark is None:
        return rows
    normalised = {}
    for cell in numbers:
        if match := _NUMBER_BY_DECIMAL_MARK[mark].fullmatch(cell):
            whole_part = re.sub(r"[^-\d]", "", match[1])
            fraction = f".{match[2]}" if match[2] else ""
            normalised[cell] = whole_part + fraction + (match[3] or "")
    return [(line, [normalised.get(cell, cell) for cell in cells]) for line, cells in rows]


def _is_normalised(number: str) -> bool:
    """Return whether a number has at most a decimal point, and no thousands marks."""
    return bool(_NUMBER_BY_DECIMAL_MARK["."].fullmatch(number)) and not re.search(r"[,' \u202f]", number)


def _decimal_mark(numbers: set[str], delimiter: str) -> str | None:
    """Return a table's decimal mark, by a vote of the numbers that can be read only one way, or None if unclear."""
    votes: Counter[str] = Counter()
    for number in numbers:
        marks = [mark for mark, pattern in _NUMBER_BY_DECIMAL_MARK.items() if pattern.fullmatch(number)]
        if len(marks) == 1:
            votes[marks[0]] += 1
    if votes[","] > votes["."] or (votes[","] == votes["."] and delimiter == ";"):
        return ","
    return "." if votes["."] else None
