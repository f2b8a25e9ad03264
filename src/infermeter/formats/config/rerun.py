"""Recovering what a file of results measured, so that it can be measured again."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from infermeter.core.spec import registry
from infermeter.core.spec.options import MAPPINGS
from infermeter.core.spec.record import Record, Result
from infermeter.core.text.secrets import HIDDEN
from infermeter.errors import UsageError
from infermeter.formats import optimum
from infermeter.formats.config.documents import Entry
from infermeter.formats.files import read_files
from infermeter.formats.optimum.documents import document_from_entry
from infermeter.formats.reading.record_parts import source_entry, source_envelopes
from infermeter.formats.reading.values import as_object

#: These settings are stored as fractions, and are given again as percentages.
_PERCENTAGE_SETTINGS = ("uncertainty", "margin", "fail_if_slower")


def read_measured_cases(path: Path) -> tuple[list[Entry], list[dict[str, Any]]]:
    """Return a file's own cases as entries, and its optimum-benchmark configs. Refuse a file that has neither."""
    record = read_files([path])
    configs = _optimum_configs(record)
    groups: dict[Any, list[Result]] = {}
    for result in record.results:
        if result.asked:
            groups.setdefault((result.run, result.group), []).append(result)
    entries = [_group_entry(baseline, candidates, path) for baseline, *candidates in groups.values()]
    if not entries and not configs:
        raise UsageError(
            f"{path} does not say how its results were measured. Give a suite in .yaml or .toml, "
            "optimum-benchmark's YAML or benchmark.json, or a result of infermeter run, generate or layers."
        )
    return entries, configs


def _optimum_configs(record: Record) -> list[dict[str, Any]]:
    """Return optimum-benchmark's configs in a record: first those without a report, and then those of its results."""
    entries = source_envelopes(record, optimum.FORMAT)
    entries += [source_entry(result, optimum.FORMAT) for result in record.results]
    documents = (document_from_entry(as_object(entry)) for entry in entries)
    configs = (as_object(document.get("config")) for document in documents)
    return [config for config in configs if config]


def _group_entry(baseline: Result, candidates: list[Result], path: Path) -> Entry:
    """Return the entry that measures a baseline against its candidates, with the settings that they had."""
    asked = baseline.asked or {}
    command = registry.workload(str(asked.get("workload"))).command
    if command == "ops":
        raise UsageError(f"{path} holds operators. Run the command infermeter ops again.")
    settings = dict(as_object(asked.get("settings")))
    for name in _PERCENTAGE_SETTINGS:
        if type(settings.get(name)) is float:
            settings[name] = f"{100 * settings[name]}%"
    options = _options(baseline, path)
    changes = []
    for candidate in candidates:
        # A flag that is off is not stored, so those of the baseline's that the candidate lacks were turned off.
        flags_off = {name: [False] for name, value in options.items() if isinstance(value, list) and value[0] is True}
        own_options = {**flags_off, **_options(candidate, path)}
        change = {name: value for name, value in own_options.items() if options.get(name) != value}
        model = (candidate.asked or {}).get("model")
        if model != asked.get("model"):
            change["model"] = model
        changes.append(change or candidate.change)
    return Entry(baseline.name, command, str(asked.get("model")), {**settings, **options}, changes)


def _options(result: Result, path: Path) -> dict[str, Any]:
    """Return the options that a result was measured with. Raise `UsageError` if one was a secret, and so is lost."""
    if HIDDEN in repr(result.asked):
        raise UsageError(f"{path}: {result.name} was given a secret, which is not kept. Run its own command again.")
    options: dict[str, Any] = {}
    for name, value in (result.asked or {}).items():
        option = registry.options().get(name)
        if option is None:
            continue
        # One value in a list is taken as it is, even if it is a list itself, or has commas.
        if option.kind not in MAPPINGS or not isinstance(value, dict):
            value = [value]
        elif option.kind == "values":
            value = {key: [item] for key, item in value.items()}
        options[option.name or name] = value
    return options
