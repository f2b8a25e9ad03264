"""Finding out what a file is, and reading it.

A reader is a module with one or more of these. Each says whether it knew what it was given.

- `read_json(value, into)`, for each JSON value in the file, or each object of a list;
- `read_table(table, into)`, for each CSV or Markdown table whose header `HEADER` finds;
- `read_text(text, into)`.
"""

from __future__ import annotations

import codecs
import importlib
from functools import cache
from typing import Any

from infermeter.errors import UsageError
from infermeter.formats import native
from infermeter.formats.reading.imported import Imported
from infermeter.formats.reading.jsontext import values_in
from infermeter.formats.reading.tables import tables_in
from infermeter.formats.reading.text import cleaned, labelled_parts
from infermeter.spec.record import Record
from infermeter.text.decoding import decoded

_READERS = (
    "native", "optimum.reading", "openxla", "pytest_benchmark", "google_benchmark", "genai", "llama_bench", "vllm",
    "ort_e2e", "operator_benchmark.tables", "operator_benchmark.log", "deeppool.reading",
)  # fmt: skip
_KNOWN = (
    "infermeter's JSON, optimum-benchmark, OpenXLA, DeepPool, ONNX Runtime's benchmark_e2e, operator_benchmark, "
    "llama-bench, vLLM, Google Benchmark or pytest-benchmark"
)


class Unknown(UsageError):
    """A file in which no reader found anything."""


@cache
def _readers(function: str) -> list[Any]:
    modules = (importlib.import_module(f"infermeter.formats.{name}") for name in _READERS)
    return [module for module in modules if hasattr(module, function)]


def read(data: bytes, name: str, identity: str = "") -> Record:
    """`identity` tells this file from a copy of it, so that the results of each get ids of their own."""
    data = data.removeprefix(codecs.BOM_UTF8)
    if native.is_lines(data):
        return native.read_lines(data, name)
    text = cleaned(decoded(data))
    into = Imported(name, identity.encode(errors="replace") + data)
    for into.label, into.offset, part in labelled_parts(text):
        into.end_run()
        if not _read_json(part, into) and not _read_tables(part, into):
            any(reader.read_text(part, into) for reader in _readers("read_text"))
    if not into.record.runs and not into.record.results:
        if into.record.findings:
            cause = into.record.findings[0].message.partition(". ")[0].rstrip(".")
            raise Unknown(f"{cause}, and no whole result is left. Restore the file, or give one of {_KNOWN}.")
        raise Unknown(f"{name} holds no result that can be read. Give a file of {_KNOWN}.")
    return into.finished()


def _read_json(text: str, into: Imported) -> bool:
    known, unknown = False, []
    for line, value in values_in(text, into):
        into.line = line
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, dict) and any(reader.read_json(each, into) for reader in _readers("read_json")):
                known = True
            else:
                unknown.append(into.line)
    for into.line in unknown if known else ():
        into.warn("skipped", "this JSON value is no result, and was skipped. Check that none is missing.")
    return known


def _read_tables(text: str, into: Imported) -> bool:
    for reader in _readers("read_table"):
        if [table for table in tables_in(text, reader.HEADER, into) if reader.read_table(table, into)]:
            return True
    return False
