"""What onnxruntime-genai's `benchmark_e2e.py` has written over time: a transposed CSV, a plain one, and JSON."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from infermeter.core.spec.record import Finding
from infermeter.formats.optimum.flat import flattened, typed
from infermeter.formats.reading.cases import with_unknown
from infermeter.formats.reading.imported import Imported, as_object, as_text, dtype_named, known, machine, moment
from infermeter.formats.reading.tables import Table

FORMAT = "onnxruntime-genai"
HEADER = re.compile(r"batch[ _]size", re.IGNORECASE)
_FIGURE = re.compile(r".*_(?:ms|tps|s|gb)")
_READ = {"full_name", "device", "precision", "batch_size", "prompt_length", "tokens_generated", "trigger_date"}
_READ |= {"package_name", "package_version"}
_NOTE = Finding(
    "other_meaning",
    "The file's prompt latency is for one prompt token, and is shown here for the whole prompt. "
    "Its steps may include sampling, and its counts of runs are constants.",
)


def _plain(key: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", key.lower().rpartition(".")[2]).strip("_").replace("_gib", "_gb")


def read_json(value: dict[str, Any], into: Imported) -> bool:
    if "prompt_length" not in as_object(value.get("config")) or "metrics" not in value:
        return False
    _add({_plain(key): each for key, each in flattened(value).items()}, value, into)
    return True


def is_header(names: list[str]) -> bool:
    is_transposed = names[0] == "batch size" and any(name[0].isdigit() for name in names[1:])
    return is_transposed or any(re.match("token_generation_|tokenization_", _plain(name)) for name in names)


def read_table(table: Table, into: Imported) -> None:
    is_ours = any(_FIGURE.fullmatch(_plain(name)) for name in table.header)
    for cells, _ in table.records(into) if is_ours else ():
        _add({_plain(key): typed(_plain(key), cell) for key, cell in cells.items()}, cells, into)


def _add(told: dict[str, Any], entry: Any, into: Imported) -> None:
    def mean(key: str, unit: str = "s", scale: float = 1e-3) -> Any:
        found = into.metric(told.get(key), unit, scale, key, statistic="mean")
        return replace(found, mean=found.value)

    package = as_text(told.get("package_name"))
    packages = {package: told.get("package_version")} if package else None
    into.run(FORMAT, machine(packages=packages), started=moment(told.get("trigger_date")))
    prompt = into.whole(told.get("prompt_length"), "the prompt length")
    case = {
        "model": as_text(told.get("full_name")),
        "runtime": "onnxruntime",
        "device": as_text(told.get("device")),
        "dtype": dtype_named(told.get("precision")),
        "batch": into.whole(told.get("batch_size"), "the batch size"),
        "prompt_tokens": prompt,
        "new_tokens": into.whole(told.get("tokens_generated")),
    }
    metrics = {
        "latency": mean("wall_clock_time_s", scale=1.0),
        "tokenize": mean("tokenization_latency_ms"),
        "prefill": mean("prompt_processing_latency_ms" if prompt else "", scale=1e-3 * (prompt or 1)),
        "prefill_per_token": mean("prompt_processing_latency_ms"),
        "prefill_throughput": mean("prompt_processing_throughput_tps", "tokens/s", 1.0),
        "ttft": replace(mean("time_to_first_token_ms"), stdev=mean("time_to_first_token_stddev_ms").value),
        "decode_step": mean("token_generation_latency_ms"),
        "decode_throughput": mean("token_generation_throughput_tps", "tokens/s", 1.0),
        "sampling": mean("sampling_latency_ms"),
        "total_throughput": mean("wall_clock_throughput_tps", "tokens/s", 1.0),
        "whole_device_memory": into.metric(told.get("peak_gpu_memory_gb"), "B", 2**30),
        "machine_memory": into.metric(told.get("peak_cpu_memory_gb"), "B", 2**30),
    }
    name = f"{case['model'] or 'generation'} batch={case['batch']} prompt_tokens={prompt}"
    rest = {key: value for key, value in told.items() if key not in _READ and not _FIGURE.fullmatch(key)}
    into.add("model", name, case, entry, with_unknown(rest), metrics=known(metrics), findings=[_NOTE])
