"""Bringing each of optimum-benchmark's forms into one shape: a document with a `config`, a `report` or both."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from infermeter.formats.optimum import TARGET_SECTIONS
from infermeter.formats.reading.flat import parse_cell, unflatten
from infermeter.formats.reading.values import as_object

#: Release 0.0.1 names a column like `forward.latency(s)`.
_LEGACY_COLUMN = re.compile(r"(?P<target>\w+)\.(?P<name>\w+) ?\((?P<unit>.*)\)")
#: These give the present name for each of release 0.0.1's.
_LEGACY_TARGETS = {"training": "train", "overall_training": "overall", "diffusion": "call"}
_LEGACY_MEMORY_KEYS = {
    "peak_memory": "max_global_vram",
    "max_memory_used": "max_global_vram",
    "max_memory_allocated": "max_allocated",
    "max_memory_reserved": "max_reserved",
}


def document_from_json(value: dict[str, Any]) -> dict[str, Any] | None:
    """Return a whole, flat or partial benchmark as a document, or None if the object is not the tool's."""
    tree = unflatten(value) if any("." in key for key in value) else value
    if _is_config(as_object(tree.get("config"))) or _is_report(as_object(tree.get("report"))):
        return tree
    if _is_config(tree):
        return {"config": tree}
    if _is_report(tree):
        return {"report": tree}
    return None


def document_from_row(row: dict[str, str]) -> dict[str, Any] | None:
    """Return a CSV row of any release as a document, or None if it holds neither a config nor a report."""
    cells = {_normalise_key(column): cell for column, cell in row.items()}
    values = {key: parse_cell(key, cell) for key, cell in cells.items()}
    if any(map(_LEGACY_COLUMN.fullmatch, values)):
        return _legacy_document(values)
    return document_from_json(values)


def document_from_entry(entry: dict[str, Any]) -> dict[str, Any]:
    """Return the document in a stored source entry, which has a `row` or a `json`. It is empty if there is none."""
    if row := as_object(entry.get("row")):
        return document_from_row({column: str(cell) for column, cell in row.items()}) or {}
    return document_from_json(as_object(entry.get("json"))) or {}


def _is_config(value: dict[str, Any]) -> bool:
    """Return whether an object is a benchmark's config."""
    has_backend = bool(as_object(value.get("backend")))
    return has_backend and any(key in value for key in ("scenario", "benchmark", "launcher", "experiment_name", "name"))


def _is_report(value: dict[str, Any]) -> bool:
    """Return whether an object is a benchmark's report: one with a target, or only the traceback of a failure."""
    return any(_is_target(as_object(target)) for target in value.values()) or list(value) == ["traceback"]


def _is_target(value: dict[str, Any]) -> bool:
    """Return whether an object has only the sections of a target, and a unit in at least one."""
    has_unit = any("unit" in as_object(value.get(section)) for section in TARGET_SECTIONS)
    return has_unit and value.keys() <= set(TARGET_SECTIONS)


@lru_cache(maxsize=4096)
def _normalise_key(column: str) -> str:
    """Return a column's name as the tool spells it. A spreadsheet's user may have made `Batch Size` of `batch_size`."""
    return re.sub(r"(?<=\w) (?=\w)", "_", column.lower())


def _legacy_document(row: dict[str, Any]) -> dict[str, Any]:
    """Return a row of release 0.0.1's CSV as a document with the present names."""
    config = unflatten({key: value for key, value in row.items() if not _LEGACY_COLUMN.fullmatch(key)})
    is_on_cpu = str(config.get("device")).lower() == "cpu"
    report: dict[str, Any] = {}
    for key, value in row.items():
        column = _LEGACY_COLUMN.fullmatch(key)
        if not column or value is None:
            continue
        target = report.setdefault(_LEGACY_TARGETS.get(column["target"], column["target"]), {})
        name = column["name"]
        if name in _LEGACY_MEMORY_KEYS:
            memory_key = "max_ram" if is_on_cpu and name == "peak_memory" else _LEGACY_MEMORY_KEYS[name]
            target.setdefault("memory", {"unit": "MB"})[memory_key] = value
        elif name == "latency":
            target["latency"] = {"unit": "s", "mean": value}
        elif name == "runtime":
            target["latency"] = {"unit": "s", "total": value}
        elif name == "throughput":
            target["throughput"] = {"unit": column["unit"], "value": value}
    return {"config": config, "report": report}
