"""Draws lines, tables and charts as HTML. All their text is escaped here."""

from __future__ import annotations

import re
from html import escape

from infermeter.core.text.digits import parse_quantity
from infermeter.report.charts.chart import Chart
from infermeter.report.page import Line, Section, Table, printable

#: A table shows at most this many rows, and a section this many parts.
_MAX_ROWS = 2000
#: A column of text may wrap if it has a longer cell than this.
_MAX_UNWRAPPED_LENGTH = 14
#: A phone has room for about this many characters of a table's row, and the padding of a cell takes about one.
_PHONE_CHARACTERS = 38
_VERDICT_PATTERN = re.compile(r"(?P<factor>[\d.]+)x (?P<way>faster|smaller|slower|larger)|ratio (?P<ratio>[\d.]+)")
_DESCRIBED_MARK_PATTERN = re.compile(r'(<(path|line) aria-label="([^"]*)"[^>]*)/>')
_NAMESPACE_PATTERN = re.compile(r' xmlns(:xlink)?="[^"]*"')


def escape_text(text: str) -> str:
    """Return text that is safe in an HTML element or attribute, with its control characters made visible."""
    return escape(printable(text))


def aside_html(text: str) -> str:
    """Return a paragraph in the muted style of notes and legends."""
    return f'<p class="aside">{escape_text(text)}</p>'


def section_html(section: Section, headed: bool = True, stacks: bool = False) -> str:
    """Return a section as HTML, or nothing for an empty one.

    With `headed`, its first line may be a heading. With `stacks`, a table that is too wide for a phone does not scroll
    sideways there, but shows each row as a block of labelled values.
    """
    if not section:
        return ""
    parts = []
    for part in section[:_MAX_ROWS]:
        if isinstance(part, Line):
            parts.append(_line_html(part, may_be_heading=headed and part is section[0]))
        else:
            parts.append(_table_html(part, is_stacked=stacks and _is_wider_than_a_phone(part)))
    return "<section>" + "\n".join(parts) + "</section>\n"


def _line_html(line: Line, may_be_heading: bool) -> str:
    """Return a line as a paragraph, or as a heading if it may be one and its tone stands out."""
    tag = "h3" if may_be_heading and line.tone not in ("", "aside") else "p"
    classes = f"{line.tone} depth-{line.depth}" if line.depth else line.tone
    command = f" <code>{escape_text(line.command)}</code>" if line.command else ""
    return f'<{tag} class="{classes}">{escape_text(line.text)}{command}</{tag}>'


def _is_wider_than_a_phone(table: Table) -> bool:
    """Return whether a table probably needs more width than a phone has."""
    widths = [max(map(len, cells)) + 1 for cells in zip(table.header, *table.rows)]
    return sum(widths) > _PHONE_CHARACTERS


def _table_html(table: Table, is_stacked: bool) -> str:
    """Return a table with the attributes by which `tables.js` sorts its rows and opens those that are folded."""
    class_attributes = _column_class_attributes(table)
    label_attributes = _column_label_attributes(table)
    head = "".join(
        f'<th scope="col"{attribute}>{escape_text(name)}</th>'
        for name, attribute in zip(table.header, class_attributes)
    )

    def row_html(row: list[str], row_attributes: str) -> str:
        cells = []
        for column, (cell, class_attribute) in enumerate(zip(row, class_attributes)):
            sort_attribute = _sort_attribute(cell, table.is_numeric(column))
            label_attribute = label_attributes[column] if is_stacked else ""
            cells.append(f"<td{class_attribute}{sort_attribute}{label_attribute}>{_cell_html(cell)}</td>")
        return f"<tr{row_attributes}>{''.join(cells)}</tr>"

    rows = []
    for index, (row, tone) in enumerate(zip(table.rows[:_MAX_ROWS], table.tones)):
        level = table.levels[index] if table.levels else 0
        members = table.folded.get(index, [])[:_MAX_ROWS]
        attributes = f' class="{tone}"'
        if level:
            attributes += f' data-level="{level}"'
        if members:
            attributes += " data-folded"
        rows.append(row_html(row, attributes))
        rows += [row_html(member, f' data-level="{level + 1}" hidden') for member in members]

    body = "\n".join(rows)
    html = f'<table data-keys="{table.keys}"><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>'
    classes = "table stacked" if is_stacked else "table"
    html = f'<div class="{classes}" tabindex="0">{html}</div>'
    if len(table.rows) > _MAX_ROWS:
        html += aside_html(f"{len(table.rows) - _MAX_ROWS:,} more rows are in the data to download.")
    return html


def _column_class_attributes(table: Table) -> list[str]:
    """Return the `class` attribute of each column's cells, which is empty for a column that needs none.

    `n` marks numbers, `t` text that may wrap, and `k` the widest key column, which stays in sight while scrolling.
    """
    lengths = [max((len(row[column]) for row in table.rows), default=0) for column in range(len(table.header))]
    widest_key = max(range(table.keys), key=lambda column: lengths[column], default=None)
    attributes = []
    for column, length in enumerate(lengths):
        classes = []
        if table.is_numeric(column):
            classes.append("n")
        elif length > _MAX_UNWRAPPED_LENGTH:
            classes.append("t")
        if column == widest_key:
            classes.append("k")
        attributes.append(f' class="{" ".join(classes)}"' if classes else "")
    return attributes


def _column_label_attributes(table: Table) -> list[str]:
    """Return the attribute that names each column's cells in a stacked row. A lone name of a row needs none."""
    named_keys = [name for name in table.header[: table.keys] if name]
    attributes = []
    for column, name in enumerate(table.header):
        is_row_name = column < table.keys and len(named_keys) == 1 and not table.is_numeric(column)
        attributes.append(f' data-label="{escape_text(name)}"' if name and not is_row_name else "")
    return attributes


def _sort_attribute(cell: str, is_numeric: bool) -> str:
    """Return a `data-v` attribute with the number that a cell is sorted by, or nothing if it is sorted by its text."""
    value = parse_quantity(cell) if is_numeric else _ratio_in_verdict(cell)
    return "" if value is None else f' data-v="{value:.6g}"'


def _ratio_in_verdict(text: str) -> float | None:
    """Return the ratio that a verdict in words stands for, such as 0.5 for `2x faster`, or None for other text."""
    match = _VERDICT_PATTERN.search(text)
    if not match:
        return None
    value = parse_quantity(match["factor"] or match["ratio"])
    if not value:
        return None
    return 1 / value if match["way"] in ("faster", "smaller") else value


def _cell_html(cell: str) -> str:
    """Return a cell's escaped text, or a drawn bar for a cell that is a row of `#`."""
    if set(cell) == {"#"}:
        return f'<span class="bar" style="width:{len(cell) / 2}em"></span>'
    return escape_text(cell)


def charts_html(charts: list[Chart]) -> str:
    """Return the charts as a group of figures, or nothing if there are none."""
    if not charts:
        return ""
    return f'<div class="charts">{"".join(map(_figure_html, charts))}</div>\n'


def _figure_html(chart: Chart) -> str:
    """Return one chart as inline SVG, with its title above it and its note below."""
    # Vega describes a mark for screen readers. A title shows the same under the pointer.
    svg = _DESCRIBED_MARK_PATTERN.sub(r"\1><title>\3</title></\2>", chart.svg(inline=True))
    svg = _NAMESPACE_PATTERN.sub("", svg)
    caption = f"<figcaption>{escape_text(chart.title)}</figcaption>"
    note = aside_html(chart.note) if chart.note else ""
    return f'<figure data-chart="{escape_text(chart.name)}">{caption}<div>{svg}</div>{note}</figure>\n'
