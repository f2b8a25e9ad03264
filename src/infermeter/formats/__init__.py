"""File formats, by name. Others can add a writer under the entry point group `infermeter.formats`."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

from infermeter.case import Case
from infermeter.effort import PLAIN_VIEW, View
from infermeter.errors import UsageError, suggestion
from infermeter.plugins import plugged_in
from infermeter.record import Record

Writer = Callable[[Record], str]

# Name to module, function and extensions.
_WRITERS = {
    "table": ("table", "write", (".txt",)),
    "json": ("native", "write_json", (".json",)),
    "jsonl": ("native", "write_jsonl", (".jsonl",)),
    "csv": ("csv", "write", (".csv",)),
    "markdown": ("markdown", "write", (".md", ".markdown")),
    "html": ("html", "write", (".html", ".htm")),
    "chrome-trace": ("chrome_trace", "write", ()),
    "ort-e2e": ("ort_e2e", "write", ()),
}
NAMES = tuple(_WRITERS)


def writer(name: str, view: View = PLAIN_VIEW) -> Writer:
    if name in _WRITERS:
        module, function, _ = _WRITERS[name]
        write = getattr(importlib.import_module(f"infermeter.formats.{module}"), function)
        return cast(Writer, partial(write, view=view) if "view" in inspect.signature(write).parameters else write)
    others = plugged_in("formats")
    if name not in others:
        raise UsageError(f"There is no format {name}. {suggestion(name, [*_WRITERS, *others])}")
    return cast(Writer, others[name].load())


def losses(name: str, record: Record) -> list[str]:
    """What this format cannot hold of the record, for the user to be told."""
    return list(_optional(name, "losses")(record))


def check_expressible(name: str, cases: list[Case]) -> None:
    """Raise `UsageError` now, and not after the measuring, if the format cannot hold these cases."""
    _optional(name, "check")(cases)


def _optional(name: str, function: str) -> Callable[[Any], Any]:
    module = importlib.import_module(f"infermeter.formats.{_WRITERS[name][0]}") if name in _WRITERS else None
    return getattr(module, function, lambda given: ())


def choose_format(name: str | None, path: Path | None) -> str:
    """The format that was named, or else the one that the file's extension stands for."""
    if name is None and path is not None:
        name = next((each for each, (_, _, ends) in _WRITERS.items() if path.suffix.lower() in ends), None)
        if name is None and path.suffix:
            known = [end for _, _, ends in _WRITERS.values() for end in ends]
            raise UsageError(
                f"{path.name} has no known extension, so it needs --format. {suggestion(path.suffix, known)}"
            )
    writer(name or "table")
    return name or "table"
