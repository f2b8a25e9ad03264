"""File formats, by name. Others can add a writer under the entry point group `infermeter.formats`.

A writer takes the record, and by name the `view` and the `existing` text of its file if it wants them. Its module may
also have `losses(record, name)`, `check(cases)`, `completed(case)`, and `files(record, name, view)` to fill a folder.
`reading.detection` lists the readers.
"""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from infermeter.core.spec.plugins import plugged_in
from infermeter.core.spec.record import Record
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.errors import UsageError, suggestion

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

Writer = Callable[[Record], "str | bytes"]

# Name to module, function and extensions.
_WRITERS: dict[str, tuple[str, str, tuple[str, ...]]] = {
    "table": ("table", "write", (".txt",)),
    "json": ("native", "write_json", (".json",)),
    "jsonl": ("native", "write_jsonl", (".jsonl",)),
    "summary": ("summary", "write", ()),
    "csv": ("csv", "write", (".csv",)),
    "markdown": ("markdown", "write", (".md", ".markdown")),
    "html": ("html", "write", (".html", ".htm")),
    **{kind: ("pictures", f"write_{kind}", (f".{kind}",)) for kind in ("svg", "png")},
    "chrome-trace": ("chrome_trace", "write", ()),
    "optimum-benchmark": ("optimum.writing", "write", ()),
    **{f"optimum-benchmark-{form}": ("optimum.writing", f"write_{form}", ()) for form in ("report", "flat", "csv")},
    "openxla": ("openxla", "write", ()),
    "openxla-new": ("openxla", "write_new", ()),
    "deeppool": ("deeppool.writing", "write", ()),
    **{f"deeppool-{layout}": ("deeppool.writing", f"write_{layout}", ()) for layout in "abc"},
    "deeppool-d": ("deeppool.writing", "write_d", (".prof",)),
    "ort-e2e": ("ort_e2e", "write", ()),
    "operator-benchmark": ("operator_benchmark.log", "write", ()),
    **{f"operator-benchmark-{form}": ("operator_benchmark.tables", f"write_{form}", ()) for form in ("csv", "json")},
    "github-action-benchmark": ("dashboards", "write_smaller", ()),
    "github-action-benchmark-bigger": ("dashboards", "write_bigger", ()),
    "bencher": ("dashboards", "write_bencher", ()),
}
NAMES = tuple(_WRITERS)
_MOST_LOSSES = 10


def writer(name: str, view: View = PLAIN_VIEW, existing: Callable[[], str] = str) -> Writer:
    if name in _WRITERS:
        write = feature(name, _WRITERS[name][1])
        wanted = inspect.signature(write).parameters
        more = {
            **({"view": view} if "view" in wanted else {}),
            **({"existing": existing()} if "existing" in wanted else {}),
        }
        return cast(Writer, partial(write, **more))
    others = plugged_in("formats")
    if name not in others:
        raise UsageError(f"There is no format {name}. {suggestion(name, [*_WRITERS, *others])}")
    return cast(Writer, others[name].load())


def feature(name: str, function: str) -> Any:
    """A function of the format's module, or None."""
    module = importlib.import_module(f"infermeter.formats.{_WRITERS[name][0]}") if name in _WRITERS else None
    return getattr(module, function, None)


def losses(name: str, record: Record) -> list[str]:
    """What this format cannot hold of the record, for the user to be told."""
    if not (tell := feature(name, "losses")):
        return []
    told: list[str] = tell(record, name)
    told += ["The format has no place for verdicts."] * bool(record.comparisons and name != "html")
    return (
        told
        if len(told) <= _MOST_LOSSES
        else [*told[: _MOST_LOSSES - 2], f"{len(told) - _MOST_LOSSES + 1} more like these.", told[-1]]
    )


def check_expressible(name: str, cases: list[Case]) -> None:
    """Raise `UsageError` now, and not after the measuring, if the format cannot hold these cases."""
    if check := feature(name, "check"):
        check(cases)


def choose_format(name: str | None, path: Path | None) -> str:
    """The format that was named, in the form that the file's extension asks for; or else the extension's own."""
    suffix = path.suffix.lower() if path else ""
    if name is None and path is not None:
        name = next((each for each, (_, _, ends) in _WRITERS.items() if suffix in ends), None)
        if name is None and suffix:
            known = [end for _, _, ends in _WRITERS.values() for end in ends]
            raise UsageError(f"{path.name} has no known extension, so it needs --format. {suggestion(suffix, known)}")
    if suffix in (".csv", ".json") and f"{name}-{suffix[1:]}" in _WRITERS:
        name = f"{name}-{suffix[1:]}"
    writer(name or "table")
    return name or "table"
