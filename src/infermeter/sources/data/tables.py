"""Reads rows from CSV and TSV files, as spreadsheets and scripts save them."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from infermeter.errors import UsageError
from infermeter.sources.data.lines import MAX_LINE_CHARACTERS, read_lines
from infermeter.sources.data.roles import is_column_name, is_input_column_name
from infermeter.sources.data.sample import Row

#: A title may lie above a table's header, so the header is looked for in this many lines.
_HEADER_SEARCH_LINES = 20
#: The delimiters that are tried. The earlier one wins a tie.
_DELIMITERS = "\t,;|"
_CSV_DELIMITERS = ",;\t|"
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')


class _Header(NamedTuple):
    """A table's header, or a line that may be it."""

    #: The rows begin after this line. It is 0 if the table has no header.
    line_number: int
    delimiter: str
    names: list[str]


def looks_like_table(first_lines: list[str], columns: Mapping[str, str]) -> bool:
    """Return whether a text file's first lines are a table: tabs part each alike, or the first has two column names."""
    tab_counts = {line.strip().count("\t") for line in first_lines}
    if len(first_lines) > 1 and len(tab_counts) == 1 and tab_counts != {0}:
        return True
    cells = max((first_lines[0].strip().split(delimiter) for delimiter in _DELIMITERS), key=len)
    return sum(is_column_name(cell.strip('"'), columns) for cell in cells) > 1


def table_rows(path: Path, columns: Mapping[str, str]) -> Iterator[Row]:
    """Yield the rows of a CSV or TSV file as dicts by column name. Blank rows and repeats of the header are skipped."""
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    header = _find_header(path, columns)
    names = header.names
    for name in names:
        if name and names.count(name) > 1 and is_column_name(name, columns):
            raise UsageError(f"{path.name} has two columns named {name}. Rename one.")
    # Columns without a name at the header's end may be missing from a row.
    required_cells = max((position for position, name in enumerate(names, 1) if name), default=0)
    for line_number, raw_cells in _split_rows(path, header):
        cells = [cell.strip() for cell in raw_cells]
        repeats_header = header.line_number > 0 and cells == names
        if not any(cells) or repeats_header:
            continue
        if len(cells) < required_cells or any(cells[len(names) :]):
            noun = "cells" if len(cells) > 1 else "cell"
            raise UsageError(
                f"{path.name}, line {line_number} has {len(cells)} {noun}, and the header {required_cells}. "
                "Repair or remove it. A text that holds the separator needs quotes."
            )
        yield Row(f"line {line_number}", dict(zip(names, cells)))


def _find_header(path: Path, columns: Mapping[str, str]) -> _Header:
    """Return a table's header: the line and the delimiter that give the most known column names.

    If `--column` gives only numbers and no usual name is found, there is no header, and the names are 1, 2 and so on.
    """
    candidates = _header_candidates(path)
    if not candidates:
        return _Header(0, ",", [])
    first_line_number = candidates[0].line_number
    first_line_splits = [candidate for candidate in candidates if candidate.line_number == first_line_number]
    best = _best_header(candidates, columns)
    requested = [name for name in columns.values() if name != "none"]
    are_numbered = bool(requested) and all(name.isdecimal() for name in requested)
    if are_numbered and not any(is_column_name(name, {}) for name in best.names):
        widest = max(first_line_splits, key=lambda split: len(split.names))
        return _Header(0, widest.delimiter, [str(number) for number in range(1, len(widest.names) + 1)])
    return best


def _best_header(candidates: list[_Header], columns: Mapping[str, str]) -> _Header:
    """Return the first line as the header, unless it is plainly a title and a later line has the columns' names."""

    def known_names(candidate: _Header) -> int:
        return sum(is_column_name(name, columns) for name in candidate.names)

    def filled_cells(candidate: _Header) -> int:
        return sum(map(bool, candidate.names))

    lines = [
        max(splits, key=lambda split: (min(2, known_names(split)), len(split.names)))
        for _, splits in groupby(candidates, lambda candidate: candidate.line_number)
    ]
    first = lines[0]
    names_an_input = any(is_input_column_name(name, columns) for name in first.names)
    # A spreadsheet fills up the row of a title with empty cells.
    is_lone_first_cell = len(first.names) > 1 and filled_cells(first) == 1 and bool(first.names[0])
    if known_names(first) > 1 or (names_an_input and not is_lone_first_cell):
        return first
    for position, line in enumerate(lines[1:], 1):
        # One usual name in a line that is no wider than those above it is more likely a value: `hello,question`.
        is_wider = filled_cells(line) > max(map(filled_cells, lines[:position]))
        is_as_wide_as_rest = all(len(later.names) > 1 for later in lines[position + 1 :])
        if is_as_wide_as_rest and (known_names(line) > 1 or (known_names(line) == 1 and is_wider)):
            return line
    return first


def _header_candidates(path: Path) -> list[_Header]:
    """Return each of a table's first non-blank lines, split at each possible delimiter."""
    delimiters = _CSV_DELIMITERS if path.suffix.lower() == ".csv" else _DELIMITERS
    candidates = []
    for line_number, line in enumerate(islice(read_lines(path), _HEADER_SEARCH_LINES), 1):
        if not line.strip():
            continue
        for delimiter in delimiters:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            candidates.append(_Header(line_number, delimiter, [cell.strip() for cell in cells]))
    return candidates


def _lines_after_header(path: Path, header: _Header) -> Iterator[str]:
    """Return the lines of a table that hold its rows."""
    return islice(read_lines(path), header.line_number, None)


def _is_plain_tsv(path: Path, header: _Header) -> bool:
    """Return whether a table can be split at every tab, because each line has as many cells as the header.

    Most TSV files quote nothing, and a text in them may open a quotation that it never closes.
    """
    tab_count = len(header.names) - 1
    if header.delimiter != "\t" or (tab_count < 1 and path.suffix.lower() == ".csv"):
        return False
    lines = (line for line in _lines_after_header(path, header) if line.strip())
    return all(line.rstrip().count("\t") <= tab_count <= line.count("\t") for line in lines)


def _split_rows(path: Path, header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Yield the cells of each row of a table, after the number of the line on which that row begins."""
    lines = _lines_after_header(path, header)
    row_start = header.line_number + 1
    if _is_plain_tsv(path, header):
        for line_number, line in enumerate(lines, row_start):
            yield line_number, [_unquote(cell.strip()) for cell in line.split("\t")]
        return
    reader = csv.reader(lines, delimiter=header.delimiter, strict=True, skipinitialspace=True)
    try:
        for cells in reader:
            if header.delimiter == "\t" and any("\t" in cell and "\n" in cell.strip() for cell in cells):
                raise csv.Error("a quotation that opens there takes in the next row")
            yield row_start, cells
            row_start = header.line_number + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path.name}, line {row_start} cannot be read: {error}. Check its quotes.") from None


def _unquote(cell: str) -> str:
    """Return a cell's text without CSV quoting if the whole cell is quoted, and otherwise as it is."""
    if _QUOTED_CELL.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    return cell
