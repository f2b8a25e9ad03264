"""`infermeter cache`."""

import time
from typing import TYPE_CHECKING

import typer

from infermeter.cli.output import print_page
from infermeter.core.text.digits import quantity
from infermeter.report.page import Line, Section, Table

if TYPE_CHECKING:
    from infermeter.core.exchange.cache import Cache

app = typer.Typer(rich_markup_mode=None)


def _cache() -> "Cache":
    from infermeter.core.exchange.cache import Cache
    from infermeter.core.processes.workspace import cache_folder

    return Cache(cache_folder(), cache_folder() / "staging")


@app.callback(invoke_without_command=True)
def _default(context: typer.Context) -> None:
    """List or clear cached exports and compiled code.

    INFERMETER_CACHE moves the cache.
    """
    if context.invoked_subcommand is None:
        list_entries()


@app.command("list")
def list_entries() -> None:
    """List the entries with their paths, oldest first."""
    cache = _cache()
    entries = [(entry, entry.size()) for entry in cache.entries()]
    rows = [
        [
            entry.folder.name.rpartition("-")[0],
            quantity(size, "B"),
            time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.created)),
            entry.label,
            str(entry.folder),
        ]
        for entry, size in entries
    ]
    header = ["kind", "size", "made", "for", "path"]
    section: Section = [Table(header, rows, [""] * len(rows), 1, ("for", "path"))] if rows else []
    total = quantity(sum(size for _, size in entries), "B")
    print_page([[*section, Line(f"{len(entries)} entries, {total}, in {cache.root}")]])


@app.command()
def clear() -> None:
    """Remove every entry that is not being built."""
    cache = _cache()
    entries = [(entry, entry.size()) for entry in cache.entries()]
    removed = [size for entry, size in entries if cache.remove(entry)]
    busy = f" {len(entries) - len(removed)} are in use, and stay." if len(removed) < len(entries) else ""
    print_page([[Line(f"Removed {len(removed)} entries, {quantity(sum(removed), 'B')}.{busy}")]])
