"""operator_benchmark's CSV, its JSON, and the JSON for its dashboard."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from infermeter.core.spec.record import Record
from infermeter.formats import operator_benchmark as common
from infermeter.formats.csv import as_csv
from infermeter.formats.operator_benchmark import FORMAT, check, losses
from infermeter.formats.optimum.flat import typed
from infermeter.formats.reading.imported import Imported, as_list, as_object, entry_of, without
from infermeter.formats.reading.tables import Table

__all__ = ["HEADER", "check", "is_header", "losses", "read_json", "read_table", "write_csv", "write_json"]

HEADER = re.compile(r"\brun_backward\b", re.IGNORECASE)
_COLUMNS = {
    "Benchmarking Framework": "framework",
    "Benchmarking Module Name": "operator",
    "Case Name": "name",
    "tag": "tag",
    "run_backward": "backward",
    "Execution Time": "times",
    "Peak Memory (KB)": "memory",
    "Memory Bandwidth (GB/s)": "bandwidth",
}
_JSON_KEYS = (
    "test_name", "input_config", "runtime", "run", "latency", "latency unit", "peak memory", "memory unit",
    "memory bandwidth", "memory bandwidth unit",
)  # fmt: skip
_TRUE = ("true", "1", "yes", "wahr", "vrai", "verdadero")
_MICROS = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}
_OF_THE_DASHBOARD = {"peak memory": "memory", "memory bandwidth": "bandwidth"}


def is_header(names: list[str]) -> bool:
    return {"case name", "execution time"} <= {*names}


def read_table(table: Table, into: Imported) -> None:
    into.run(FORMAT)
    for cells, plain in table.records(into):
        told: dict[str, Any] = {key: plain.pop(name.lower()) for name, key in _COLUMNS.items() if name.lower() in plain}
        if not told.get("name"):
            into.warn("skipped", "this row has no Case Name, and was skipped. Check that none is missing.")
            continue
        backward = told.get("backward", "").lower() in _TRUE or told["name"].endswith("_BACKWARD")
        rest = {key: typed(key, cell) for key, cell in plain.items()}
        common.add(into, {**told, "backward": backward, "times": [told.get("times")], "row": cells}, rest=rest)


def read_json(value: dict[str, Any], into: Imported) -> bool:
    if {"test_name", "latency"} <= value.keys():
        name, scale = str(value["test_name"]), _MICROS.get(str(value.get("latency unit")), 1.0)
        inputs = str(value.get("input_config") or "")
        first = re.match(r"\w+", inputs)
        told = {
            "operator": name.partition(f"_{first[0]}")[0] if first else None,
            "name": name,
            "mode": value.get("runtime"),
            "input": inputs,
            "backward": str(value.get("run")).lower() == "backward",
            "times": [into.number(value["latency"], "the latency", scale)],
            "memory": value.get("peak memory"),
            "bandwidth": value.get("memory bandwidth"),
        }
        into.run(FORMAT)
        repeated = re.findall(r"(\w+):", inputs)  # each input is also a key of its own
        common.add(into, {**told, "json": [value]}, rest=without(value, *_JSON_KEYS, *repeated))
        return True
    return as_object(value.get("model")).get("type") == "micro-benchmark" and _read_dashboard(value, into)


def _read_dashboard(value: dict[str, Any], into: Imported) -> bool:
    """Each record holds one metric. A case's others follow its latency."""
    benchmark, metric = as_object(value.get("benchmark")), as_object(value.get("metric"))
    extra, figures = as_object(benchmark.get("extra_info")), as_list(metric.get("benchmark_values"))
    name = str(value["model"].get("name"))
    rest = {"precision": benchmark.get("dtype"), **without(extra, "operator_name", "use_compile", "input_config")}
    into.run(FORMAT)
    if metric.get("name") == "latency":
        told = {
            "operator": extra.get("operator_name"),
            "name": name,
            "mode": "Compile" if extra.get("use_compile") else "Eager",
            "input": str(extra.get("input_config") or ""),
            "backward": benchmark.get("mode") == "training",
            "times": [into.number(each, "the latency", _MICROS.get(str(metric.get("unit")), 1.0)) for each in figures],
        }
        common.add(into, {**told, "json": [value]}, rest=rest)
        return True
    last = as_object(entry_of(into.last, FORMAT)) if into.last else {}
    if last.get("name") != name or "json" not in last or str(metric.get("name")) not in _OF_THE_DASHBOARD:
        return False
    into.take_back()
    told = {**last, _OF_THE_DASHBOARD[metric["name"]]: [*figures, None][0], "json": [*last["json"], value]}
    common.add(into, told, rest=rest)
    return True


def _number(value: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return float(value)
    return None


def write_csv(record: Record) -> str:
    rows = []
    for result in common.timed(record):
        told = common.words_of(result)
        name = str(told.get("name")).removesuffix("_BACKWARD") + "_BACKWARD" * bool(told.get("backward"))
        figures = {key: _number(told.get(key)) for key in ("memory", "bandwidth")}
        figures["times"] = (result.metrics["latency"].value or 0.0) * 1e6
        spelt = {key: f"{value:.6f}" if value is not None else "" for key, value in figures.items()}
        cells = {"framework": "PyTorch", **told, **spelt, "name": name, "backward": str(bool(told.get("backward")))}
        cells["memory"] = cells["memory"] or "0.000000"  # the tool's own word for not measured
        rows.append(as_object(told.get("row")) or {column: cells.get(key) for column, key in _COLUMNS.items()})
    return as_csv(rows, [] if rows else list(_COLUMNS))


def write_json(record: Record) -> str:
    entries = []
    for result in common.timed(record):
        told = common.words_of(result)
        entry = {
            "test_name": told.get("name"),
            "input_config": told.get("input"),
            "runtime": told.get("mode"),
            "run": "Backward" if told.get("backward") else "Forward",
            "latency": (result.metrics["latency"].value or 0.0) * 1e6,
            "latency unit": "us",
            "peak memory": _number(told.get("memory")),
            "memory unit": "KB",
            "memory bandwidth": _number(told.get("bandwidth")),
            "memory bandwidth unit": "GB/s",
        }
        inputs = {**as_object(result.case.get("params")), "device": result.case.get("device")}
        entries += as_list(told.get("json")) or [{**{k: str(v) for k, v in inputs.items() if v is not None}, **entry}]
    return json.dumps(entries, indent=4) + "\n"
