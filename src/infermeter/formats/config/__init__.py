"""`--config`: a suite of ours, a config or result of optimum-benchmark, or one of our results, as a plan."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from infermeter.core.planning.plan import Group, Plan, make_plan
from infermeter.errors import UsageError, suggestion
from infermeter.formats.config import earlier, optimum, suite
from infermeter.formats.config.documents import Entry, read_document


@dataclass(frozen=True)
class Configured:
    path: Path
    #: optimum-benchmark's `dotted.key=value`.
    overrides: Sequence[str] = ()
    #: A pattern for the names of the entries to keep.
    names: str | None = None
    #: From the command line, which has the last word.
    options: Mapping[str, Any] = field(default_factory=dict)
    vs: Sequence[Any] = ()


def plan_config(asked: Configured) -> Plan:
    notes: list[str] = []
    entries = _entries(asked, notes)
    if asked.names:
        names = [entry.name for entry in entries]
        entries = [entry for entry in entries if _matches(asked.names, entry.name, names)]
        if not entries:
            raise UsageError(f"No case of {asked.path} is named {asked.names}. {suggestion(asked.names, names[:200])}")
    groups, first = dict[str, Group](), None
    for entry in entries:
        try:
            plan = make_plan(entry.model, _merged(entry.options, asked.options), [*entry.vs, *asked.vs], entry.command)
        except UsageError as error:
            raise UsageError(f"{asked.path}, {entry.name}: {error}") from None
        first = first or plan
        notes += plan.notes
        for group in plan.groups:
            named = replace(group, known={"name": entry.name}, effort=plan.effort, rules=plan.rules)
            if (kept := groups.setdefault(plan.key(named), named).known["name"]) != entry.name:
                notes.append(f"{entry.name} repeats a case of {kept}, which is measured once, as {kept}.")
    if not first:
        raise UsageError(f"{asked.path} has no case. Give it a model, or a list under cases.")
    return replace(first, groups=list(groups.values()), notes=tuple(dict.fromkeys(notes)))


def _matches(pattern: str, name: str, names: list[str]) -> bool:
    """A part of a name will do, unless it is a whole one."""
    parts = re.split(r"[|,]", pattern)
    return any(name == each if each in names else fnmatchcase(name, each) or each in name for each in parts)


def _merged(own: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The command line's pairs are added to the file's. Its --time sets the file's --iterations aside."""
    merged = {name: value for name, value in own.items() if not (name == "iterations" and "time" in given)}
    for name, value in given.items():
        merged[name] = [own[name], value] if isinstance(own.get(name), Mapping) else value
    return merged


def _entries(asked: Configured, notes: list[str]) -> list[Entry]:
    document = read_document(asked.path)
    is_theirs = document is not None and bool({"defaults", "backend", "hydra"} & document.keys())
    if document is not None and not is_theirs:
        if asked.overrides:
            raise UsageError(f"{asked.overrides[0]} is an override for optimum-benchmark's configs. Give an option.")
        return suite.entries(document, asked.path)
    entries, configs = earlier.read(asked.path) if document is None else ([], [])
    if is_theirs or configs:
        from infermeter.formats.config import hydra  # it imports OmegaConf

        overridden = (job for config in configs for job in hydra.overridden(config, asked.overrides))
        configs = hydra.jobs(asked.path, asked.overrides) if is_theirs else list(overridden)
    if entries and asked.overrides:
        raise UsageError(f"{asked.overrides[0]} is an override for optimum-benchmark's configs. Give an option.")
    return entries + [optimum.entry(config, asked.path, notes) for config in configs]
