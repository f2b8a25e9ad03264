"""The command `cache`, which lists or clears cached exports and compiled code."""

import time
from typing import TYPE_CHECKING

import typer

from infermeter.cli.output import print_page
from infermeter.core.text.digits import quantity
from infermeter.report.page import Line, Section, Table

if TYPE_CHECKING:
    from infermeter.core.exchange.cache import Cache

app = typer.Typer(rich_markup_mode=None)


def _open_cache() -> "Cache":
    """Return the user's cache."""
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
    cache = _open_cache()
    rows = []
    total_bytes = 0
    for entry in cache.entries():
        kind = entry.folder.name.rpartition("-")[0]
        size = entry.size()
        created = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.created))
        rows.append([kind, quantity(size, "B"), created, entry.label, str(entry.folder)])
        total_bytes += size
    section: Section = []
    if rows:
        section.append(Table(["kind", "size", "made", "for", "path"], rows, [""] * len(rows), 1, ("for", "path")))
    section.append(Line(f"{len(rows)} entries, {quantity(total_bytes, 'B')}, in {cache.root}"))
    print_page([section])


@app.command()
def clear() -> None:
    """Remove every entry that is not being built."""
    cache = _open_cache()
    removed_sizes = []
    busy_count = 0
    for entry in cache.entries():
        size = entry.size()
        if cache.remove(entry):
            removed_sizes.append(size)
        else:
            busy_count += 1
    message = f"Removed {len(removed_sizes)} entries, {quantity(sum(removed_sizes), 'B')}."
    if busy_count:
        message += f" {busy_count} are in use, and stay."
    print_page([[Line(message)]])
