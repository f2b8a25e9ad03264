"""A suite of ours: the command line's options as keys. Those at the top hold for each of `cases`."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError, suggestion
from infermeter.formats.config.documents import Entry
from infermeter.workloads.generate.declaration import ANY_SERVED

_COMMANDS = ("run", "generate", "layers")
_MODEL = re.compile(r"""(?<=(?<!\S)model=)[^\s'"\\]+(?!\S)""")


def entries(document: dict[str, Any], path: Path) -> list[Entry]:
    shared, cases = _spelt(document), document.get("cases", [{}])
    shared.pop("cases", None)
    if isinstance(cases, dict):
        cases = [{"name": name, **case} if isinstance(case, dict) else case for name, case in cases.items()]
    if not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
        raise UsageError(f"{path}: cases must be a list, with keys and values in each. Fix the file.")
    return [_entry(shared, _spelt(case), number, path) for number, case in enumerate(cases, 1)]


def _spelt(keys: dict[Any, Any]) -> dict[str, Any]:
    """YAML reads a bare on or off as true or false."""
    spelt = {str(key).lstrip("-").replace("-", "_"): value for key, value in keys.items()}
    return (
        {**spelt, "io_binding": "on" if spelt["io_binding"] else "off"}
        if type(spelt.get("io_binding")) is bool
        else spelt
    )


def _entry(shared: dict[str, Any], own: dict[str, Any], number: int, path: Path) -> Entry:
    options = {**shared, **own}
    options.update(
        {k: {**shared[k], **v} for k, v in own.items() if isinstance(v, dict) and isinstance(shared.get(k), dict)}
    )
    command, vs = str(options.pop("command", "run")), options.pop("vs", None) or []
    model = options.pop("model", ANY_SERVED if "url" in options else None)
    name = str(options.pop("name", model or f"case {number}"))
    if command not in _COMMANDS:
        raise UsageError(f"{path}, {name}: a suite has no command {command}. {suggestion(command, _COMMANDS)}")
    changes = vs if isinstance(vs, list) else [vs]
    if not isinstance(model, str) or not all(isinstance(change, (str, dict)) for change in changes):
        raise UsageError(f"{path}, {name}: it needs one model, and vs takes OPTION=VALUE. Fix the file.")
    return Entry(name, command, _located(model, path), options, [_change(each, path) for each in changes])


def _located(model: str, suite: Path) -> str:
    beside = suite.parent / (model.rpartition(":")[0] or model)
    return str(suite.parent / model) if os.path.exists(beside) else model


def _change(change: str | dict[Any, Any], suite: Path) -> str | dict[str, Any]:
    if isinstance(change, str):
        return _MODEL.sub(lambda found: shlex.quote(_located(found[0], suite)), change)
    spelt = _spelt(change)
    return {**spelt, "model": _located(spelt["model"], suite)} if isinstance(spelt.get("model"), str) else spelt
