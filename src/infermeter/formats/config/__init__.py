"""Planning a run from `--config`, which is a suite of ours, a config or result of optimum-benchmark, or our result."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from infermeter.core.planning.plan import Group, Plan, make_plan
from infermeter.errors import UsageError, suggestion
from infermeter.formats.config import optimum, rerun, suite
from infermeter.formats.config.documents import Entry, is_config_file, read_document

#: A document with one of these keys is optimum-benchmark's, and any other is a suite of ours.
_HYDRA_KEYS = ("defaults", "backend", "hydra")
_MAX_SUGGESTION_CANDIDATES = 200


@dataclass(frozen=True)
class ConfigRequest:
    """A config file, and what the command line adds to it."""

    path: Path
    #: optimum-benchmark's overrides, each written `dotted.key=value`.
    overrides: Sequence[str] = ()
    #: A pattern for the names of the entries to keep.
    names: str | None = None
    #: The command line's options, which win over the file's.
    options: Mapping[str, Any] = field(default_factory=dict)
    vs: Sequence[Any] = ()


def plan_config(request: ConfigRequest) -> Plan:
    """Return one plan for all the chosen entries of a config file. A case that two entries share is measured once."""
    notes: list[str] = []
    entries = _read_entries(request, notes)
    if request.names:
        entries = _select_entries(entries, request.names, request.path)
    if not entries:
        raise UsageError(f"{request.path} has no case. Give it a model, or a list under cases.")
    plans = []
    groups: dict[str, Group] = {}
    for entry in entries:
        plan = _plan_entry(entry, request)
        plans.append(plan)
        notes += plan.notes
        for group in plan.groups:
            named_group = replace(
                group, known={"name": entry.name}, sampling_settings=plan.sampling_settings, rules=plan.rules
            )
            kept_group = groups.setdefault(plan.key(named_group), named_group)
            kept_name = kept_group.known["name"]
            if kept_name != entry.name:
                notes.append(f"{entry.name} repeats a case of {kept_name}, which is measured once, as {kept_name}.")
    return replace(plans[0], groups=list(groups.values()), notes=tuple(dict.fromkeys(notes)))


def _plan_entry(entry: Entry, request: ConfigRequest) -> Plan:
    """Return the plan of one entry with the command line's options. Any error names the file and the entry."""
    try:
        return make_plan(
            entry.model, _merge_options(entry.options, request.options), [*entry.vs, *request.vs], entry.command
        )
    except UsageError as error:
        raise UsageError(f"{request.path}, {entry.name}: {error}") from None


def _select_entries(entries: list[Entry], pattern: str, path: Path) -> list[Entry]:
    """Return the entries that match one of a pattern's alternatives. Raise `UsageError` if there is none."""
    names = [entry.name for entry in entries]
    alternatives = re.split(r"[|,]", pattern)
    selected = [entry for entry in entries if any(_matches(entry.name, part, names) for part in alternatives)]
    if not selected:
        hint = suggestion(pattern, names[:_MAX_SUGGESTION_CANDIDATES])
        raise UsageError(f"No case of {path} is named {pattern}. {hint}")
    return selected


def _matches(name: str, pattern: str, all_names: list[str]) -> bool:
    """Return whether a name matches a glob or contains it. A pattern that is some entry's whole name means only it."""
    if pattern in all_names:
        return name == pattern
    return fnmatchcase(name, pattern) or pattern in name


def _merge_options(from_file: Mapping[str, Any], from_command_line: Mapping[str, Any]) -> dict[str, Any]:
    """Return the file's options overridden by the command line's, whose pairs are added to the file's pairs."""
    merged = dict(from_file)
    if "time" in from_command_line:
        merged.pop("iterations", None)
    for name, value in from_command_line.items():
        holds_pairs = isinstance(from_file.get(name), Mapping)
        merged[name] = [from_file[name], value] if holds_pairs else value
    return merged


def _read_entries(request: ConfigRequest, notes: list[str]) -> list[Entry]:
    """Return the entries of a config or of a file of results, and append any remarks for the user to `notes`."""
    if not is_config_file(request.path):
        return _entries_from_results(request, notes)
    document = read_document(request.path)
    if not any(key in document for key in _HYDRA_KEYS):
        _refuse_overrides(request)
        return suite.read_entries(document, request.path)
    from infermeter.formats.config import hydra  # it imports OmegaConf

    configs = hydra.read_jobs(request.path, request.overrides)
    return [optimum.to_entry(config, request.path, notes) for config in configs]


def _entries_from_results(request: ConfigRequest, notes: list[str]) -> list[Entry]:
    """Return the entries that measure again what a file of results did, whether ours or optimum-benchmark's."""
    entries, configs = rerun.read_measured_cases(request.path)
    if entries:
        _refuse_overrides(request)
    if not configs:
        return entries
    from infermeter.formats.config import hydra  # it imports OmegaConf

    jobs = [job for config in configs for job in hydra.expand_sweep(config, request.overrides)]
    return entries + [optimum.to_entry(job, request.path, notes) for job in jobs]


def _refuse_overrides(request: ConfigRequest) -> None:
    """Raise `UsageError` if there is any override, for a file that is not optimum-benchmark's."""
    if request.overrides:
        raise UsageError(f"{request.overrides[0]} is an override for optimum-benchmark's configs. Give an option.")
