"""What other packages add through entry points."""

from __future__ import annotations

import glob
import os
import sys
from pathlib import Path
from typing import Any


def plugged_in(group: str) -> dict[str, Any]:
    """Name to entry point. Parsing those of every package would slow each command, so ours are searched for first."""
    files = (file for folder in sys.path for file in glob.glob(f"{glob.escape(folder or '.')}/*-info/entry_points.txt"))
    ours = [Path(file) for file in files if os.access(file, os.R_OK) and b"[infermeter." in Path(file).read_bytes()]
    if not ours:
        return {}
    from importlib import metadata

    points = (point for file in reversed(ours) for point in metadata.PathDistribution(file.parent).entry_points)
    return {point.name: point for point in points if point.group == f"infermeter.{group}"}
