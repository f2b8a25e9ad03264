"""Reading a suite of ours, whose keys are the command line's options. Those at the top hold for each of `cases`."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError, suggestion
from infermeter.formats.config.documents import Entry, merge_options
from infermeter.workloads.generate.declaration import ANY_SERVED

_COMMANDS = ("run", "generate", "layers")
#: This matches the unquoted value of `model=` in the text of a `vs`.
_MODEL_IN_CHANGE = re.compile(r"""(?<=(?<!\S)model=)[^\s'"\\]+(?!\S)""")


def read_entries(document: dict[str, Any], path: Path) -> list[Entry]:
    """Return an entry for each of a suite's `cases`, which is a list or a dict by name. Without it, there is one."""
    shared_options = _normalise_options(document)
    shared_options.pop("cases", None)
    cases = document.get("cases", [{}])
    if isinstance(cases, dict):
        cases = [{"name": name, **case} if isinstance(case, dict) else case for name, case in cases.items()]
    if not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
        raise UsageError(f"{path}: cases must be a list, with keys and values in each. Fix the file.")
    return [
        _to_entry(merge_options(shared_options, _normalise_options(case)), number, path)
        for number, case in enumerate(cases, 1)
    ]


def _normalise_options(options: dict[Any, Any]) -> dict[str, Any]:
    """Return the options under their Python names, so that `--new-tokens` and `new-tokens` are `new_tokens`."""
    normalised = {str(key).lstrip("-").replace("-", "_"): value for key, value in options.items()}
    if isinstance(normalised.get("io_binding"), bool):  # YAML reads a bare on or off as true or false
        normalised["io_binding"] = "on" if normalised["io_binding"] else "off"
    return normalised


def _to_entry(options: dict[str, Any], number: int, path: Path) -> Entry:
    """Return a case's entry, taking `command`, `model`, `name` and `vs` out of its options."""
    command = str(options.pop("command", "run"))
    model = options.pop("model", ANY_SERVED if "url" in options else None)
    name = str(options.pop("name", model or f"case {number}"))
    changes = options.pop("vs", None) or []
    if not isinstance(changes, list):
        changes = [changes]
    if command not in _COMMANDS:
        raise UsageError(f"{path}, {name}: a suite has no command {command}. {suggestion(command, _COMMANDS)}")
    if not isinstance(model, str) or not all(isinstance(change, (str, dict)) for change in changes):
        raise UsageError(f"{path}, {name}: it needs one model, and vs takes OPTION=VALUE. Fix the file.")
    return Entry(
        name, command, _locate_model(model, path), options, [_locate_change(change, path) for change in changes]
    )


def _locate_model(model: str, suite: Path) -> str:
    """Return the model as a path from the suite's folder if its file lies there, and otherwise unchanged."""
    file = model.rpartition(":")[0] or model
    return str(suite.parent / model) if os.path.exists(suite.parent / file) else model


def _locate_change(change: str | dict[Any, Any], suite: Path) -> str | dict[str, Any]:
    """Return one item of `vs`, with any model in it looked for beside the suite."""
    if isinstance(change, str):
        return _MODEL_IN_CHANGE.sub(lambda match: shlex.quote(_locate_model(match[0], suite)), change)
    options = _normalise_options(change)
    if isinstance(options.get("model"), str):
        options["model"] = _locate_model(options["model"], suite)
    return options
