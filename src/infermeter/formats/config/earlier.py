"""What a result file measured, to measure it again."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from infermeter.core.spec import registry
from infermeter.core.spec.options import MAPPINGS
from infermeter.core.spec.record import Record, Result
from infermeter.core.text.secrets import HIDDEN
from infermeter.errors import UsageError
from infermeter.formats.config.documents import Entry
from infermeter.formats.files import read_files
from infermeter.formats.optimum import FORMAT
from infermeter.formats.optimum.writing import as_read
from infermeter.formats.reading.imported import as_object, entry_of

_SHARES = ("uncertainty", "margin", "fail_if_slower")


def read(path: Path) -> tuple[list[Entry], list[dict[str, Any]]]:
    """Our own cases, and optimum-benchmark's configs."""
    record = read_files([path])
    alone = [(run.source or {}).get("envelope") for run in record.runs if (run.source or {}).get("format") == FORMAT]
    kept = [as_object(each) for each in (*alone, *(entry_of(result, FORMAT) for result in record.results)) if each]
    configs = [config for each in kept if (config := as_object(as_read(each).get("config")))]
    entries = _entries(record, path)
    if not entries and not configs:
        raise UsageError(
            f"{path} does not say how its results were measured. Give a suite in .yaml or .toml, "
            "optimum-benchmark's YAML or benchmark.json, or a result of infermeter run, generate or layers."
        )
    return entries, configs


def _options(result: Result, path: Path) -> dict[str, Any]:
    if HIDDEN in repr(result.asked):
        raise UsageError(f"{path}: {result.name} was given a secret, which is not kept. Run its own command again.")
    found = {}
    for name, value in (result.asked or {}).items():
        if option := registry.options().get(name):
            pairs = option.kind in MAPPINGS and isinstance(value, dict)
            # One value in a list is taken as it is, even if it is a list itself, or has commas.
            found[option.name or name] = (
                ({k: [v] for k, v in value.items()} if option.kind == "values" else value) if pairs else [value]
            )
    return found


def _entries(record: Record, path: Path) -> list[Entry]:
    groups: dict[Any, list[Result]] = {}
    for result in (each for each in record.results if each.asked):
        groups.setdefault((result.run, result.group), []).append(result)
    entries = []
    for base, *candidates in groups.values():
        asked = base.asked or {}
        command = registry.workload(str(asked.get("workload"))).command
        if command == "ops":
            raise UsageError(f"{path} holds operators. Run the command infermeter ops again.")
        told = as_object(asked.get("settings"))
        effort = {
            name: f"{100 * each}%" if name in _SHARES and type(each) is float else each for name, each in told.items()
        }
        options = _options(base, path)
        changes = [
            {**{k: v for k, v in _options(each, path).items() if options.get(k) != v}, **_other_model(base, each)}
            or each.change
            for each in candidates
        ]
        entries.append(Entry(base.name, command, str(asked.get("model")), {**effort, **options}, changes))
    return entries


def _other_model(base: Result, candidate: Result) -> dict[str, Any]:
    ours, theirs = ((each.asked or {}).get("model") for each in (base, candidate))
    return {} if ours == theirs else {"model": theirs}
