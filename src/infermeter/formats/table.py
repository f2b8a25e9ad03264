"""Draws a page as plain text, for a terminal or a text file."""

from __future__ import annotations

import textwrap
from dataclasses import replace

from rich.cells import cell_len

from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.report.clipping import clip_distinctly
from infermeter.report.page import Line, Page, Section, Table, Tone, printable
from infermeter.report.view import page_of

#: Text is this many columns wide where there is no terminal to ask.
WIDTH = 80
_ANSI_CODES = {"title": "1", "good": "32", "bad": "31", "doubt": "33", "aside": "2"}
_COLUMN_GAP = "  "
_INDENT = "  "
_MIN_WRAPPED_NAME_WIDTH = 14
#: A table that is too wide drops these groups of columns, in this order.
_DISPENSABLE_COLUMNS = ({"n"}, {"p90"}, {"warm-up"}, {"rest"}, {"dispatch"}, {"before", "after"}, {"output"}, {"p99"})


def write(record: Record, view: View = PLAIN_VIEW) -> str:
    """Return a record's page as text of the default width, without colours."""
    return render(page_of(record, view))


def render(page: Page, width: int = WIDTH, colour: bool = False) -> str:
    """Return a page as text of this width, with a blank line between sections, and ANSI colours if asked."""
    sections = []
    for section in page:
        lines = [_paint(text, tone) if colour else text for text, tone in _section_lines(section, width)]
        sections.append("\n".join(lines))
    return "\n\n".join(filter(None, sections)) + "\n"


def _paint(text: str, tone: Tone) -> str:
    """Return the text inside the ANSI codes of its tone, if it has one."""
    return f"\x1b[{_ANSI_CODES[tone]}m{text}\x1b[0m" if tone else text


def _section_lines(section: Section, width: int) -> list[tuple[str, Tone]]:
    """Return each line of text that a section takes at this width, with its tone. A blank line parts two tables."""
    lines: list[tuple[str, Tone]] = []
    follows_table = False
    for part in section:
        if isinstance(part, Line):
            text, indent = printable(part.text), _INDENT * part.depth
            wrapped = [f"{indent}{text} {printable(part.command)}"] if part.command else _wrap(text, width, indent)
            lines += [(line, part.tone) for line in wrapped]
            follows_table = False
            continue
        for table in _fit_to_width(part, width):
            if follows_table:
                lines.append(("", ""))
            header, *rows = _align_columns(table)
            lines.append((header, "aside"))
            lines += zip(rows, table.tones)
            follows_table = True
    return lines


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    """Break text into lines at its spaces only, and indent the lines after the first by one more step."""
    return textwrap.wrap(
        text,
        width,
        initial_indent=indent,
        subsequent_indent=indent + _INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _align_columns(table: Table) -> list[str]:
    """Return a table's header and rows as lines of text, with numbers aligned right and the rest left."""
    widths = _column_widths(table)
    lines = []
    for row in (table.header, *table.rows):
        cells = []
        for column, cell in enumerate(map(printable, row)):
            padding = " " * (widths[column] - _display_width(cell))
            cells.append(padding + cell if table.is_numeric(column) else cell + padding)
        lines.append(_COLUMN_GAP.join(cells).rstrip())
    return lines


def _column_widths(table: Table) -> list[int]:
    """Return the width of each column's widest cell. A heading row does not count, as it may run over the columns."""
    rows = [row for row in table.rows if any(row[1:]) or not table.has_heading_rows]
    return [max(map(_display_width, set(cells))) for cells in zip(table.header, *rows)]


def _display_width(cell: str) -> int:
    """Return how many terminal columns a cell takes, counting wide and escaped characters as they are shown."""
    if cell.isascii() and cell.isprintable():
        return len(cell)
    return cell_len(printable(cell))


def _table_width(table: Table) -> int:
    """Return how many terminal columns a table takes, with the gaps between its columns."""
    return sum(_column_widths(table)) + len(_COLUMN_GAP) * (len(table.header) - 1)


def _fit_to_width(table: Table, width: int) -> list[Table]:
    """Return a table in a form that fits the width: rearranged, with fewer columns, or split. No number is ever cut."""
    if table.header[:2] == ["operator", "parameters"] and _table_width(table) > width:
        table = _with_heading_rows(table)
    if table.header[:2] in (["", "side"], ["", "candidate"]):
        wrapped = _with_wrapped_names(table, width)
        if _table_width(wrapped) <= width:
            return [wrapped]
    if narrowed := _drop_columns_to_fit(table, width):
        return [narrowed]
    clipped = _with_clipped_names(table)
    if narrowed := _drop_columns_to_fit(clipped, width):
        return [narrowed]
    return _split_by_columns(clipped, width)


def _with_heading_rows(table: Table) -> Table:
    """Return the table without its first column, whose values become headings above their indented rows."""
    rows: list[list[str]] = []
    tones: list[Tone] = []
    current_heading = None
    for (heading, name, *cells), tone in zip(table.rows, table.tones):
        if heading != current_heading:
            rows.append([heading, *[""] * len(cells)])
            tones.append("")
            current_heading = heading
        rows.append([_INDENT + name, *cells])
        tones.append(tone)
    first_header, _, *other_headers = table.header
    return Table(
        header=[first_header, *other_headers],
        rows=rows,
        tones=tones,
        keys=table.keys - 1,
        prose=(*table.prose, first_header),
        has_heading_rows=True,
    )


def _with_wrapped_names(table: Table, width: int) -> Table:
    """Return the table with the names in its last key column broken over as many rows as the width requires."""
    name_column = table.keys - 1
    other_columns_width = _table_width(table) - _column_widths(table)[name_column]
    name_width = max(_MIN_WRAPPED_NAME_WIDTH, width - other_columns_width)
    rows = []
    tones: list[Tone] = []
    for row, tone in zip(table.rows, table.tones):
        for line_number, name_line in enumerate(_wrap(row[name_column], name_width) or [""]):
            cells = list(row) if line_number == 0 else [""] * len(row)
            cells[name_column] = name_line
            rows.append(cells)
            tones.append(tone)
    return replace(table, rows=rows, tones=tones)


def _with_clipped_names(table: Table) -> Table:
    """Return the table with the long cells of its key columns shortened, and still different from each other."""
    clipped_by_column = [clip_distinctly(row[column] for row in table.rows) for column in range(table.keys)]
    rows = []
    for row in table.rows:
        names = [clipped[cell] for clipped, cell in zip(clipped_by_column, row)]
        rows.append([*names, *row[table.keys :]])
    return replace(table, rows=rows)


def _drop_columns_to_fit(table: Table, width: int) -> Table | None:
    """Return the table without as few dispensable columns as will make it fit, or None if that is not enough."""
    dropped: set[str] = set()
    for headers in (set[str](), *_DISPENSABLE_COLUMNS):
        dropped |= headers
        kept = [column for column, header in enumerate(table.header) if column < table.keys or header not in dropped]
        narrowed = table.select(kept)
        if _table_width(narrowed) <= width:
            return narrowed
    return None


def _split_by_columns(table: Table, width: int) -> list[Table]:
    """Split a table into several that each repeat its key columns. Each but the last gets two or more of the others."""
    widths = [column_width + len(_COLUMN_GAP) for column_width in _column_widths(table)]
    available_width = width + len(_COLUMN_GAP) - sum(widths[: table.keys])
    column_groups: list[list[int]] = [[]]
    for column in range(table.keys, len(widths)):
        group = column_groups[-1]
        needed_width = sum(widths[member] for member in group) + widths[column]
        if len(group) > 1 and needed_width > available_width:
            column_groups.append([column])
        else:
            group.append(column)
    return [table.select([*range(table.keys), *group]) for group in column_groups]
