"""One self-contained page: the answer, then what is doubtful, then the evidence."""

from __future__ import annotations

import base64
import hashlib
from importlib.resources import files
from string import Template

from infermeter import __version__
from infermeter.formats.html import about
from infermeter.formats.html.tables import figure, section, text
from infermeter.report.charts import charts_by_chapter
from infermeter.report.charts.chart import Chart
from infermeter.report.charts.engine import why_no_charts
from infermeter.report.page import Line
from infermeter.report.view import Chapter, chapter_of, chapters, closing_sections
from infermeter.spec.effort import PLAIN_VIEW, View
from infermeter.spec.record import Record

_MOST_CHAPTERS = 200


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _figures(charts: list[Chart]) -> str:
    return f'<div class="charts">{"".join(map(figure, charts))}</div>\n' if charts else ""


def _chapter(chapter: Chapter, charts: list[Chart], notes: str) -> str:
    title, *asides = chapter.heading
    leading = [each for each in charts if each.name.startswith(("ratios", "waterfall"))] or charts[:2]
    doubts = (
        "".join(section(each[1:] if each[0] == Line("Findings", "title") else each, False) for each in chapter.doubts)
        + notes
    )
    evidence = _figures([each for each in charts if each not in leading]) + "".join(map(section, chapter.evidence))
    name = text(title.text if isinstance(title, Line) else "")
    return "".join([
        f"<article><header><h1>{name}</h1>{section(asides, False)}</header>\n",
        "".join(map(section, chapter.answer)),
        _figures(leading),
        f'<h2>What is doubtful</h2><div class="doubts">{doubts}</div>\n' if doubts else "",
        f"<h2>Evidence</h2>{evidence}" if evidence else "",
        "</article>\n",
    ])  # fmt: skip


def _body(record: Record, view: View) -> str:
    every = chapters(record)
    parts, no_charts = every[:_MOST_CHAPTERS], why_no_charts()
    overall, *charts = [[] for _ in range(len(parts) + 1)] if no_charts else charts_by_chapter(record, parts)
    history, notes = closing_sections(record)
    told = section(notes[1:], False)
    top = f"<article><h1>History</h1>{section(history[1:])}{_figures(overall)}</article>" if history else ""
    pages = (_chapter(chapter_of(part, view), own, told * (part is parts[0])) for part, own in zip(parts, charts))
    more = (
        f"{len(every) - len(parts):,} more groups of results are in the data to download."
        if every[len(parts) :]
        else ""
    )
    return top + "".join(pages) + "".join(f'<p class="aside">{text(each)}</p>' for each in (more, no_charts) if each)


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
        body=_body(record, view) + about.environment(record) + about.repeating(record) + about.downloads(record),
        version=__version__,
        script=script,
    )


def losses(record: Record, name: str) -> list[str]:
    return [f"The page has no charts. {cause}"] if (cause := why_no_charts()) else []
