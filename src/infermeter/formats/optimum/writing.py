"""Writing `benchmark.json` and optimum-benchmark's other forms. What was read from one is written back as it was."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from infermeter.core.analysis.summary import what_is_timed
from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Record, Result
from infermeter.core.spec.settings import View
from infermeter.errors import UsageError
from infermeter.formats.csv import as_csv
from infermeter.formats.optimum import FORMAT
from infermeter.formats.optimum.building import build_config, build_report
from infermeter.formats.optimum.documents import document_from_entry
from infermeter.formats.reading.flat import flatten
from infermeter.formats.reading.record_parts import source_entry, source_envelopes
from infermeter.formats.reading.values import as_object

_NO_MODELS_MESSAGE = "optimum-benchmark holds whole models that ran here, and there is none. Use --format json."
_MAX_FOLDER_NAME_CHARACTERS = 80


class _Benchmark(NamedTuple):
    """One benchmark that is to be written."""

    #: The `json` or the `row` that it was read from. It is empty if the benchmark came from elsewhere.
    original: dict[str, Any]
    #: Its `config` and `report`.
    document: dict[str, Any]


def check_cases(cases: list[Case]) -> None:
    """Raise `UsageError` if the cases are operators or a server, which the format cannot hold."""
    if cases[0].workload in ("op", "serve"):
        raise UsageError(_NO_MODELS_MESSAGE)


def losses(record: Record, name: str) -> list[str]:
    """Return a warning for each result that is left out, and one if the tool could not open the file."""
    messages = [
        f"{result.name} is left out: the format holds whole models." for result in record.results if not _fits(result)
    ]
    if sum(map(_fits, record.results)) > 1 and not name.endswith("csv"):
        messages.append(
            "optimum-benchmark's loader opens one benchmark, and here is a list. -o FOLDER writes a file each."
        )
    return messages


def write_json(record: Record) -> str:
    """Return the record as `benchmark.json`."""
    return _to_json([original.get("json", document) for original, document in _benchmarks(record)])


def write_report(record: Record) -> str:
    """Return the record as `benchmark_report.json`, which has no config."""
    return _to_json([benchmark.document.get("report", {}) for benchmark in _benchmarks(record)])


def write_flat(record: Record) -> str:
    """Return the record as JSON with dotted keys."""
    return _to_json([flatten(benchmark.document) for benchmark in _benchmarks(record)])


def write_csv(record: Record) -> str:
    """Return the record as a CSV with dotted column names, and one row for each benchmark."""
    return as_csv([as_object(original.get("row")) or _to_row(document) for original, document in _benchmarks(record)])


def folder_files(record: Record, name: str, view: View) -> dict[str, str]:
    """Return each benchmark's JSON by its path, in a folder of its own, as a sweep of the tool leaves them."""
    files = {}
    for index, (_, document) in enumerate(_benchmarks(record)):
        benchmark_name = str(as_object(document.get("config")).get("name", ""))
        folder = re.sub(r"[^\w.=-]+", "-", benchmark_name, flags=re.ASCII)[:_MAX_FOLDER_NAME_CHARACTERS]
        files[f"{index}-{folder}/benchmark.json"] = _to_json([document])
    return files


def _fits(result: Result) -> bool:
    """Return whether the format can hold a result."""
    if source_entry(result, FORMAT):
        return True
    is_local_model = result.kind == "model" and what_is_timed(result) in ("call", "generation", "training step")
    return is_local_model and result.status != "skipped"


def _benchmarks(record: Record) -> list[_Benchmark]:
    """Return the configs that were read without a report, and then each result. Refuse a record with neither."""
    lone_configs = map(as_object, source_envelopes(record, FORMAT))
    benchmarks = [_Benchmark(entry, document_from_entry(entry)) for entry in lone_configs if entry]
    environments = {run.id: run.environment for run in record.runs}
    for result in filter(_fits, record.results):
        entry = as_object(source_entry(result, FORMAT))
        document = document_from_entry(entry)
        is_legacy_row = any("(" in column for column in as_object(entry.get("row")))  # 0.0.1 had no JSON
        if not document or is_legacy_row:
            environment = {**environments.get(result.run or "", {}), **(result.environment or {})}
            document = {"config": build_config(result, environment), "report": build_report(result)}
        benchmarks.append(_Benchmark(entry, document))
    if not benchmarks:
        raise UsageError(_NO_MODELS_MESSAGE)
    return benchmarks


def _to_json(documents: list[Any]) -> str:
    """Return the JSON of a single document, or of a list if there are several."""
    return json.dumps(documents if len(documents) > 1 else documents[0], indent=4) + "\n"


def _to_row(document: dict[str, Any]) -> dict[str, Any]:
    """Return a document as a CSV row, in which lists and bools are spelt as Python spells them."""
    return {
        key: value if value is None or type(value) in (int, float) else str(value)
        for key, value in flatten(document).items()
    }
