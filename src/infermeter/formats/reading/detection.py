"""Finding out what a file holds, and reading all of it.

JSON values are read first, then logs, then tables. What one reader takes is blanked out for the next, so that several
formats can share a file.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from typing import Any

from infermeter.core.spec.record import Finding, Record
from infermeter.core.text.decoding import decode_text
from infermeter.errors import UsageError
from infermeter.formats import native
from infermeter.formats.reading.cases import ExtraFields
from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.json_values import find_json_values
from infermeter.formats.reading.readers import json_readers, table_readers, text_readers
from infermeter.formats.reading.tables import find_tables
from infermeter.formats.reading.text import clean_text, split_at_labels
from infermeter.formats.reading.unread import describe_unsupported, find_unsupported_tools, lines_like_results

_SUPPORTED_FORMATS = (
    "infermeter's JSON, optimum-benchmark, OpenXLA, DeepPool, ONNX Runtime's benchmark_e2e, operator_benchmark, "
    "llama-bench, vLLM, Google Benchmark or pytest-benchmark"
)
_MAX_LABELS = 1000
_UNRELATED_JSON = "this JSON value is no result"


class NoResultsError(UsageError):
    """The file holds no results of any tool that we recognise."""


def read(data: bytes, name: str, identity: str = "", extra_fields: dict[str, ExtraFields] | None = None) -> Record:
    """Read a file's bytes, in any supported format or a mix of them, as a record.

    `identity` distinguishes this file from a copy of it, so that the results of each get their own ids.
    `extra_fields` is filled with what else the file says of each result, by the result's id.
    """
    data = decode_text(data).encode()  # from here on it is plain UTF-8, as our own lines are read as bytes
    importer = Importer(name, identity.encode(errors="replace") + data, extra_fields)
    if not native.is_native_jsonl(data):
        return _read_mixed(data, importer)
    record = native.read_lines(data, name)
    if any(finding.code == "torn_line" for finding in record.findings):  # such lines may be another tool's
        with suppress(UsageError):
            mixed = _read_mixed(data, importer)
            if len(mixed.results) > len(record.results):
                return mixed
    return record


def _read_mixed(data: bytes, importer: Importer) -> Record:
    """Run every reader over each labelled part of a file, and return the record. Refuse a file with no results."""
    max_parts = _MAX_LABELS + 1
    parts = list(islice(split_at_labels(clean_text(data.decode())), max_parts + 1))
    if len(parts) > max_parts:
        raise UsageError(f"{importer.name} has over the limit of {_MAX_LABELS:,} lines such as # before. Split it.")
    unsupported_tools: list[str] = []
    for part in parts:
        importer.label = part.label
        importer.line_offset = part.lines_above
        if part.text.strip():
            unsupported_tools += _read_part(part.text, importer)
    record = importer.finish()
    if not record.runs and not record.results:
        raise _nothing_read_error(importer.name, unsupported_tools, record.findings)
    return record


def _nothing_read_error(name: str, unsupported_tools: list[str], findings: list[Finding]) -> UsageError:
    """Return the error for a file that gave no result. It names the unsupported tool or the first damage, if any."""
    remedy = f"Give a file of {_SUPPORTED_FORMATS}."
    if unsupported_tools:
        return UsageError(f"{name} is {describe_unsupported(unsupported_tools[0], remedy)}")
    for finding in findings:
        if ", line " in finding.message and _UNRELATED_JSON not in finding.message:
            cause = finding.message.partition(". ")[0].rstrip(".")
            return NoResultsError(
                f"{cause}, and no whole result is left. Restore the file, or give one of {_SUPPORTED_FORMATS}."
            )
    return NoResultsError(f"{name} holds no result that can be read. {remedy}")


def _read_part(text: str, importer: Importer) -> list[str]:
    """Import all the results in one part of a file, and return the unsupported tools whose output it also holds."""
    importer.end_run()
    text = _read_json_values(text, importer)
    for text_reader in text_readers():
        importer.end_run()
        text = _blank_lines(text, text_reader.read_text(text, importer))
    unsupported_tools = _warn_of_unsupported_tools(text, importer)
    importer.end_run()
    table_lines: set[int] = set()
    for reader, table in find_tables(text, table_readers(), importer):
        reader.read_table(table, importer)
        table_lines |= table.lines
    for line in lines_like_results(text):
        if line not in table_lines:
            importer.line = line
            importer.warn(
                "skipped", "this line looks like a result, but is not part of a whole one. Restore what is around it."
            )
    return unsupported_tools


def _warn_of_unsupported_tools(text: str, importer: Importer) -> list[str]:
    """Warn of each unsupported tool whose output is in the text, and return their names."""
    # Of two tools that match one line, the earlier is the more exact, so it is inserted last.
    tool_by_line = dict(reversed(list(find_unsupported_tools(text))))
    for line, tool in tool_by_line.items():
        importer.line = line
        importer.warn("skipped", f"here is {describe_unsupported(tool, 'It is left out.')}")
    return list(reversed(tool_by_line.values()))


def _read_json_values(text: str, importer: Importer) -> str:
    """Import the results among a text's JSON values, and return the text with those values blanked out."""
    pieces = []
    position = 0
    for span in find_json_values(text, importer):
        importer.line = span.line
        entries = span.value if isinstance(span.value, list) else [span.value]
        imported = sum(_import_json_entry(entry, importer) for entry in entries)
        skipped = len(entries) - imported
        if skipped and (imported or not span.is_in_log_line):
            share = f" ({skipped} of its {len(entries)} entries)" if imported else ""
            importer.warn("skipped", f"{_UNRELATED_JSON}{share}, and was skipped. Check that none is missing.")
        if imported:
            pieces.append(text[position : span.start])
            pieces.append("\n" * text.count("\n", span.start, span.end))
            position = span.end
    return "".join(pieces) + text[position:]


def _import_json_entry(entry: Any, importer: Importer) -> bool:
    """Offer a JSON value to each reader in turn, and return whether one of them imported it."""
    return isinstance(entry, dict) and any(reader.read_json(entry, importer) for reader in json_readers())


def _blank_lines(text: str, line_numbers: Collection[int]) -> str:
    """Return the text with these lines emptied, so that the others keep their numbers."""
    if not line_numbers:
        return text
    return "\n".join("" if number in line_numbers else line for number, line in enumerate(text.split("\n"), 1))
