"""Finds what other packages add through entry points."""

from __future__ import annotations

import glob
import os
import sys
from pathlib import Path
from typing import Any


def plugged_in(group: str) -> dict[str, Any]:
    """Return the installed entry points of `infermeter.GROUP`, by name. Of two with one name, `sys.path` decides."""
    files = _entry_point_files()
    if not files:
        return {}
    from importlib import metadata

    entry_points = {}
    for file in reversed(files):
        for entry_point in metadata.PathDistribution(file.parent).entry_points:
            if entry_point.group == f"infermeter.{group}":
                entry_points[entry_point.name] = entry_point
    return entry_points


def _entry_point_files() -> list[Path]:
    """Return the installed `entry_points.txt` files that have a group of infermeter's, in the order of `sys.path`.

    They are searched as bytes, because parsing those of every package would slow each command.
    """
    files = []
    for folder in sys.path:
        for file in glob.glob(f"{glob.escape(folder or '.')}/*-info/entry_points.txt"):
            if os.access(file, os.R_OK) and b"[infermeter." in Path(file).read_bytes():
                files.append(Path(file))
    return files
