"""The tables of readers, in the order in which they are tried.

The readers are imported on first use, because a file of our own JSON Lines needs none of them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.tables import TableReader

#: Imports one JSON object, and returns whether it was in the reader's format.
JsonReader = Callable[[dict[str, Any], Importer], bool]
#: Imports the results in a text, and returns the numbers of the lines that it accounts for.
TextReader = Callable[[str, Importer], set[int]]


@cache
def json_readers() -> tuple[JsonReader, ...]:
    """Return the readers that are offered each JSON object in a file, and each object in a JSON list."""
    from infermeter.formats import genai, google_benchmark, llama_bench, native, pytest_benchmark
    from infermeter.formats.openxla import reading as openxla
    from infermeter.formats.operator_benchmark import tables as operator_benchmark
    from infermeter.formats.optimum import reading as optimum
    from infermeter.formats.vllm import results as vllm

    return (
        native.read_json, optimum.read_json, openxla.read_json, pytest_benchmark.read_json, google_benchmark.read_json,
        genai.read_json, llama_bench.read_json, vllm.read_json, operator_benchmark.read_json,
    )


@cache
def text_readers() -> tuple[TextReader, ...]:
    """Return the readers of console logs and other line-based formats."""
    from infermeter.formats.deeppool import reading as deeppool
    from infermeter.formats.operator_benchmark import log as operator_benchmark
    from infermeter.formats.vllm import console as vllm

    return vllm.read_text, operator_benchmark.read_text, deeppool.read_text


@cache
def table_readers() -> tuple[TableReader, ...]:
    """Return the readers of CSV and Markdown tables."""
    from infermeter.formats import genai, llama_bench
    from infermeter.formats.operator_benchmark import tables as operator_benchmark
    from infermeter.formats.optimum import reading as optimum
    from infermeter.formats.ort_e2e import reading as ort_e2e

    return (optimum.TABLE_READER, genai.TABLE_READER, llama_bench.TABLE_READER, ort_e2e.TABLE_READER, operator_benchmark.TABLE_READER)
