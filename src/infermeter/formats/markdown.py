"""Markdown, as a pull request shows it."""

from __future__ import annotations

import re

from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.report.page import Line, Table, printable
from infermeter.report.view import page_of

# An underscore inside a word is no emphasis, and escaping it would only hurt the plain reader.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+-](?=.)")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "&#64;"})


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).strip()).translate(_ENTITIES)


def _table(table: Table) -> str:
    rule = ["---:" if table.is_numeric(column) else ":---" for column in range(len(table.header))]
    rows = [[_escaped(cell) for cell in row] for row in (table.header, *table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], rule, *rows[1:]))


def _line(line: Line) -> str:
    text = f"**{_escaped(line.text)}**" if line.tone in ("title", "good", "bad") else _escaped(line.text)
    return f"{'  ' * (line.depth - 1)}- {text}" if line.depth else text


def write(record: Record, view: View = PLAIN_VIEW) -> str:
    parts = [
        _line(part) if isinstance(part, Line) else _table(part) for section in page_of(record, view) for part in section
    ]
    return re.sub(r"(?m)^( *- .*)\n\n(?= *- )", "\\1\n", "\n\n".join(parts)) + "\n"
