"""Finding the CSV and Markdown tables in a text, as their tools write them or as a spreadsheet saves them."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from infermeter.formats.csv import as_it_was
from infermeter.formats.reading.cells import (
    Rows,
    has_lost_digits,
    is_number,
    is_summary_row,
    is_units_row,
    normalise_numbers,
)
from infermeter.formats.reading.importer import Importer

_MAX_CELL_CHARACTERS = 2**31 - 1
#: A shorter value at the very end of a transposed table is taken to be cut off.
_MIN_FINAL_VALUE_CHARACTERS = 4
_MARKDOWN_HEADING = re.compile(r"^#+ +(.*)", re.MULTILINE)
_MARKDOWN_RULE = re.compile(r"[^|]*\|[ \t|:]*-[ \t|:-]*")


@dataclass(frozen=True)
class Table:
    """A table's header and its valid rows, whose numbers are spelt with a decimal point."""

    header: list[str]
    rows: Rows
    #: The heading above a Markdown table. A CSV has none, because such a line above one is a comment.
    heading: str
    #: The numbers of the lines that the table accounts for, as rows or with a warning.
    lines: set[int]
    #: For a Markdown table, the text from the previous table's header up to this one's.
    text_above: str = ""
    #: For a Markdown table, the text from its own header up to the next table's.
    text_from_header: str = ""

    def records(self, importer: Importer) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
        """Yield each row as two dicts, by the original and by the normalised column names, and track its line."""
        normalised_header = list(map(normalise_name, self.header))
        for line, cells in self.rows:
            importer.line = line
            yield dict(zip(self.header, cells)), dict(zip(normalised_header, cells))


class TableReader(Protocol):
    """A module that reads one tool's CSV or Markdown tables."""

    #: This finds the lines that may be a header of the tool's.
    HEADER_PATTERN: re.Pattern[str]

    def is_header(self, names: list[str]) -> bool:
        """Return whether these normalised column names are the tool's. A log line may mention a column too."""

    def read_table(self, table: Table, importer: Importer) -> None:
        """Import the results in one of the tool's tables."""


def normalise_name(name: str) -> str:
    """Return a column's name in lower case, with single spaces."""
    return " ".join(name.lower().split())


def find_tables(text: str, readers: Sequence[TableReader], importer: Importer) -> Iterator[tuple[TableReader, Table]]:
    """Yield each table in a text, with its reader. A table goes on, past any other output, until the next header."""
    reader_by_start: dict[int, TableReader] = {}
    for reader in readers:
        for start in _header_starts(text, reader):
            reader_by_start.setdefault(start, reader)
    starts = sorted(reader_by_start)
    line = 1
    heading = ""
    for previous_start, start, end in zip([0, *starts], starts, [*starts[1:], len(text)]):
        text_above = text[previous_start:start]
        line += text_above.count("\n")
        if headings := _MARKDOWN_HEADING.findall(text_above):
            heading = headings[-1].strip()
        for table in _parse_section(text[start:end], text_above, line, heading, importer):
            yield reader_by_start[start], table


def _parse_section(section: str, text_above: str, first_line: int, heading: str, importer: Importer) -> Iterator[Table]:
    """Yield the tables in a text that begins with a header: one for a CSV, or one for each heading in Markdown."""
    has_line_end = "\n" in section[len(section.rstrip()) :]
    if not _is_markdown(section):
        delimiter = _guess_delimiter(section.partition("\n")[0])
        rows = _split_csv(section, delimiter, first_line, importer)
        yield _build_table(rows, delimiter, "", has_line_end, importer)
        return
    last_line = first_line + section.count("\n")
    for rows, rows_heading in _split_markdown(section, first_line, heading):
        ends_section = rows[-1][0] == last_line
        table = _build_table(rows, "|", rows_heading, has_line_end or not ends_section, importer)
        yield replace(table, text_above=text_above, text_from_header=section)


def _header_starts(text: str, reader: TableReader) -> Iterator[int]:
    """Yield the offset of each line that the reader takes for the header of one of its tables."""
    line_end = 0
    while match := reader.HEADER_PATTERN.search(text, line_end):
        line_start = text.rfind("\n", 0, match.start()) + 1
        line_end = text.find("\n", match.end()) + 1 or len(text)
        line = text[line_start:line_end]
        cells = [normalise_name(cell.strip(' "*`\n')) for cell in line.split(_guess_delimiter(line))]
        names = [cell for cell in cells if cell]
        if len(names) > 1 and reader.is_header(names):
            yield line_start


def _guess_delimiter(header: str) -> str:
    """Return the most frequent delimiter in a header. A comma loses a tie: in `Batch Size;2,0` it is a decimal one."""
    return max(";\t|,", key=header.count)


def _is_markdown(text: str) -> bool:
    """Return whether a text begins with the header of a Markdown table."""
    header, _, rest = text.partition("\n")
    if header.lstrip().startswith("|"):
        return True
    second_line = rest.partition("\n")[0]
    return header.rstrip().endswith("|") and bool(_MARKDOWN_RULE.fullmatch(second_line))


def _split_markdown(text: str, first_line: int, heading: str) -> Iterator[tuple[Rows, str]]:
    """Yield the rows of a Markdown table under each heading, with that heading. Each group begins with the header."""
    lines = text.split("\n")
    header_bars = lines[0].count("|")
    rows: Rows = []
    for number, (line, next_line) in enumerate(zip(lines, [*lines[1:], ""]), first_line):
        if match := _MARKDOWN_HEADING.match(line):
            if len(rows) > 1:
                yield rows, heading
            rows = rows[:1]
            heading = match[1].strip()
            continue
        is_row = line.lstrip().startswith("|") or line.count("|") >= header_bars
        if not is_row or _MARKDOWN_RULE.fullmatch(line):
            continue
        # What follows the last bar is empty, or else a cell that was cut. What precedes the first may be a log's.
        cells = [cell.strip().strip("*`") for cell in line.split("|")[1:-1]]
        if rows and _MARKDOWN_RULE.fullmatch(next_line) and not any(cell[:1].isdigit() for cell in cells):
            break  # the header of some other table
        if any(cells):
            rows.append((number, cells))
    if rows:
        yield rows, heading


def _split_csv(text: str, delimiter: str, first_line: int, importer: Importer) -> Rows:
    """Return the rows of a CSV that are not blank, and warn where an unclosed quote seems to swallow lines."""
    rows: Rows = []
    lines_read = 0
    reader = csv.reader((line + "\n" for line in text.split("\n")), delimiter=delimiter, skipinitialspace=True)
    previous_limit = csv.field_size_limit(_MAX_CELL_CHARACTERS)
    try:
        for cells in reader:
            line = first_line + lines_read
            if "".join(cells).strip(" \t\n:-"):
                rows.append((line, [as_it_was(cell.strip()) for cell in cells]))
            spans_lines = reader.line_num > lines_read + 1
            if spans_lines and any(cell.count(delimiter) >= len(rows[0][1]) for cell in cells):
                importer.line = line
                importer.warn("skipped", "a quote opens here, and takes the next lines into one cell. Close it.")
            lines_read = reader.line_num
    finally:
        csv.field_size_limit(previous_limit)
    return rows


def _build_table(rows: Rows, delimiter: str, heading: str, has_line_end: bool, importer: Importer) -> Table:
    """Build a table from raw rows, of which the first is the header. Invalid rows are dropped, with warnings."""
    lines = {line for line, _ in rows}
    header_line, names = rows[0]
    if any(map(is_number, names[1:])):  # each line is a label and its values
        rows = _transpose(rows, has_line_end, importer)
        names = rows[0][1]
        has_line_end = True
    body = _valid_rows(rows[1:], names, delimiter == "|", has_line_end, importer)
    # A column without a name holds row numbers, unless it has words.
    columns = [
        index
        for index, name in enumerate(names)
        if name or any(re.search(r"[^\d.]", cells[index]) for _, cells in body)
    ]
    header = [names[index] or f"column {index + 1}" for index in columns]
    if len(set(header)) < len(header):
        importer.line = header_line
        importer.warn("skipped", "two columns have one name, and only the last of them is read. Rename one.")
    body = [(line, [cells[index] for index in columns]) for line, cells in body]
    return Table(header, normalise_numbers(body, delimiter), heading, lines)


def _valid_rows(rows: Rows, names: list[str], is_markdown: bool, has_line_end: bool, importer: Importer) -> Rows:
    """Return the rows that hold data, padded to the header's width, and warn of each other one."""
    named_columns = [index for index, name in enumerate(names) if name] or [0]
    last_column = named_columns[-1]
    valid: Rows = []
    for line, cells in rows:
        importer.line = line
        may_be_cut = cells is rows[-1][1] and not has_line_end
        is_short = len(cells) <= last_column
        is_nearly_empty = sum(map(bool, cells)) < min(2, len(named_columns))
        if may_be_cut and (is_short or has_lost_digits(cells, valid, last_column)):
            importer.warn("truncated", "the last row is cut short, and was left out. Restore the rest of the file.")
        elif any(cells[len(names) :]) or (is_short and is_markdown):
            message = f"this row has {len(cells)} cells for {len(names)} columns, and was skipped. Mend it."
            importer.warn("skipped", message)
        elif is_nearly_empty or (is_short and not any(map(is_number, cells))):
            importer.warn("skipped", "this is no row of the table, and was skipped. Check that none is missing.")
        elif not valid and is_units_row(cells):
            importer.warn("skipped", "this row of units is passed over. The tool's own units are assumed.")
        elif is_summary_row(cells):
            importer.warn("skipped", "this row sums up the others, and is left out.")
        else:
            if may_be_cut and not valid and is_number(cells[-1]) and not is_markdown:
                message = "the only row has no line end, so its last number may be cut short. Check it."
                importer.warn("truncated", message)
            padding = [""] * (len(names) - len(cells))
            valid.append((line, cells + padding))
    return valid


def _transpose(rows: Rows, has_line_end: bool, importer: Importer) -> Rows:
    """Turn lines of a label and its values into a header and rows. A line of another length is dropped."""
    lines = [(number, [cell for cell in cells if cell]) for number, cells in rows]
    first_number, first_cells = lines[0]
    last_number, last_cells = lines[-1]
    width = len(first_cells)
    if not has_line_end and (len(last_cells) < width or len(last_cells[-1]) < _MIN_FINAL_VALUE_CHARACTERS):
        importer.line = last_number
        importer.warn("truncated", "the last line is cut short, and was left out. Restore the rest of the file.")
        lines.pop()
    columns = []
    for number, cells in lines:
        importer.line = number
        if len(cells) == width:
            columns.append(cells)
        else:
            importer.warn("skipped", "this line has not one value for each run, and was skipped. Mend it.")
    return [(first_number, list(cells)) for cells in zip(*columns)] or rows
