"""File formats, by name. A plug-in can add a writer under the entry point group `infermeter.formats`.

`writers` lists the formats that can be written, and `reading.readers` those that can be read.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, cast

from infermeter.core.spec.plugins import plugged_in
from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.errors import UsageError, suggestion
from infermeter.formats.writers import FORMAT_BY_EXTENSION, LOADERS, load_format

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

Writer = Callable[[Record], "str | bytes"]

NAMES = tuple(LOADERS)
_MAX_LOSSES_SHOWN = 10


def writer(name: str, view: View = PLAIN_VIEW, read_existing: Callable[[], str] = lambda: "") -> Writer:
    """Return the function that writes a record in the named format, which is built in or comes from a plug-in.

    `read_existing` returns the present text of the output file. Only a format that appends to its file calls it.
    """
    if format := load_format(name):
        write = format.write
        return lambda record: write(record, view, read_existing)
    plugins = plugged_in("formats")
    if name not in plugins:
        raise UsageError(f"There is no format {name}. {suggestion(name, [*NAMES, *plugins])}")
    return cast(Writer, plugins[name].load())


def losses(name: str, record: Record) -> list[str]:
    """Return warnings about the parts of the record that the named format cannot hold. A long list is shortened."""
    format = load_format(name)
    if format is None or format.losses is None:
        return []
    messages = format.losses(record, name)
    if record.comparisons and not format.holds_verdicts:
        messages.append("The format has no place for verdicts.")
    if len(messages) <= _MAX_LOSSES_SHOWN:
        return messages
    first = messages[: _MAX_LOSSES_SHOWN - 2]
    omitted = len(messages) - len(first) - 1
    return [*first, f"{omitted} more like these.", messages[-1]]


def check_expressible(name: str, cases: list[Case]) -> None:
    """Raise `UsageError` if the named format cannot hold these cases, so that a command fails before it measures."""
    format = load_format(name)
    if format and format.check_cases:
        format.check_cases(cases)


def case_completer(name: str) -> Callable[[Case], Case] | None:
    """Return the function that turns on the options that the named format needs in a case, or None if it needs none."""
    format = load_format(name)
    return format.complete_case if format else None


def choose_format(name: str | None, path: Path | None) -> str:
    """Return the format to write, from `--format` and the output file's extension. The default is `table`.

    A tool's name with a `.csv` or `.json` file picks that form of the tool's output, if it has one.
    """
    suffix = path.suffix.lower() if path else ""
    if name is None and path and suffix:
        if suffix not in FORMAT_BY_EXTENSION:
            hint = suggestion(suffix, list(FORMAT_BY_EXTENSION))
            raise UsageError(f"{path.name} has no known extension, so it needs --format. {hint}")
        name = FORMAT_BY_EXTENSION[suffix]
    if suffix in (".csv", ".json") and f"{name}-{suffix[1:]}" in NAMES:
        name = f"{name}-{suffix[1:]}"
    name = name or "table"
    writer(name)  # raises if there is no such format
    return name
