"""The part of Hydra that optimum-benchmark's configs use: defaults, includes, overrides and sweeps."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from infermeter.core.planning.request import MAX_CASES
from infermeter.core.planning.values import split_commas
from infermeter.errors import UsageError, suggestion
from infermeter.formats.config.documents import check_size, read_document
from infermeter.formats.config.interpolation import merge_configs, resolve_config
from infermeter.formats.reading.flat import flatten
from infermeter.formats.reading.values import as_object

_Config = dict[str, Any]
_GROUPS = ("backend", "scenario", "launcher", "benchmark")
#: The tool registers these defaults in its code, so they have no file.
_SCHEMAS = ("benchmark", "experiment")
_RANGE = re.compile(r"range\((?P<start>-?\d{1,9}), ?(?P<stop>-?\d{1,9})(?:, ?(?P<step>-?[1-9]\d{0,8}))?\)")
_MAX_INCLUDES = 200
_MAX_FILE_NAME_CHARACTERS = 200
_MAX_KEY_PARTS = 32


def read_jobs(path: Path, overrides: Sequence[str]) -> list[_Config]:
    """Compose a config file with its defaults, and return one resolved config for each point of its sweep."""
    composer = _Composer(path)
    composer.add_file(path)
    config = composer.config
    for group, choice in composer.choices.items():
        config[group] = merge_configs(_group_config(path.parent, group, choice), config.get(group) or {})
    return expand_sweep(config, overrides)


class _Composer:
    """Merges a config file with the files that its `defaults` include, and collects its choice for each group."""

    def __init__(self, main_file: Path) -> None:
        self.config: _Config = {}
        self.choices: dict[str, str] = {}
        self._main_file = main_file
        self._files_read = 0

    def add_file(self, path: Path) -> None:
        """Merge in a file and its defaults, in their order. Its own keys come last, unless `_self_` places them."""
        self._files_read += 1
        if self._files_read > _MAX_INCLUDES:
            raise UsageError(
                f"{self._main_file} includes over {_MAX_INCLUDES} files, or one includes itself. Check defaults."
            )
        body = read_document(path)
        defaults = body.pop("defaults", None) or []
        if not isinstance(defaults, list):
            raise UsageError(f"{path}: defaults must be a list. Fix the file.")
        if "_self_" not in defaults:
            defaults = [*defaults, "_self_"]
        for default in defaults:
            if default == "_self_":
                self.config = merge_configs(self.config, body)
            elif isinstance(default, dict):
                self._add_choices(default, path)
            elif default not in _SCHEMAS:
                self.add_file(self._find_include(str(default), path))

    def _add_choices(self, choices: dict[Any, Any], path: Path) -> None:
        """Note a default such as `backend: pytorch`. Hydra's own groups are ignored, and any other is refused."""
        for key, choice in choices.items():
            group = str(key).removeprefix("override ").removeprefix("optional ").strip().lstrip("/")
            if group in _GROUPS:
                self.choices[group] = str(choice)
            elif not group.startswith("hydra/"):
                raise UsageError(f"{path}: defaults has no group {group}. {suggestion(group, _GROUPS)}")

    def _find_include(self, name: str, including_file: Path) -> Path:
        """Return the file that a default names, which lies beside the including file or beside the main one."""
        stem = re.sub(r"\.ya?ml$", "", name).lstrip("/")[:_MAX_FILE_NAME_CHARACTERS].replace("\0", "")
        for folder in (including_file.parent, self._main_file.parent):
            for extension in (".yaml", ".yml"):
                file = folder / f"{stem}{extension}"
                if file.is_file():
                    return file
        hint = suggestion(name, (sibling.stem for sibling in including_file.parent.glob("*.y*ml")))
        raise UsageError(f"{including_file} includes {name}, and there is no such file beside it. {hint}")


def _group_config(folder: Path, group: str, choice: str) -> _Config:
    """Return the config of a group's choice. One of the user's own is a file, and any other is built in.

    If the user's file extends a built-in choice through its `defaults`, it takes the name of that choice.
    """
    file = folder / group / f"{choice}.yaml"
    config: _Config = {"name": choice}
    if file.is_file():
        config.update(read_document(file))
    bases = [base for base in config.pop("defaults", None) or () if base != "_self_"]
    if bases:
        config["name"] = str(bases[0])
    return config


def expand_sweep(config: _Config, overrides: Sequence[str]) -> list[_Config]:
    """Return one resolved config for each combination of the values in the sweeper's `params` and the overrides."""
    axes = _sweep_axes(config, overrides)
    if math.prod(map(len, axes.values())) > MAX_CASES:
        raise UsageError(f"This sweep has over {MAX_CASES:,} cases. Shorten a list, or split the run.")
    jobs = []
    for values in itertools.product(*axes.values()):
        job = config
        for key, value in zip(axes, values):
            job = merge_configs(job, _nest(key, value))
        jobs.append(resolve_config(job))
    return jobs


def _sweep_axes(config: _Config, overrides: Sequence[str]) -> dict[str, list[Any]]:
    """Return the values of each dotted key that is swept or overridden. The override `~key` unsets that key."""
    sweeper = as_object(as_object(config.get("hydra")).get("sweeper"))
    axes = {key.lstrip("+"): _parse_values(text) for key, text in flatten(as_object(sweeper.get("params"))).items()}
    for override in overrides:
        key, equals_sign, text = override.partition("=")
        if key.startswith("~"):
            values: list[Any] = [None]
        elif equals_sign:
            values = _parse_values(text)
        else:
            raise UsageError(f"{override} is no override. Write dotted.key=VALUE.")
        axes[key.lstrip("+~")] = values
    return axes


def _parse_values(text: Any) -> list[Any]:
    """Return the values that a sweep's text stands for, such as `1,2`, `choice(a,b)` or `range(1,4)`."""
    if not isinstance(text, str):
        return [text]
    if match := _RANGE.fullmatch(text):
        numbers = range(int(match["start"]), int(match["stop"]), int(match["step"] or 1))
        return list(numbers[: MAX_CASES + 1])  # one too many is enough to be refused
    try:
        pieces = split_commas(re.sub(r"^choice\((.*)\)$", r"\1", text))
        values = [piece if "${" in piece else yaml.safe_load(piece) for piece in pieces]
    except (yaml.YAMLError, ValueError, RecursionError):
        raise UsageError(f"{text[:60]} cannot be read as a value. Check its quotes and brackets.") from None
    check_size(values, Path("an override"))
    return values


def _nest(key: str, value: Any) -> _Config:
    """Return a config that sets only one dotted key. Setting a group, as in `backend=pytorch`, sets its name."""
    *parents, leaf = [key, "name"] if key in _GROUPS else key.split(".")[:_MAX_KEY_PARTS]
    config = {leaf: value}
    for parent in reversed(parents):
        config = {parent: config}
    return config
