"""Reading each form that onnxruntime-genai's `benchmark_e2e.py` has had: a transposed CSV, a plain one, and JSON."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from infermeter.core.spec.record import Finding, Metric
from infermeter.formats.reading.cases import with_custom_fields
from infermeter.formats.reading.flat import flatten, parse_cell
from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.record_parts import build_environment, stated_metrics
from infermeter.formats.reading.tables import Table
from infermeter.formats.reading.values import as_object, as_text, parse_dtype, parse_timestamp

FORMAT = "onnxruntime-genai"
HEADER_PATTERN = re.compile(r"batch[ _]size", re.IGNORECASE)
#: The key of a figure ends in its unit.
_FIGURE_KEY = re.compile(r".*_(?:ms|tps|s|gb)")
_CASE_AND_RUN_KEYS = {
    "full_name", "device", "precision", "batch_size", "prompt_length", "tokens_generated", "trigger_date",
    "package_name", "package_version",
}  # fmt: skip
_OTHER_MEANING = Finding(
    "other_meaning",
    "The file's prompt latency is for one prompt token, and is shown here for the whole prompt. "
    "Its steps may include sampling, and its counts of runs are constants.",
)


def read_json(value: dict[str, Any], importer: Importer) -> bool:
    """Import a JSON object if it is one of the tool's records, and return whether it was."""
    if "prompt_length" not in as_object(value.get("config")) or "metrics" not in value:
        return False
    _add_run({_normalise_key(key): field for key, field in flatten(value).items()}, value, importer)
    return True


def is_header(names: list[str]) -> bool:
    """Return whether a line is the header of the plain CSV, or the first line of the transposed one."""
    is_transposed = names[0] == "batch size" and any(name[0].isdigit() for name in names[1:])
    return is_transposed or any(
        _normalise_key(name).startswith(("token_generation_", "tokenization_")) for name in names
    )


def read_table(table: Table, importer: Importer) -> None:
    """Import each row of a table, unless it has no column of figures."""
    if not any(_FIGURE_KEY.fullmatch(_normalise_key(name)) for name in table.header):
        return
    for original_row, _ in table.records(importer):
        cells = {_normalise_key(name): cell for name, cell in original_row.items()}
        _add_run({key: parse_cell(key, cell) for key, cell in cells.items()}, original_row, importer)


def _normalise_key(name: str) -> str:
    """Return the one spelling that all forms share, so that `Sampling Latency (ms)` becomes `sampling_latency_ms`."""
    last_part = name.lower().rpartition(".")[2]
    return re.sub(r"[^a-z0-9]+", "_", last_part).strip("_").replace("_gib", "_gb")


def _add_run(fields: dict[str, Any], entry: Any, importer: Importer) -> None:
    """Add the result of one run of the tool, whose fields are under normalised keys."""
    package = as_text(fields.get("package_name"))
    packages = {package: fields.get("package_version")} if package else None
    importer.enter_run(
        FORMAT, build_environment(packages=packages), started=parse_timestamp(fields.get("trigger_date"))
    )
    prompt_tokens = importer.parse_count(fields.get("prompt_length"), "the prompt length")
    case = {
        "model": as_text(fields.get("full_name")),
        "runtime": "onnxruntime",
        "device": as_text(fields.get("device")),
        "dtype": parse_dtype(fields.get("precision")),
        "batch": importer.parse_count(fields.get("batch_size"), "the batch size"),
        "prompt_tokens": prompt_tokens,
        "new_tokens": importer.parse_count(fields.get("tokens_generated")),
    }
    metrics = _metrics(fields, prompt_tokens, importer)
    name = f"{case['model'] or 'generation'} batch={case['batch']} prompt_tokens={prompt_tokens}"
    custom = {
        key: value for key, value in fields.items() if key not in _CASE_AND_RUN_KEYS and not _FIGURE_KEY.fullmatch(key)
    }
    importer.add_result(
        "model", name, case, entry, with_custom_fields(custom), metrics=metrics, findings=[_OTHER_MEANING]
    )


def _metrics(fields: dict[str, Any], prompt_tokens: int | None, importer: Importer) -> dict[str, Metric]:
    """Return a run's figures as metrics. The file's prompt latency is for one token, so the prefill is a multiple."""

    def mean(key: str, unit: str = "s", scale: float = 1e-3) -> Metric:
        metric = importer.parse_metric(fields.get(key), unit, scale, key, statistic="mean")
        return replace(metric, mean=metric.value)

    metrics = {"latency": mean("wall_clock_time_s", scale=1.0), "tokenize": mean("tokenization_latency_ms")}
    if prompt_tokens:
        metrics["prefill"] = mean("prompt_processing_latency_ms", scale=1e-3 * prompt_tokens)
    metrics.update(
        prefill_per_token=mean("prompt_processing_latency_ms"),
        prefill_throughput=mean("prompt_processing_throughput_tps", "tokens/s", 1.0),
        ttft=replace(mean("time_to_first_token_ms"), stdev=mean("time_to_first_token_stddev_ms").value),
        decode_step=mean("token_generation_latency_ms"),
        decode_throughput=mean("token_generation_throughput_tps", "tokens/s", 1.0),
        sampling=mean("sampling_latency_ms"),
        total_throughput=mean("wall_clock_throughput_tps", "tokens/s", 1.0),
        whole_device_memory=importer.parse_metric(fields.get("peak_gpu_memory_gb"), "B", 2**30),
        machine_memory=importer.parse_metric(fields.get("peak_cpu_memory_gb"), "B", 2**30),
    )
    return stated_metrics(metrics)
