"""The lists of readers, in the order in which they are tried.

A reader is a module that follows one or more of the protocols `JsonReader`, `TextReader` and `TableReader`.
The modules are imported on first use, because a file of our own JSON Lines needs none of them.
"""

from __future__ import annotations

from functools import cache
from typing import Any, Protocol

from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.tables import TableReader


class JsonReader(Protocol):
    """A module that reads one tool's JSON."""

    def read_json(self, value: dict[str, Any], importer: Importer) -> bool:
        """Import a JSON object if it is in the tool's format, and return whether it was."""


class TextReader(Protocol):
    """A module that reads one tool's console log, or another format of lines."""

    def read_text(self, text: str, importer: Importer) -> set[int]:
        """Import the tool's results in a text, and return the numbers of the lines that they account for."""


@cache
def json_readers() -> tuple[JsonReader, ...]:
    """Return the readers that are offered each JSON object in a file, and each object in a JSON list."""
    from infermeter.formats import genai, google_benchmark, llama_bench, native, pytest_benchmark
    from infermeter.formats.openxla import reading as openxla
    from infermeter.formats.operator_benchmark import tables as operator_benchmark
    from infermeter.formats.optimum import reading as optimum
    from infermeter.formats.vllm import results as vllm

    return native, optimum, openxla, pytest_benchmark, google_benchmark, genai, llama_bench, vllm, operator_benchmark


@cache
def text_readers() -> tuple[TextReader, ...]:
    """Return the readers of console logs and other line-based formats."""
    from infermeter.formats.deeppool import reading as deeppool
    from infermeter.formats.operator_benchmark import log as operator_benchmark
    from infermeter.formats.vllm import console as vllm

    return vllm, operator_benchmark, deeppool


@cache
def table_readers() -> tuple[TableReader, ...]:
    """Return the readers of CSV and Markdown tables."""
    from infermeter.formats import genai, llama_bench
    from infermeter.formats.operator_benchmark import tables as operator_benchmark
    from infermeter.formats.optimum import reading as optimum
    from infermeter.formats.ort_e2e import reading as ort_e2e

    return optimum, genai, llama_bench, ort_e2e, operator_benchmark
