"""What follows a run's evidence: the environment, the commands that repeat the runs, and the data."""

from __future__ import annotations

import base64
import gzip
import shlex
from dataclasses import replace

from infermeter.core.spec.record import Record, Run, flat_case
from infermeter.core.text.digits import setting
from infermeter.formats import csv, native
from infermeter.formats.html.tables import section, text
from infermeter.report.page import Line, Table

# About two megabytes of the page.
_MOST_SAMPLES = 200_000
_MOST_ENVIRONMENTS = 6


def environment(record: Record) -> str:
    runs = {run.id: run for run in record.runs}
    places = {
        run.id: run.label or (f"run {number}" if record.runs[1:] else "value")
        for number, run in enumerate(record.runs, 1)
    }
    found = {places[run.id]: run.environment for run in record.runs if run.environment}
    for result in record.results:
        if result.environment and result.run in runs:
            found.setdefault(result.change or result.name, {**runs[result.run].environment, **result.environment})
    distinct: dict[str, tuple[str, dict[str, str]]] = {}
    for name, each in found.items():
        flat = {key: setting(value) for key, value in flat_case(each).items() if value not in (None, [], "")}
        distinct.setdefault(repr(flat), (name, flat))
    shown = list(distinct.values())[:_MOST_ENVIRONMENTS]
    keys = list(dict.fromkeys(key for _, flat in shown for key in flat))
    differing = [key for key in keys if len({flat.get(key) for _, flat in shown}) > 1]
    if not keys:
        return ""
    names = [name.replace("value", "baseline") for name, _ in shown]
    changed = Table(
        ["", *names],
        [[key, *(flat.get(key, "") for _, flat in shown)] for key in differing],
        [""] * len(differing),
        1,
        ("", *names),
    )
    rows = [[key, shown[0][1][key]] for key in keys if key not in differing]
    same = Table(["", "value"], rows, [""] * len(rows), 1, ("", "value"))
    count = f" (the first {len(shown)} of {len(distinct)})" * (len(shown) < len(distinct))
    top = section([Line(f"What differs{count}", "title"), changed]) if differing else ""
    title = "What is the same" if differing else "Machine and packages"
    rest = f"<details><summary>{title}</summary>{section([same])}</details>"
    return f"<h2>Environment</h2>{top}{rest if rows else ''}\n"


def dates(record: Record) -> str:
    """When its first run and its last began."""
    known = sorted(run.started[:16].replace("T", " ") for run in record.runs if run.started)
    return " to ".join(dict.fromkeys(known[:1] + known[-1:]))


def repeating(record: Record) -> str:
    alike: dict[str, list[Run]] = {}
    for run in (run for run in record.runs if run.command):
        alike.setdefault(shlex.join(run.command or ()), []).append(run)
    commands = [line for command, runs in alike.items() for line in (f"# {dates(Record(runs))}", command)]
    if not commands and any(result.asked and result.kind == "model" for result in record.results):
        commands = ["infermeter run --config results.jsonl.gz"]
    sources = (run.source or {} for run in record.runs)
    commands += [
        shlex.join(["infermeter", "run", "--config", str(each.get("file"))])
        for each in sources
        if each.get("format") == "optimum-benchmark"
        and str(each.get("file")).endswith(".json")
        and record.results[:1]
        and "model" in record.results[0].case
    ]
    lines = "\n".join(map(text, commands))
    return f"<h2>To measure it again</h2><pre>{lines}</pre>\n" if commands else ""


def downloads(record: Record) -> str:
    count = sum(
        len(b.values) + sum(len(p) for own in (b.parts or {}).values() for p in own)
        for r in record.results
        for b in r.samples
    )
    whole = count <= _MOST_SAMPLES and len(record.results) <= 10_000
    kept = record if whole else replace(record, results=[replace(r, samples=[], source=None) for r in record.results])

    def link(name: str, title: str, content: str) -> str:
        data = content.encode(errors="backslashreplace")
        packed, kind = (
            (gzip.compress(data, 6, mtime=0), "application/gzip") if name.endswith(".gz") else (data, "text/csv")
        )
        return f'<a download="{name}" href="data:{kind};base64,{base64.b64encode(packed).decode()}">{title}</a>'

    table = csv.write(record)
    links = (
        link("results.jsonl.gz", "The record, for infermeter show", native.write_jsonl(kept)),
        link("results.csv" + ".gz" * (len(table) > 500_000), "A table, as CSV", table),
    )
    note = (
        ""
        if whole
        else f'<p class="aside">The {count:,} raw samples are too many for a page. They are in the result file.</p>'
    )
    return f'<h2>Data</h2><p class="links">{"".join(links)}</p>{note}\n'
