"""Sections as HTML. All their text is escaped here."""

from __future__ import annotations

import re
from html import escape

from infermeter.core.text.digits import unscaled
from infermeter.report.charts.chart import Chart
from infermeter.report.page import Line, Section, Table, printable

_MOST_ROWS = 2000
#: Columns of text with longer cells than this may wrap.
_WRAPPED = 14
_VERDICT = re.compile(r"([\d.]+)x (faster|smaller|slower|larger)|ratio ([\d.]+)")


def text(words: str) -> str:
    return escape(printable(words))


def _order(cell: str, is_numeric: bool) -> str:
    """What a cell is sorted by, where that is not its text."""
    if not is_numeric and (found := _VERDICT.search(cell)) and (ratio := unscaled(found[1] or found[3])):
        return f' data-v="{1 / ratio if found[2] in ("faster", "smaller") else ratio:.6g}"'
    return f' data-v="{value:.6g}"' if is_numeric and (value := unscaled(cell)) is not None else ""


def _table(table: Table) -> str:
    numeric = [table.is_numeric(column) for column in range(len(table.header))]
    longest = [max((len(row[column]) for row in table.rows), default=0) for column in range(len(numeric))]
    name = max(range(table.keys), key=longest.__getitem__, default=None)  # it stays in sight
    classes = (
        " ".join(filter(None, ("n" if is_numeric else "t" * (width > _WRAPPED), "k" * (column == name))))
        for column, (is_numeric, width) in enumerate(zip(numeric, longest))
    )
    kinds = [f' class="{each}"' if each else "" for each in classes]
    head = "".join(f'<th scope="col"{kind}>{text(name)}</th>' for name, kind in zip(table.header, kinds))

    def line(row: list[str], more: str) -> str:
        cells = (f"<td{kind}{_order(cell, n)}>{_cell(cell)}</td>" for cell, kind, n in zip(row, kinds, numeric))
        return f"<tr{more}>{''.join(cells)}</tr>"

    lines = []
    for at, (row, tone) in enumerate(zip(table.rows[:_MOST_ROWS], table.tones)):
        level = table.levels[at] if table.levels else 0
        members = table.folded.get(at, [])[:_MOST_ROWS]
        lines.append(
            line(row, f' class="{tone}"' + f' data-level="{level}"' * bool(level) + " data-folded" * bool(members))
        )
        lines += [line(each, f' data-level="{level + 1}" hidden') for each in members]
    rest, body = len(table.rows) - _MOST_ROWS, "\n".join(lines)
    more = f'<p class="aside">{rest:,} more rows are in the data to download.</p>' if rest > 0 else ""
    whole = f'<table data-keys="{table.keys}"><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>'
    return f'<div class="table" tabindex="0">{whole}</div>{more}'


def _cell(cell: str) -> str:
    return f'<span class="bar" style="width:{len(cell) / 2}em"></span>' if set(cell) == {"#"} else text(cell)


def _line(line: Line, leads: bool) -> str:
    tag = "h3" if leads and line.tone not in ("", "aside") else "p"
    return f'<{tag} class="{line.tone}{" deep" * bool(line.depth)}">{text(line.text)}</{tag}>'


def section(parts: Section, headed: bool = True) -> str:
    inner = (_line(p, headed and p is parts[0]) if isinstance(p, Line) else _table(p) for p in parts[:_MOST_ROWS])
    return "<section>" + "\n".join(inner) + "</section>\n" if parts else ""


def figure(chart: Chart) -> str:
    # Vega describes a mark for screen readers. A title shows the same under the pointer.
    picture = re.sub(
        r'(<(path|line) aria-label="([^"]*)"[^>]*)/>', r"\1><title>\3</title></\2>", chart.svg(inline=True)
    )
    picture = re.sub(r' xmlns(:xlink)?="[^"]*"', "", picture)
    note = f'<p class="aside">{text(chart.note)}</p>' if chart.note else ""
    caption = f"<figcaption>{text(chart.title)}</figcaption>"
    return f'<figure data-chart="{text(chart.name)}">{caption}<div>{picture}</div>{note}</figure>\n'
