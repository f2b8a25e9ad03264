"""Reading operator_benchmark's CSV, its JSON, and the JSON for its dashboard."""

from __future__ import annotations

import re
from typing import Any

from infermeter.formats.operator_benchmark import FORMAT, KEY_BY_COLUMN
from infermeter.formats.operator_benchmark.entries import add_entry
from infermeter.formats.reading.flat import parse_cell
from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.record_parts import source_entry
from infermeter.formats.reading.tables import Table
from infermeter.formats.reading.values import as_list, as_object, first_item, without

HEADER_PATTERN = re.compile(r"\brun_backward\b", re.IGNORECASE)
_JSON_KEYS = (
    "test_name", "input_config", "runtime", "run", "latency", "latency unit", "peak memory", "memory unit",
    "memory bandwidth", "memory bandwidth unit",
)  # fmt: skip
#: A spreadsheet saves `True` in the language of its user.
_WORDS_FOR_TRUE = ("true", "1", "yes", "wahr", "vrai", "verdadero")
_MICROSECONDS_PER_UNIT = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}
_KEY_BY_DASHBOARD_METRIC = {"peak memory": "memory", "memory bandwidth": "bandwidth"}


def is_header(names: list[str]) -> bool:
    """Return whether these are the columns of the tool's CSV."""
    return "case name" in names and "execution time" in names


def read_table(table: Table, importer: Importer) -> None:
    """Import each row of the CSV."""
    key_by_column = {column.lower(): key for column, key in KEY_BY_COLUMN.items()}
    importer.enter_run(FORMAT)
    for original_row, row in table.records(importer):
        entry: dict[str, Any] = {key: row[column] for column, key in key_by_column.items() if column in row}
        if not entry.get("name"):
            importer.warn("skipped", "this row has no Case Name, and was skipped. Check that none is missing.")
            continue
        is_backward = entry.get("backward", "").lower() in _WORDS_FOR_TRUE or entry["name"].endswith("_BACKWARD")
        entry.update(backward=is_backward, times=[entry.get("times")], row=original_row)
        custom = {column: parse_cell(column, cell) for column, cell in without(row, *key_by_column).items()}
        add_entry(entry, importer, custom_fields=custom)


def read_json(value: dict[str, Any], importer: Importer) -> bool:
    """Import a JSON object if it is one of the tool's cases or dashboard records, and return whether it was."""
    if "test_name" in value and "latency" in value:
        _add_json_case(value, importer)
        return True
    if as_object(value.get("model")).get("type") == "micro-benchmark":
        return _read_dashboard_record(value, importer)
    return False


def _add_json_case(value: dict[str, Any], importer: Importer) -> None:
    """Add the result of one object of the tool's JSON. The operator's name is what precedes the first input's."""
    name = str(value["test_name"])
    inputs = str(value.get("input_config") or "")
    first_input = re.match(r"\w+", inputs)
    entry = {
        "operator": name.partition(f"_{first_input[0]}")[0] if first_input else None,
        "name": name,
        "mode": value.get("runtime"),
        "input": inputs,
        "backward": str(value.get("run")).lower() == "backward",
        "times": [_microseconds(value["latency"], value.get("latency unit"), importer)],
        "memory": value.get("peak memory"),
        "bandwidth": value.get("memory bandwidth"),
        "json": [value],
    }
    importer.enter_run(FORMAT)
    input_names = re.findall(r"(\w+):", inputs)  # each input is also a key of its own
    add_entry(entry, importer, custom_fields=without(value, *_JSON_KEYS, *input_names))


def _read_dashboard_record(value: dict[str, Any], importer: Importer) -> bool:
    """Import a record that holds one metric, and return whether it was usable.

    A latency begins a result. The case's other metrics follow it, and each is added to that result.
    """
    benchmark = as_object(value.get("benchmark"))
    extra_info = as_object(benchmark.get("extra_info"))
    metric = as_object(value.get("metric"))
    name = str(value["model"].get("name"))
    custom = {
        "precision": benchmark.get("dtype"),
        **without(extra_info, "operator_name", "use_compile", "input_config"),
    }
    importer.enter_run(FORMAT)
    if metric.get("name") == "latency":
        entry = {
            "operator": extra_info.get("operator_name"),
            "name": name,
            "mode": "Compile" if extra_info.get("use_compile") else "Eager",
            "input": str(extra_info.get("input_config") or ""),
            "backward": benchmark.get("mode") == "training",
            "times": [
                _microseconds(time, metric.get("unit"), importer) for time in as_list(metric.get("benchmark_values"))
            ],
            "json": [value],
        }
        add_entry(entry, importer, custom_fields=custom)
        return True
    previous = as_object(source_entry(importer.last_result, FORMAT)) if importer.last_result else {}
    key = _KEY_BY_DASHBOARD_METRIC.get(str(metric.get("name")))
    if key is None or previous.get("name") != name or "json" not in previous:
        return False
    importer.remove_last_result()
    entry = {**previous, key: first_item(metric.get("benchmark_values")), "json": [*previous["json"], value]}
    add_entry(entry, importer, custom_fields=custom)
    return True


def _microseconds(latency: Any, unit: Any, importer: Importer) -> float | None:
    """Return a latency in microseconds, which is also the unit assumed where the file names no known one."""
    return importer.parse_number(latency, "the latency", _MICROSECONDS_PER_UNIT.get(str(unit), 1.0))
