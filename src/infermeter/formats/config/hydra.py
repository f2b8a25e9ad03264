"""The part of Hydra that optimum-benchmark's configs use: defaults, includes, overrides and sweeps."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from infermeter.core.planning.request import MOST_CASES
from infermeter.core.planning.values import split_commas
from infermeter.errors import UsageError, suggestion
from infermeter.formats.config.documents import check_size, read_document
from infermeter.formats.config.interpolation import merged, resolved
from infermeter.formats.optimum.flat import flattened

_Tree = dict[str, Any]
_GROUPS = ("backend", "scenario", "launcher", "benchmark")
_SCHEMAS = ("benchmark", "experiment")
_MOST_INCLUDES = 200


def jobs(path: Path, overrides: Sequence[str]) -> list[_Tree]:
    """One config for each point of the sweep."""
    config: _Tree = {}
    choices: dict[str, str] = {}
    _compose(path, config, choices, [], [path.parent])
    for group, choice in choices.items():  # a group of the user's own is a file; any other is built in
        own = path.parent / group / f"{choice}.yaml"
        body = {"name": choice, **(read_document(own) or {} if own.is_file() else {})}
        bases = (str(each) for each in body.pop("defaults", None) or () if each != "_self_")
        body["name"] = next(bases, body["name"])
        config[group] = merged(body, config.get(group) or {})
    return overridden(config, overrides)


def _compose(path: Path, config: _Tree, choices: dict[str, str], seen: list[Path], roots: list[Path]) -> None:
    seen.append(path)
    if len(seen) > _MOST_INCLUDES:
        raise UsageError(f"{seen[0]} includes over {_MOST_INCLUDES} files, or one includes itself. Check defaults.")
    body = read_document(path) or {}
    defaults = body.pop("defaults", None) or []
    if not isinstance(defaults, list):
        raise UsageError(f"{path}: defaults must be a list. Fix the file.")
    for entry in defaults if "_self_" in defaults else [*defaults, "_self_"]:
        if entry == "_self_":
            config.update(merged(config, body))
        elif isinstance(entry, dict):
            for key, choice in entry.items():
                group = str(key).removeprefix("override ").removeprefix("optional ").strip().lstrip("/")
                if group not in _GROUPS and not group.startswith("hydra/"):
                    raise UsageError(f"{path}: defaults has no group {group}. {suggestion(group, _GROUPS)}")
                choices.update({group: str(choice)} if group in _GROUPS else {})
        elif file := _included(str(entry), [path.parent, *roots]):
            _compose(file, config, choices, seen, roots)
        elif entry not in _SCHEMAS:
            near = suggestion(str(entry), (each.stem for each in path.parent.glob("*.y*ml")))
            raise UsageError(f"{path} includes {entry}, and there is no such file beside it. {near}")


def _included(name: str, folders: list[Path]) -> Path | None:
    stem = re.sub(r"\.ya?ml$", "", name).lstrip("/")[:200].replace("\0", "")
    files = (folder / f"{stem}{end}" for folder in folders for end in (".yaml", ".yml"))
    return None if name in _SCHEMAS else next((each for each in files if each.is_file()), None)


def _values(text: Any) -> list[Any]:
    """Those that a sweep's text stands for."""
    if not isinstance(text, str):
        return [text]
    if found := re.fullmatch(r"range\((-?\d{1,9}), ?(-?\d{1,9})(?:, ?(-?[1-9]\d{0,8}))?\)", text):
        return list(range(int(found[1]), int(found[2]), int(found[3] or 1))[: MOST_CASES + 1])
    try:
        values = [
            yaml.safe_load(each) if "${" not in each else each
            for each in split_commas(re.sub(r"^choice\((.*)\)$", r"\1", text))
        ]
    except (yaml.YAMLError, ValueError, RecursionError):
        raise UsageError(f"{text[:60]} cannot be read as a value. Check its quotes and brackets.") from None
    check_size(values, Path("an override"))
    return values


def overridden(config: _Tree, overrides: Sequence[str]) -> list[_Tree]:
    hydra = config.get("hydra") if isinstance(config.get("hydra"), dict) else {}
    sweeper = (hydra or {}).get("sweeper")
    swept = sweeper.get("params") if isinstance(sweeper, dict) else None
    axes = {
        str(key).lstrip("+"): _values(text)
        for key, text in (flattened(swept) if isinstance(swept, dict) else {}).items()
    }
    for text in overrides:
        key, equals, value = text.partition("=")
        if not equals and not key.startswith("~"):
            raise UsageError(f"{text} is no override. Write dotted.key=VALUE.")
        axes[key.lstrip("+~")] = [None] if key.startswith("~") else _values(value)
    if math.prod(map(len, axes.values())) > MOST_CASES:
        raise UsageError(f"This sweep has over {MOST_CASES:,} cases. Shorten a list, or split the run.")
    found = []
    for values in itertools.product(*axes.values()):
        job = config
        for key, given in zip(axes, values):
            nest: Any = given
            for step in reversed(f"{key}.name".split(".") if key in _GROUPS else key.split(".")[:32]):
                nest = {step: nest}
            job = merged(job, nest)
        found.append(resolved(job))
    return found
