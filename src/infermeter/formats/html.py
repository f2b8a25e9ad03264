"""The same tables as HTML, for a notebook or a file."""

from __future__ import annotations

from html import escape

from infermeter.effort import PLAIN_VIEW, View
from infermeter.record import Record
from infermeter.report.page import Line, Table, printable
from infermeter.report.view import page_of

# Inline, as a notebook may drop a style sheet. The colours read on light and on dark.
_STYLES = {
    "title": "font-weight:600",
    "good": "color:#2e9150",
    "bad": "color:#d9493e",
    "doubt": "color:#b07d12",
    "aside": "opacity:.7",
    "": "",
}


def _table(table: Table) -> str:
    def row(cells: list[str], tag: str, tone: str) -> str:
        sides = ("right" if table.is_numeric(column) else "left" for column in range(len(cells)))
        inner = (
            f'<{tag} style="text-align:{side};padding:.15em .6em">{escape(printable(cell))}</{tag}>'
            for cell, side in zip(cells, sides)
        )
        return f'<tr style="{_STYLES[tone]}">{"".join(inner)}</tr>'

    body = "\n".join(row(cells, "td", tone) for cells, tone in zip(table.rows, table.tones))
    head = row(table.header, "th", "")
    return f'<table style="border-collapse:collapse"><thead>{head}</thead>\n<tbody>{body}</tbody></table>'


def _line(line: Line) -> str:
    return f'<p style="margin:.2em 0 .2em {line.depth}em;{_STYLES[line.tone]}">{escape(printable(line.text))}</p>'


def fragment(record: Record, view: View = PLAIN_VIEW) -> str:
    sections = (
        "\n".join(_line(p) if isinstance(p, Line) else _table(p) for p in section) for section in page_of(record, view)
    )
    return "\n".join(
        f'<div style="margin-bottom:1em;overflow-x:auto">{section}</div>' for section in sections if section
    )


def write(record: Record, view: View = PLAIN_VIEW) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>infermeter</title>\n'
        '<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark"></head>\n'
        f'<body style="font-family:system-ui,sans-serif;margin:2em">\n{fragment(record, view)}\n</body></html>\n'
    )
