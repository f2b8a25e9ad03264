"""Draws a page as Markdown, in the dialect that a pull request shows."""

from __future__ import annotations

import re

from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.report.page import Line, Table, printable
from infermeter.report.view import page_of

#: This matches what Markdown would take for markup. An underscore inside a word is no emphasis, and is left alone.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+-](?=.)")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "&#64;"})
_BLANK_LINE_BETWEEN_LIST_ITEMS = re.compile(r"(?m)^( *- .*)\n\n(?= *- )")
_BOLD_TONES = ("title", "good", "bad")


def write(record: Record, view: View = PLAIN_VIEW) -> str:
    """Return a record's page as Markdown, with a paragraph for each line and table, and lists kept tight."""
    parts = [part for section in page_of(record, view) for part in section]
    blocks = [_format_line(part) if isinstance(part, Line) else _format_table(part) for part in parts]
    return _BLANK_LINE_BETWEEN_LIST_ITEMS.sub("\\1\n", "\n\n".join(blocks)) + "\n"


def _format_line(line: Line) -> str:
    """Return a line as Markdown: in bold if its tone stands out, and as a list item if it is indented."""
    text = _escape(line.text)
    if line.tone in _BOLD_TONES:
        text = f"**{text}**"
    if line.command:
        text += f" {_code_span(line.command)}"
    if not line.depth:
        return text
    return f"{'  ' * (line.depth - 1)}- {text}"


def _format_table(table: Table) -> str:
    """Return a table as Markdown, with its numeric columns aligned right."""
    alignments = ["---:" if table.is_numeric(column) else ":---" for column in range(len(table.header))]
    header = [_escape(cell) for cell in table.header]
    rows = [[_escape(cell) for cell in row] for row in table.rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, alignments, *rows))


def _code_span(code: str) -> str:
    """Return text as inline code, between more backticks than it has in a row, so that nothing in it is markup."""
    longest_run = max(map(len, re.findall("`+", code)), default=0)
    fence = "`" * (longest_run + 1)
    padding = " " if longest_run else ""
    return f"{fence}{padding}{printable(code)}{padding}{fence}"


def _escape(text: str) -> str:
    """Return text that Markdown shows as it is, with no markup, HTML or mention of a user."""
    return _MARKUP.sub(r"\\\g<0>", printable(text).strip()).translate(_ENTITIES)
