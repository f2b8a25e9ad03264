"""Finding out what a file holds, and reading all of it.

A reader is a module with one or more of these. What one reads is blanked out for the next, so formats can share a file.

- `read_json(value, into)`, for each JSON value in the file, or each object of a list. It says whether it knew it.
- `read_text(text, into)`, which gives the numbers of the lines that it accounts for.
- `read_table(table, into)`, for each CSV or Markdown table whose first line `HEADER` finds and `is_header` accepts.
"""

from __future__ import annotations

import codecs
import importlib
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

from infermeter.core.spec.record import Finding, Record
from infermeter.core.text.decoding import decoded
from infermeter.errors import UsageError
from infermeter.formats import native
from infermeter.formats.reading.cases import Fields
from infermeter.formats.reading.imported import Imported
from infermeter.formats.reading.jsontext import values_in
from infermeter.formats.reading.junk import is_junk
from infermeter.formats.reading.tables import tables_in
from infermeter.formats.reading.text import cleaned, labelled_parts
from infermeter.formats.reading.unread import lines_like_results, not_read, other_tools

_READERS = (
    "native", "optimum.reading", "openxla", "pytest_benchmark", "google_benchmark", "genai", "llama_bench",
    "vllm.results", "vllm.console", "ort_e2e", "operator_benchmark.tables", "operator_benchmark.log",
    "deeppool.reading",
)  # fmt: skip
_KNOWN = (
    "infermeter's JSON, optimum-benchmark, OpenXLA, DeepPool, ONNX Runtime's benchmark_e2e, operator_benchmark, "
    "llama-bench, vLLM, Google Benchmark or pytest-benchmark"
)
_MOST_PARTS = 1000
_START_OF_JUNK = 1 << 16
_NO_RESULT = "this JSON value is no result"


class Unknown(UsageError):
    """A file that holds no tool's results."""


@cache
def _readers(function: str) -> list[Any]:
    modules = (importlib.import_module(f"infermeter.formats.{name}") for name in _READERS)
    return [module for module in modules if hasattr(module, function)]


def read(data: bytes, name: str, identity: str = "", fields: dict[str, Fields] | None = None) -> Record:
    """`identity` tells this file from a copy of it, so that the results of each get ids of their own.

    `fields` is filled with what else the file says of each result, by its id.
    """
    data = data.removeprefix(codecs.BOM_UTF8)
    if is_junk(data):  # its start may still show which tool wrote it
        tool = next((tool for _, tool in other_tools(cleaned(decoded(data[:_START_OF_JUNK])))), None)
        raise _refusal(name, tool)
    into = Imported(name, identity.encode(errors="replace") + data, fields)
    if not native.is_lines(data):
        return _read_mixed(data, into)
    ours = native.read_lines(data, name)
    if any(finding.code == "torn_line" for finding in ours.findings):  # such lines may be another tool's
        with suppress(UsageError):
            return max(ours, _read_mixed(data, into), key=lambda record: len(record.results))
    return ours


def _read_mixed(data: bytes, into: Imported) -> Record:
    tools: list[str] = []
    parts = list(islice(labelled_parts(cleaned(decoded(data))), _MOST_PARTS + 2))
    if len(parts) > _MOST_PARTS + 1:
        raise UsageError(f"{into.name} has over the limit of {_MOST_PARTS:,} lines such as # before. Split it.")
    for into.label, into.offset, part in parts:
        tools += _read_part(part, into) if part.strip() else []
    record = into.finished()
    if record.runs or record.results:
        return record
    if not tools and (faults := [finding for finding in record.findings if _is_of_a_result(finding)]):
        cause = faults[0].message.partition(". ")[0].rstrip(".")
        raise Unknown(f"{cause}, and no whole result is left. Restore the file, or give one of {_KNOWN}.")
    raise _refusal(into.name, next(iter(tools), None))


def _refusal(name: str, tool: str | None) -> UsageError:
    if tool:
        return UsageError(f"{name} is {not_read(tool, f'Give a file of {_KNOWN}.')}")
    return Unknown(f"{name} holds no result that can be read. Give a file of {_KNOWN}.")


def _is_of_a_result(finding: Finding) -> bool:
    return ", line " in finding.message and _NO_RESULT not in finding.message


def _read_part(text: str, into: Imported) -> list[str]:
    """It gives the tools whose results are there, and are not read."""
    into.end_run()
    text = _read_json(text, into)
    for reader in _readers("read_text"):
        into.end_run()
        text = _blanked(text, reader.read_text(text, into))
    tools = dict(reversed([*other_tools(text)]))  # of two marks on a line, the first is the more exact
    for into.line, tool in tools.items():
        into.warn("skipped", f"here is {not_read(tool, 'It is left out.')}")
    into.end_run()
    taken: set[int] = set()
    for reader, table in tables_in(text, _readers("read_table"), into):
        reader.read_table(table, into)
        taken |= table.lines
    for into.line in (line for line in lines_like_results(text) if line not in taken):
        into.warn(
            "skipped", "this line looks like a result, but is not part of a whole one. Restore what is around it."
        )
    return list(tools.values())[::-1]


def _read_json(text: str, into: Imported) -> str:
    """It gives the text without the values that held results."""
    kept, at = [], 0
    for found in values_in(text, into):
        into.line, values = found.line, found.value if isinstance(found.value, list) else [found.value]
        known = [
            isinstance(each, dict) and any(reader.read_json(each, into) for reader in _readers("read_json"))
            for each in values
        ]
        if not all(known) and (any(known) or not found.in_a_log_line):
            count = f" ({known.count(False)} of its {len(known)} entries)" * any(known)
            into.warn("skipped", f"{_NO_RESULT}{count}, and was skipped. Check that none is missing.")
        if any(known):
            kept += [text[at : found.start], "\n" * text.count("\n", found.start, found.end)]
            at = max(at, found.end)
    return "".join(kept) + text[at:]


def _blanked(text: str, lines: Collection[int]) -> str:
    if not lines:
        return text
    return "\n".join("" if number in lines else line for number, line in enumerate(text.split("\n"), 1))
