"""Writes a record as one self-contained HTML page: the answer, correctness, speed, doubts and the other evidence."""

from __future__ import annotations

import base64
import hashlib
from importlib.resources import files
from string import Template

from infermeter import __version__
from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.formats.html import about
from infermeter.formats.html.tables import aside_html, charts_html, escape_text, section_html
from infermeter.report.charts import MAX_CHARTS, charts_by_chapter, count_charts
from infermeter.report.charts.chart import Chart
from infermeter.report.charts.engine import why_no_charts
from infermeter.report.page import Line, Section, lines_in
from infermeter.report.splitting import split_into_chapters
from infermeter.report.view import Chapter, build_chapter, record_alarms, record_history, record_notes

_MAX_CHAPTERS = 200
_MAX_OVERVIEW_FAILURES = 3
#: Charts whose names begin so show the answer, and stand above the doubts. Without any, the first two do.
_LEADING_CHART_NAMES = ("front", "ratios", "waterfall")


def write(record: Record, view: View = PLAIN_VIEW) -> str:
    """Return the whole HTML document, with its styles, its script and its data inside."""
    script = _read_asset("tables.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # Whatever a name holds, the browser will run no other script and fetch nothing.
    policy = f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{digest}'"
    title = "No results"
    if record.results:
        title = str(record.results[0].case.get("model") or record.results[0].name)
    return Template(_read_asset("page.html")).substitute(
        title=escape_text(title),
        policy=policy,
        style=_read_asset("page.css") + _read_asset("report.css"),
        body=_body_html(record, view) + about.downloads_html(record),
        version=__version__,
        script=script,
    )


def fragment(record: Record, view: View = PLAIN_VIEW) -> str:
    """Return the report as an HTML fragment for a notebook, whose own colours it takes."""
    return f'<style>{_read_asset("report.css")}</style><div class="infermeter">{_body_html(record, view)}</div>'


def losses(record: Record, name: str) -> list[str]:
    """Return a warning if the page will lack its charts, and otherwise nothing."""
    cause = why_no_charts()
    return [f"The page has no charts. {cause}"] if cause else []


def _read_asset(name: str) -> str:
    """Return the text of one of the HTML, CSS and JavaScript files in this package."""
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _body_html(record: Record, view: View) -> str:
    """Return the page's content: the record's alarms, an overview and history if there are any, and the chapters."""
    all_records = split_into_chapters(record)
    records = all_records[:_MAX_CHAPTERS]
    chapters = [build_chapter(chapter_record, view) for chapter_record in records]
    no_charts_cause = why_no_charts()
    history_charts: list[Chart] = []
    chapter_charts: list[list[Chart]] = [[] for _ in records]
    if not no_charts_cause:
        history_charts, *chapter_charts = charts_by_chapter(record, records)
    has_several = len(chapters) > 1

    html = [f'<div class="alarms">{section_html(record_alarms(record), headed=False)}</div>']
    if has_several:
        html.append(_overview_html(records, chapters))
    if history := record_history(record):
        without_title = section_html(history[1:])
        html.append(f"<article><h1>History</h1>{without_title}{charts_html(history_charts)}</article>")
    for number, (chapter_record, chapter, charts) in enumerate(zip(records, chapters, chapter_charts), 1):
        content = _content_html(chapter_record, chapter, charts, record_notes(record) if number == 1 else [])
        if has_several:
            content = f"<details><summary>Tables, charts and environment</summary>{content}</details>"
        html.append(f'<article id="run-{number}">{_heading_and_answer_html(chapter)}{content}</article>\n')

    if omitted_count := len(all_records) - len(records):
        html.append(aside_html(f"{omitted_count:,} more groups of results are in the data to download."))
    if no_charts_cause:
        html.append(aside_html(no_charts_cause))
    elif chartless_count := sum(not charts for charts in chapter_charts[MAX_CHARTS - 1 :]):
        html.append(aside_html(f"The last {chartless_count:,} groups have no charts, as a page holds {MAX_CHARTS}."))
    return "".join(html)


def _overview_html(records: list[Record], chapters: list[Chapter]) -> str:
    """Return a list that links to each chapter and gives its failures and its answer. Those that have any lead."""
    failed_items = []
    other_items = []
    for number, (record, chapter) in enumerate(zip(records, chapters), 1):
        link = f'<a href="#run-{number}">{escape_text(chapter.heading.title.text)}</a>'
        dates = f'<span class="aside">{escape_text(about.date_range(record.runs))}</span>'
        failures = chapter.failures[:_MAX_OVERVIEW_FAILURES]
        failures_html = "".join(f'<p class="bad">{escape_text(line.text)}</p>' for line in failures)
        answer = " ".join(line.text for line in lines_in(chapter.answer[:2]) if not line.command)
        item = f"<li>{link} {dates}{failures_html}<p>{escape_text(answer)}</p></li>"
        if failures:
            failed_items.append(item)
        else:
            other_items.append(item)
    return f"<nav><h1>Overview</h1><ul>{''.join(failed_items + other_items)}</ul></nav>\n"


def _heading_and_answer_html(chapter: Chapter) -> str:
    """Return the part of a chapter that is always visible: its heading, its alarms and its answer."""
    title = escape_text(chapter.heading.title.text)
    return (
        f"<header><h1>{title}</h1>{section_html(chapter.heading.asides(), headed=False)}</header>\n"
        f'<div class="alarms">{section_html(chapter.alarms, headed=False)}</div>'
        f'<div class="answer">{section_html(chapter.answer, headed=False)}</div>'
    )


def _content_html(record: Record, chapter: Chapter, charts: list[Chart], extra_doubts: Section) -> str:
    """Return what follows a chapter's answer: its tables, correctness, main charts, doubts and other evidence."""
    leading_charts = [chart for chart in charts if chart.name.startswith(_LEADING_CHART_NAMES)] or charts[:2]
    doubt_sections = (chapter.workload_notes, chapter.findings, extra_doubts)
    doubts = "".join(section_html(section, headed=False) for section in doubt_sections)
    correctness = section_html(chapter.correctness, headed=False)
    correctness += "".join(section_html(section, stacks=True) for section in chapter.errors)
    # A note that another part contains, such as a finding or the verdict on quality, is not shown twice.
    elsewhere = correctness + doubts
    notes = [part for part in chapter.notes if not (isinstance(part, Line) and escape_text(part.text) in elsewhere)]

    evidence = charts_html([chart for chart in charts if chart not in leading_charts])
    evidence += "".join(section_html(section) for section in chapter.evidence if section not in chapter.figures)
    if charts and (omitted_count := count_charts(record) - len(charts)):
        note = f"{omitted_count} more charts are left out. A page of this run alone has them."
        evidence += section_html([Line(note, "aside")])

    html = [section_html(section, stacks=True) for section in chapter.answer_tables]
    if correctness:
        html.append(f'<h2>Correctness</h2><div class="correctness">{correctness}</div>\n<h2>Speed</h2>')
    html += [section_html(section, stacks=True) for section in chapter.explanations]
    html.append(section_html([*notes, Line(chapter.terms, "aside")], headed=False))
    html.append(charts_html(leading_charts))
    if doubts:
        html.append(f'<h2>What is doubtful</h2><div class="doubts">{doubts}</div>\n')
    if evidence:
        html.append(f"<h2>Evidence</h2>{evidence}")
    html += [about.environment_html(record), about.commands_html(record)]
    return "".join(html)
