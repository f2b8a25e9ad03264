"""The HTML that follows a run's evidence: the environment, the commands that repeat the runs, and the data."""

from __future__ import annotations

import base64
import gzip
import shlex
from dataclasses import replace
from typing import Any

from infermeter.core.spec.record import Record, Run, flat_case
from infermeter.core.text.digits import option_value_text
from infermeter.formats import csv, native
from infermeter.formats.html.tables import aside_html, escape_text, section_html
from infermeter.report.page import Line, Table, plain_tones

#: This many raw samples add about two megabytes to the page. A record with more is embedded without them.
_MAX_EMBEDDED_SAMPLES = 200_000
#: A record with more results than this is embedded without its samples too.
_MAX_RESULTS_WITH_SAMPLES = 10_000
_MAX_UNCOMPRESSED_CSV_LENGTH = 500_000
_MAX_ENVIRONMENTS = 6


def environment_html(record: Record) -> str:
    """Return the section on machines and packages: what differs among the runs and sides, and then the rest."""
    environments = _distinct_environments(record)
    shown = dict(list(environments.items())[:_MAX_ENVIRONMENTS])
    keys = list(dict.fromkeys(key for facts in shown.values() for key in facts))
    if not keys:
        return ""
    differing_keys = [key for key in keys if len({facts.get(key) for facts in shown.values()}) > 1]

    html = "<h2>Environment</h2>"
    if differing_keys:
        title = "What differs"
        if len(shown) < len(environments):
            title += f" (the first {len(shown)} of {len(environments)})"
        names = [name.replace("value", "baseline") for name in shown]
        rows = [[key, *(facts.get(key, "") for facts in shown.values())] for key in differing_keys]
        html += section_html([Line(title, "title"), _text_table(["", *names], rows)])
    first_facts = next(iter(shown.values()))
    if common_rows := [[key, first_facts[key]] for key in keys if key not in differing_keys]:
        title = "What is the same" if differing_keys else "Machine and packages"
        html += (
            f"<details><summary>{title}</summary>{section_html([_text_table(['', 'value'], common_rows)])}</details>"
        )
    return html + "\n"


def _text_table(header: list[str], rows: list[list[str]]) -> Table:
    """Return a table whose first column is its key, and none of whose columns count as numbers."""
    return Table(header, rows, plain_tones(rows), keys=1, prose=tuple(header))


def _distinct_environments(record: Record) -> dict[str, dict[str, str]]:
    """Return each distinct environment as flat text, by the name of the first run or side that had it."""
    distinct: dict[str, dict[str, str]] = {}
    seen = set()
    for name, environment in _environments_by_name(record).items():
        facts = {
            key: option_value_text(value)
            for key, value in flat_case(environment).items()
            if value not in (None, [], "")
        }
        if repr(facts) not in seen:
            seen.add(repr(facts))
            distinct[name] = facts
    return distinct


def _environments_by_name(record: Record) -> dict[str, dict[str, Any]]:
    """Return the environment of each run, and of each side whose environment differs from its run's."""
    runs = {run.id: run for run in record.runs}
    run_names = {}
    for number, run in enumerate(record.runs, 1):
        default_name = f"run {number}" if len(record.runs) > 1 else "value"
        run_names[run.id] = run.label or default_name
    environments = {run_names[run.id]: run.environment for run in record.runs if run.environment}
    for result in record.results:
        if result.environment and result.run in runs:
            side_environment = {**runs[result.run].environment, **result.environment}
            environments.setdefault(result.change or result.name, side_environment)
    return environments


def date_range(runs: list[Run]) -> str:
    """Return when the first and the last of the runs began, to the minute, or one time if those are the same."""
    starts = sorted(run.started[: len("YYYY-MM-DDThh:mm")].replace("T", " ") for run in runs if run.started)
    return " to ".join(dict.fromkeys(starts[:1] + starts[-1:]))


def commands_html(record: Record) -> str:
    """Return the section with the commands that measure the record's results again, or nothing if none is known."""
    runs_by_command: dict[str, list[Run]] = {}
    for run in record.runs:
        if run.command:
            runs_by_command.setdefault(shlex.join(run.command), []).append(run)
    lines = []
    for command, runs in runs_by_command.items():
        lines += [f"# {date_range(runs)}", command]
    if not lines and any(result.asked and result.kind == "model" for result in record.results):
        lines.append("infermeter run --config results.jsonl.gz")
    lines += _optimum_benchmark_commands(record)
    if not lines:
        return ""
    text = "\n".join(map(escape_text, lines))
    return f"<h2>To measure it again</h2><pre>{text}</pre>\n"


def _optimum_benchmark_commands(record: Record) -> list[str]:
    """Return a `run --config` command for each JSON file of optimum-benchmark that was read, if it names a model."""
    if not record.results or "model" not in record.results[0].case:
        return []
    commands = []
    for run in record.runs:
        source = run.source or {}
        file = str(source.get("file"))
        if source.get("format") == "optimum-benchmark" and file.endswith(".json"):
            commands.append(shlex.join(["infermeter", "run", "--config", file]))
    return commands


def downloads_html(record: Record) -> str:
    """Return the section with links that hold the record and its CSV table. A large record loses its raw samples."""
    sample_count = _count_raw_samples(record)
    embedded = record
    note = ""
    if sample_count > _MAX_EMBEDDED_SAMPLES or len(record.results) > _MAX_RESULTS_WITH_SAMPLES:
        embedded = replace(record, results=[replace(result, samples=[], source=None) for result in record.results])
        note = aside_html(f"The {sample_count:,} raw samples are too many for a page. They are in the result file.")
    table = csv.write(record)
    table_name = "results.csv.gz" if len(table) > _MAX_UNCOMPRESSED_CSV_LENGTH else "results.csv"
    record_link = _download_link("results.jsonl.gz", "The record, for infermeter show", native.write_jsonl(embedded))
    table_link = _download_link(table_name, "A table, as CSV", table)
    return f'<h2>Data</h2><p class="links">{record_link}{table_link}</p>{note}\n'


def _count_raw_samples(record: Record) -> int:
    """Return how many raw numbers a record holds: the values of all its blocks, and those of their timed parts."""
    count = 0
    for result in record.results:
        for block in result.samples:
            count += len(block.values)
            count += sum(len(values) for part in (block.parts or {}).values() for values in part)
    return count


def _download_link(file_name: str, title: str, content: str) -> str:
    """Return a link that holds a file in its own address: gzipped if the name ends in `.gz`, and otherwise as CSV."""
    data = content.encode(errors="backslashreplace")
    media_type = "text/csv"
    if file_name.endswith(".gz"):
        data = gzip.compress(data, compresslevel=6, mtime=0)
        media_type = "application/gzip"
    return f'<a download="{file_name}" href="data:{media_type};base64,{base64.b64encode(data).decode()}">{title}</a>'
