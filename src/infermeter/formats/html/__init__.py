"""One self-contained page: the answer, then what is doubtful, then the evidence."""

from __future__ import annotations

import base64
import hashlib
from importlib.resources import files
from itertools import islice
from string import Template

from infermeter import __version__
from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.formats.html import about
from infermeter.formats.html.tables import figure, section, text
from infermeter.report.charts import MOST_CHARTS, charts_by_chapter, count_of
from infermeter.report.charts.chart import Chart
from infermeter.report.charts.engine import why_no_charts
from infermeter.report.page import Line, Section
from infermeter.report.view import Chapter, chapter_of, chapters, closing_sections

_MOST_CHAPTERS = 200


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _figures(charts: list[Chart]) -> str:
    return f'<div class="charts">{"".join(map(figure, charts))}</div>\n' if charts else ""


def _said(lines: Section) -> str:
    return " ".join(each.text for each in lines if isinstance(each, Line))


def _chapter(part: Record, chapter: Chapter, charts: list[Chart], notes: str, number: int | None) -> str:
    """One of many has a number, and shows only its answer until it is opened."""
    (title, *asides), brief = chapter.heading, chapter.brief
    leading = [each for each in charts if each.name.startswith(("front", "ratios", "waterfall"))] or charts[:2]
    doubts = "".join(section(each[each[0] == Line("Findings", "title") :], False) for each in chapter.doubts) + notes
    evidence = _figures([each for each in charts if each not in leading])
    evidence += "".join(section(each) for each in chapter.evidence if each not in brief.figures)
    if charts and (missing := count_of(part) - len(charts)):
        evidence += section([Line(f"{missing} more charts are left out. A page of this run alone has them.", "aside")])
    said = [each for each in brief.notes if not (isinstance(each, Line) and text(each.text) in doubts)]
    rest = "".join([
        *map(section, brief.figures),
        section([*said, Line(brief.terms, "aside")], False),
        _figures(leading),
        f'<h2>What is doubtful</h2><div class="doubts">{doubts}</div>\n' if doubts else "",
        f"<h2>Evidence</h2>{evidence}" if evidence else "",
        about.environment(part) + about.repeating(part),
    ])  # fmt: skip
    return "".join([
        f'<article id="run-{number or 1}"><header><h1>{text(_said([title]))}</h1>{section(asides, False)}</header>\n',
        f'<div class="alarms">{section(brief.alarms, False)}</div>',
        f'<div class="answer">{section(brief.answer, False)}</div>',
        f"<details><summary>Tables, charts and environment</summary>{rest}</details>" if number else rest,
        "</article>\n",
    ])  # fmt: skip


def _overview(parts: list[Record], made: list[Chapter]) -> str:
    """Those with a failure come first."""
    items = []
    for number, (part, chapter) in sorted(enumerate(zip(parts, made), 1), key=lambda each: not each[1][1].brief.alarms):
        link = f'<a href="#run-{number}">{text(_said(chapter.heading[:1]))}</a>'
        alarms = (each.text for each in chapter.brief.alarms if isinstance(each, Line) and each.tone == "bad")
        told = "".join(f'<p class="bad">{text(each)}</p>' for each in islice(alarms, 3))
        date = f'<span class="aside">{text(about.dates(part))}</span>'
        items.append(f"<li>{link} {date}{told}<p>{text(_said(chapter.brief.answer[:2]))}</p></li>")
    return f"<nav><h1>Overview</h1><ul>{''.join(items)}</ul></nav>\n"


def _body(record: Record, view: View) -> str:
    every = chapters(record)
    parts, no_charts = every[:_MOST_CHAPTERS], why_no_charts()
    overall, *charts = [[] for _ in range(len(parts) + 1)] if no_charts else charts_by_chapter(record, parts)
    (history, notes), made = closing_sections(record), [chapter_of(part, view) for part in parts]
    alarms: Section = [each for each in notes if isinstance(each, Line) and each.tone == "bad"]
    top = f'<div class="alarms">{section(alarms, False)}</div>' + (_overview(parts, made) if parts[1:] else "")
    top += f"<article><h1>History</h1>{section(history[1:])}{_figures(overall)}</article>" if history else ""
    told = section([each for each in notes if each not in alarms], False)
    pages = (
        _chapter(part, chapter, own, told * (number == 1), number if parts[1:] else None)
        for number, (part, chapter, own) in enumerate(zip(parts, made, charts), 1)
    )
    rest, undrawn = len(every) - len(parts), 0 if no_charts else sum(not own for own in charts[MOST_CHARTS - 1 :])
    asides = (
        f"{rest:,} more groups of results are in the data to download." * bool(rest),
        f"The last {undrawn:,} groups have no charts, as a page holds {MOST_CHARTS}." * bool(undrawn),
        no_charts,
    )
    return top + "".join(pages) + "".join(f'<p class="aside">{text(each)}</p>' for each in asides if each)


def fragment(record: Record, view: View = PLAIN_VIEW) -> str:
    """For a notebook, whose own colours it takes."""
    return f'<style>{_asset("report.css")}</style><div class="infermeter">{_body(record, view)}</div>'


def write(record: Record, view: View = PLAIN_VIEW) -> str:
    script = _asset("tables.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # Whatever a name holds, the browser will run no other script and fetch nothing.
    policy = f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{digest}'"
    first = record.results[0] if record.results else None
    title = str(first.case.get("model") or first.name) if first else "No results"
    return Template(_asset("page.html")).substitute(
        title=text(title),
        policy=policy,
        style=_asset("page.css") + _asset("report.css"),
        body=_body(record, view) + about.downloads(record),
        version=__version__,
        script=script,
    )


def losses(record: Record, name: str) -> list[str]:
    return [f"The page has no charts. {cause}"] if (cause := why_no_charts()) else []
