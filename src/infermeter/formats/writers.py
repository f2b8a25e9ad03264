"""The table of built-in output formats.

Each format has a loader, which imports its module only when the format is used. That keeps start-up quick.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import View

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

#: The arguments are the record, the view, and a function that returns the output file's present text.
_Write = Callable[[Record, View, Callable[[], str]], "str | bytes"]


@dataclass(frozen=True)
class Format:
    """The functions of one output format. Only `write` is required."""

    write: _Write
    #: Given the record and the format's name, returns a warning for each part that the format cannot hold.
    losses: Callable[[Record, str], list[str]] | None = None
    #: If False, a format that reports its losses also warns that the record's verdicts are left out.
    holds_verdicts: bool = False
    #: Raises `UsageError` if the format could not hold the results of these cases.
    check_cases: Callable[[list[Case]], None] | None = None
    #: Returns the case with the options turned on that the format needs.
    complete_case: Callable[[Case], Case] | None = None
    #: For `-o FOLDER`: given the record, the format's name and the view, returns each file's content by its path.
    folder_files: Callable[[Record, str, View], Mapping[str, str | bytes]] | None = None


def _from_record(write: Callable[[Record], str]) -> _Write:
    """Adapt a writer that needs only the record to the signature of `Format.write`."""
    return lambda record, view, read_existing: write(record)


def _from_record_and_view(write: Callable[[Record, View], str | bytes]) -> _Write:
    """Adapt a writer that needs the record and the view to the signature of `Format.write`."""
    return lambda record, view, read_existing: write(record, view)


def _load_table() -> Format:
    """Load the format of the terminal's tables."""
    from infermeter.formats import table

    return Format(_from_record_and_view(table.write))


def _load_json() -> Format:
    """Load the format that writes our record as one JSON document."""
    from infermeter.formats import native

    return Format(_from_record_and_view(native.write_json))


def _load_jsonl() -> Format:
    """Load the format that writes our record as JSON Lines."""
    from infermeter.formats import native

    return Format(_from_record(native.write_jsonl))


def _load_summary() -> Format:
    """Load the format that writes a short JSON summary for scripts."""
    from infermeter.formats import summary

    return Format(_from_record(summary.write))


def _load_csv() -> Format:
    """Load the format that writes one CSV row for each result."""
    from infermeter.formats import csv

    return Format(_from_record(csv.write))


def _load_markdown() -> Format:
    """Load the format that writes the report as Markdown."""
    from infermeter.formats import markdown

    return Format(_from_record_and_view(markdown.write))


def _load_html() -> Format:
    """Load the format that writes the report as a web page."""
    from infermeter.formats import html

    return Format(_from_record_and_view(html.write), losses=html.losses, holds_verdicts=True)


def _load_picture(kind: str) -> Format:
    """Load the format that draws charts as `svg` or `png`."""
    from infermeter.formats import pictures

    write = pictures.write_svg if kind == "svg" else pictures.write_png
    return Format(_from_record_and_view(write), folder_files=pictures.files)


def _load_chrome_trace() -> Format:
    """Load the format that writes layers as a Chrome trace."""
    from infermeter.formats import chrome_trace

    return Format(_from_record(chrome_trace.write), losses=chrome_trace.losses, check_cases=chrome_trace.check)


def _load_optimum(form: str) -> Format:
    """Load one of optimum-benchmark's forms: `json`, `report`, `flat` or `csv`."""
    from infermeter.formats.optimum import writing

    writers = {
        "json": writing.write_json,
        "report": writing.write_report,
        "flat": writing.write_flat,
        "csv": writing.write_csv,
    }
    return Format(
        _from_record(writers[form]),
        losses=writing.losses,
        check_cases=writing.check_cases,
        folder_files=writing.folder_files,
    )


def _load_openxla(new_layout: bool) -> Format:
    """Load OpenXLA's format in its old or its new layout. It appends to an existing file of its own."""
    from infermeter.formats.openxla import writing

    return Format(
        lambda record, view, read_existing: writing.write(record, read_existing(), new_layout),
        losses=writing.losses,
        check_cases=writing.check_cases,
    )


def _load_deeppool(layout: str | None) -> Format:
    """Load DeepPool's format in a layout from A to D. With None, each section gets its default layout."""
    from infermeter.formats.deeppool import writing

    return Format(
        _from_record_and_view(partial(writing.write, layout=layout)),
        losses=writing.losses,
        check_cases=writing.check_cases,
        complete_case=writing.with_backward_pass,
    )


def _load_ort_e2e() -> Format:
    """Load the CSV format of ONNX Runtime's `benchmark_e2e.py`."""
    from infermeter.formats.ort_e2e import writing

    return Format(_from_record(writing.write), losses=writing.losses, check_cases=writing.check_cases)


def _load_operator_benchmark(form: str) -> Format:
    """Load one of operator_benchmark's forms: `log`, `csv` or `json`."""
    from infermeter.formats.operator_benchmark import writing

    writers = {"log": writing.write_log, "csv": writing.write_csv, "json": writing.write_json}
    return Format(_from_record(writers[form]), losses=writing.losses, check_cases=writing.check_cases)


def _load_dashboard(form: str) -> Format:
    """Load a dashboard's format: github-action-benchmark's `smaller` or `bigger`, or `bencher`."""
    from infermeter.formats import dashboards

    writers = {
        "smaller": dashboards.write_smaller,
        "bigger": dashboards.write_bigger,
        "bencher": dashboards.write_bencher,
    }
    return Format(_from_record(writers[form]), losses=dashboards.losses)


LOADERS: dict[str, Callable[[], Format]] = {
    "table": _load_table,
    "json": _load_json,
    "jsonl": _load_jsonl,
    "summary": _load_summary,
    "csv": _load_csv,
    "markdown": _load_markdown,
    "html": _load_html,
    "svg": partial(_load_picture, "svg"),
    "png": partial(_load_picture, "png"),
    "chrome-trace": _load_chrome_trace,
    "optimum-benchmark": partial(_load_optimum, "json"),
    "optimum-benchmark-report": partial(_load_optimum, "report"),
    "optimum-benchmark-flat": partial(_load_optimum, "flat"),
    "optimum-benchmark-csv": partial(_load_optimum, "csv"),
    "openxla": partial(_load_openxla, new_layout=False),
    "openxla-new": partial(_load_openxla, new_layout=True),
    "deeppool": partial(_load_deeppool, None),
    "deeppool-a": partial(_load_deeppool, "A"),
    "deeppool-b": partial(_load_deeppool, "B"),
    "deeppool-c": partial(_load_deeppool, "C"),
    "deeppool-d": partial(_load_deeppool, "D"),
    "ort-e2e": _load_ort_e2e,
    "operator-benchmark": partial(_load_operator_benchmark, "log"),
    "operator-benchmark-csv": partial(_load_operator_benchmark, "csv"),
    "operator-benchmark-json": partial(_load_operator_benchmark, "json"),
    "github-action-benchmark": partial(_load_dashboard, "smaller"),
    "github-action-benchmark-bigger": partial(_load_dashboard, "bigger"),
    "bencher": partial(_load_dashboard, "bencher"),
}

FORMAT_BY_EXTENSION = {
    ".txt": "table", ".json": "json", ".jsonl": "jsonl", ".csv": "csv", ".md": "markdown", ".markdown": "markdown",
    ".html": "html", ".htm": "html", ".svg": "svg", ".png": "png", ".prof": "deeppool-d",
}  # fmt: skip


def load_format(name: str) -> Format | None:
    """Import and return the built-in format of this name, or return None if there is none."""
    return LOADERS[name]() if name in LOADERS else None
