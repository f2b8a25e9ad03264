"""Splitting the text of a DeepPool profile into sections and rows."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from infermeter.formats.deeppool import is_header
from infermeter.formats.reading.importer import Importer

_KEY = re.compile(r"(?P<type>[A-Za-z_]\w*)(?P<params>\{.*\})\[(?P<batch>\d{1,9})\](?P<dims>\[[-\d,\[\]]*\]|\d{1,18})")
_START_OF_KEY = re.compile(r"[A-Za-z_]\w{0,200}\{[\"}]")
_TOTAL = re.compile(r"(SUM\(avg\)|sum:)\s+(\S+)(\s+\S+)?", re.IGNORECASE)
_FIGURE = re.compile(r"-?\d{1,15}(?:[.,]\d{1,15})?(?:e[-+]?\d)?")
_DIRECTION_COMMENT = re.compile(r"#\s*forward[ -](only|and backward)", re.IGNORECASE)
#: Layout B has as many figures as A, and differs in their values.
_LAYOUT_BY_FIGURE_COUNT = {1: "C", 3: "D", 4: "A"}
_MAX_KEY_CHARACTERS = 4096
#: In layout D, the two passes add up to the mean but for this much rounding.
_MAX_ROUNDING_MICROSECONDS = 8


class Row(NamedTuple):
    """One call of a layer. All but its line's number is text, spelt as in the file."""

    line: int
    key: str
    layer_type: str
    params: str
    batch: str
    dims: str
    figures: list[str]


@dataclass
class Section:
    """The rows of one model at one batch size."""

    #: `forward`, or `both` if the times include the backward pass.
    direction: str
    #: The comments and the header, as they stood above the rows.
    lines_above: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    #: The words of the total's line. It is empty until that line is read.
    total: list[str] = field(default_factory=list)

    @property
    def is_open(self) -> bool:
        """Return whether the section has rows, and no total yet."""
        return bool(self.rows) and not self.total

    @property
    def layout(self) -> str:
        """Return the letter of the section's layout."""
        figure_count = len(self.rows[0].figures)
        repeats_mean = figure_count == 4 and all(len(set(row.figures)) == 1 for row in self.rows)
        if repeats_mean and not any(map(is_header, self.lines_above)):
            return "B"
        return _LAYOUT_BY_FIGURE_COUNT[figure_count]

    def can_take(self, row: Row) -> bool:
        """Return whether a row continues this section, with the same batch size and number of figures."""
        if not self.rows:
            return True
        return self.is_open and row.batch == self.rows[0].batch and len(row.figures) == len(self.rows[0].figures)


def parse_sections(text: str, importer: Importer) -> tuple[list[Section], set[int]]:
    """Return a text's sections, and the numbers of the lines that they account for.

    The last section has no rows if comments follow the last total.
    """
    sections = [Section("both")]
    lines_read = set()
    lines = text.split("\n")
    for number, line in enumerate(map(str.strip, lines), 1):
        importer.line = number
        if line.startswith("#"):
            _read_comment(line, sections)
            if is_header(line):
                lines_read.add(number)
        elif line and _read_data_line(line, sections, number < len(lines), importer):
            lines_read.add(number)
    return sections, lines_read


def _read_comment(line: str, sections: list[Section]) -> None:
    """Add a comment or a header to the section that it stands above, and note the direction that it states."""
    section = sections[-1]
    if section.total or (section.rows and is_header(line)):
        section = Section(section.direction)
        sections.append(section)
    section.lines_above.append(" ".join(line.split()) if is_header(line) else line)
    if match := _DIRECTION_COMMENT.match(line):
        section.direction = "forward" if match[1].lower() == "only" else "both"


def _read_data_line(line: str, sections: list[Section], has_line_end: bool, importer: Importer) -> bool:
    """Add a row or a total to the sections, or warn of a damaged one. Return False if the line is something else."""
    section = sections[-1]
    first_word, *other_words = line.split()
    key = _KEY.fullmatch(first_word) if len(first_word) < _MAX_KEY_CHARACTERS else None
    is_total = section.is_open and bool(_TOTAL.fullmatch(line))
    if not key and not is_total and not _START_OF_KEY.match(line):
        return False
    figures = [word.replace(",", ".") for word in other_words]
    if not has_line_end and _is_cut_short(first_word, figures, is_total, section):
        importer.warn("truncated", "the last line is cut short, and was left out. Restore the rest of the file.")
    elif key and len(figures) in _LAYOUT_BY_FIGURE_COUNT and all(map(_FIGURE.fullmatch, figures)):
        row = Row(importer.line, first_word, key["type"], key["params"], key["batch"], key["dims"], figures)
        if not section.can_take(row):
            sections.append(Section(section.direction))
        sections[-1].rows.append(row)
    elif is_total:
        section.total = [first_word, *figures]
    else:
        importer.warn("skipped", "this row is not a key and 1, 3 or 4 numbers, and was skipped. Mend it.")
    return True


def _is_cut_short(first_word: str, figures: list[str], is_total: bool, section: Section) -> bool:
    """Return whether a last line without a line end has lost figures or digits."""
    if not figures:
        return True
    if is_total:
        return _decimal_places(figures[0]) < (2 if first_word == "sum:" else 3)
    if section.is_open and len(figures) != len(section.rows[-1].figures):
        return True
    if len(figures) == 3:  # layout D ends in whole microseconds, so only their sum shows a loss
        mean_ms, forward_us, backward_us = (float(figure) if _FIGURE.fullmatch(figure) else 0.0 for figure in figures)
        return abs(mean_ms * 1e3 - forward_us - backward_us) > _MAX_ROUNDING_MICROSECONDS
    return _decimal_places(figures[-1]) < 3


def _decimal_places(figure: str) -> int:
    """Return the number of characters after a figure's decimal point."""
    return len(figure.partition(".")[2])
