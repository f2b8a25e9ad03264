"""What onnxruntime-genai's `benchmark_e2e.py` has written over time: a transposed CSV, a plain one, and JSON."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from infermeter.formats.optimum.flat import flattened
from infermeter.formats.reading.imported import Imported, as_object, as_text, dtype_named, known, machine, moment
from infermeter.formats.reading.tables import Table
from infermeter.spec.record import Finding

FORMAT = "onnxruntime-genai"
HEADER = re.compile(r"batch size\W{1,8}\d|batch size.{0,400}token generation|config\.batch_size", re.IGNORECASE)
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


def read_table(table: Table, into: Imported) -> bool:
    if not any(re.match("token_generation|tokenization", _plain(name)) for name in table.header):
        return False
    for cells, _ in table.records(into):
        _add({_plain(key): cell for key, cell in cells.items()}, cells, into)
    return True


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
    into.add("model", name, case, entry, metrics=known(metrics), findings=[_NOTE])
