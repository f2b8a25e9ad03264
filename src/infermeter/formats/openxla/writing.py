"""Writing OpenXLA's results. An entry that was read from such a file is written back as it was."""

from __future__ import annotations

import json
import re
from datetime import datetime
from typing import Any

from infermeter.core.analysis.summary import what_is_timed
from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Metric, Record, Result
from infermeter.errors import UsageError
from infermeter.formats.openxla import FORMAT, RUNTIMES, STATISTICS
from infermeter.formats.reading.record_parts import source_entry, source_envelopes
from infermeter.formats.reading.values import as_list, as_object, parse_timestamp, without
from infermeter.report.columns import metric_of

_DTYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "float64": "fp64"}
_NO_CALLS_MESSAGE = "openxla holds single calls of whole models, and there is none here. Use --format json."
#: This recognises a file of OpenXLA's, even a damaged one, within its first characters.
_SIGNATURE = re.compile(r'"(definition|trigger|execution_environment)"|"benchmarks": ?\[\s*\]')
_SIGNATURE_SEARCH_CHARACTERS = 100_000


def check_cases(cases: list[Case]) -> None:
    """Raise `UsageError` unless the cases time single calls of a whole model."""
    if cases[0].workload not in ("call", "layers"):
        raise UsageError(_NO_CALLS_MESSAGE)


def losses(record: Record, name: str) -> list[str]:
    """Return a warning for each result that is left out, and for each failure whose reason is lost."""
    messages = [
        f"{result.name} is left out: the format holds single calls." for result in record.results if not _fits(result)
    ]
    if name == FORMAT:
        for result in filter(_fits, record.results):
            if result.error and not source_entry(result, FORMAT):
                messages.append(f"{result.name} failed, and the old layout holds no reason.")
    return messages


def write(record: Record, existing_text: str, new_layout: bool) -> str:
    """Return the record as OpenXLA's JSON.

    Like the tool, this appends to an existing file of the same format, and then keeps that file's layout.
    """
    existing = _parse_existing(existing_text)
    existing_entries = as_list(existing.get("benchmarks"))
    if existing_entries:
        new_layout = "benchmark_id" not in as_object(as_object(existing_entries[0]).get("definition"))
    entries = []
    for result in filter(_fits, record.results):
        original = as_object(source_entry(result, FORMAT))
        if "with" in original:  # it is the second level of an entry that another result holds
            continue
        entries.append(original["benchmark"] if "benchmark" in original else _entry(result, new_layout))
    if not entries and record.results:
        raise UsageError(_NO_CALLS_MESSAGE)
    envelope = existing or _envelope(record, new_layout)
    return json.dumps({**envelope, "benchmarks": [*existing_entries, *entries]}) + "\n"


def _fits(result: Result) -> bool:
    """Return whether the format can hold a result."""
    return bool(source_entry(result, FORMAT)) or (result.kind == "model" and what_is_timed(result) == "call")


def _parse_existing(text: str) -> dict[str, Any]:
    """Return the output file's present document, or an empty dict if it is not OpenXLA's. Refuse a damaged one."""
    if not _SIGNATURE.search(text[:_SIGNATURE_SEARCH_CHARACTERS]):
        return {}
    try:
        return as_object(json.loads(text))
    except (ValueError, RecursionError):
        raise OSError(0, "it is a damaged OpenXLA file, to which nothing can be appended") from None


def _envelope(record: Record, new_layout: bool) -> dict[str, Any]:
    """Return the document without its entries: the original one, or else one with the run's time and packages."""
    if envelopes := source_envelopes(record, FORMAT):
        return as_object(envelopes[0])
    envelope: dict[str, Any] = {}
    if record.runs and (started := parse_timestamp(record.runs[0].started)):
        envelope["trigger"] = {"timestamp": str(int(datetime.fromisoformat(started).timestamp()))}
    packages: Any = as_object(record.environment.get("packages"))
    if new_layout:
        packages = [{"name": name, "version": version} for name, version in packages.items()]
    return {**envelope, "benchmarks": None, "execution_environment": {"python_environment": packages}}


def _entry(result: Result, new_layout: bool) -> dict[str, Any]:
    """Return a result as one entry of `benchmarks`."""
    return {"definition": _definition(result, new_layout), "metrics": {"framework_level": _figures(result, new_layout)}}


def _definition(result: Result, new_layout: bool) -> dict[str, Any]:
    """Return the part of an entry that says what was measured. It also stores our whole case."""
    case = result.case
    runtime = str(case.get("runtime") or "unknown")
    framework, compiler = RUNTIMES.get(runtime, (runtime.upper(), runtime))
    dtype = _DTYPES.get(str(case.get("dtype")), case.get("dtype"))
    batch = case.get("batch")
    name = _benchmark_name(result, dtype, framework)
    device = case.get("device")
    if device:
        device = "gpu" if str(device).startswith("cuda") else str(device)
    tags = ["infermeter"]
    if dtype:
        tags.append(dtype)
    if batch:
        tags.append(f"batch-{batch}")
    definition = {
        "benchmark_id": result.id,
        "benchmark_name": name,
        "framework": f"ModelFrameworkType.{framework}",
        "data_type": dtype,
        "batch_size": batch,
        "inputs": [f"{batch}x{case['seq']}xi32"] if batch and case.get("seq") else [],
        "outputs": [],
        "compiler": compiler,
        "device": device,
        "tags": tags,
        "infermeter": {"case": case},
    }
    if new_layout:
        definition["benchmark_name"] = f"models/{name}/inputs/INPUT_DATA_MODEL_DEFAULT"
        if device:
            definition["device"] = f"host-{device}"
        return without(definition, "benchmark_id", "inputs", "outputs")
    if dtype:
        definition["data_type"] = f"DataType.{str(dtype).upper()}"
    return definition


def _benchmark_name(result: Result, dtype: Any, framework: str) -> str:
    """Return a name such as `BERT_FP32_JAX_64XI32_BATCH8`, followed by whatever else was swept or changed."""
    case = result.case
    model = str(case.get("model") or result.name).rpartition("/")[2]
    parts = [_underscored(model), dtype, framework]
    if case.get("seq"):
        parts.append(f"{case['seq']}XI32")
    if case.get("batch"):
        parts.append(f"BATCH{case['batch']}")
    swept = [word for word in result.name.split() if "=" in word and not word.startswith(("batch=", "seq="))]
    changes = dict.fromkeys([*swept, *(result.change or "").split()])
    parts.append(_underscored(" ".join(changes)))
    return "_".join(str(part) for part in parts if part).upper()


def _underscored(text: str) -> str:
    """Replace each run of characters other than letters and digits with one underscore."""
    return re.sub(r"[\W_]+", "_", text)


def _figures(result: Result, new_layout: bool) -> dict[str, Any]:
    """Return a result's metrics under the file's keys. The old layout shows a failure as an empty object."""
    if result.error:
        reason = "timeout" if result.error.kind == "timeout" else result.error.message
        return {"error": reason} if new_layout else {}

    def total(*names: str, scale: float) -> float | None:
        return sum(metric_of(result, name).value or 0.0 for name in names) * scale or None

    # The tool's compile time is all that it takes to get a first answer.
    compile_key, compile_scale = ("compile_time_ms", 1e3) if new_layout else ("compile_time_s", 1.0)
    has_first_call = bool(metric_of(result, "first_call").value)
    figures = {
        **_timing_figures(metric_of(result, "warmup"), "warmup_latency", "warmup_iterations"),
        **_timing_figures(metric_of(result, "latency"), "latency", "benchmark_iterations"),
        compile_key: total("lower", "compile", "first_call", scale=compile_scale) if has_first_call else None,
        "input_data_transfer_ms": total("input_transfer", scale=1e3),
    }
    optional = {
        "output_data_transfer_ms": total("output_transfer", scale=1e3) if new_layout else None,
        "device_memory_peak_mb": total("peak_device_memory", scale=1e-6),
        "system_memory_vmhwm_mb": total("peak_memory", scale=1e-6) if new_layout else None,
    }
    return {**figures, **{key: value for key, value in optional.items() if value}}


def _timing_figures(metric: Metric, stem: str, count_key: str) -> dict[str, Any]:
    """Return a metric's statistics in milliseconds, under keys such as `median_latency_ms`, and its count."""
    statistics = {**vars(metric), "p50": metric.value if metric.statistic == "median" else metric.p50}
    figures = {}
    for prefix, field in STATISTICS.items():
        seconds = statistics[field]
        figures[f"{prefix}_{stem}_ms"] = None if seconds is None else seconds * 1e3
    return {**figures, count_key: metric.count}
