"""What other packages add through entry points."""

from __future__ import annotations

from typing import Any


def plugged_in(group: str) -> dict[str, Any]:
    """Name to entry point. Reading them all is slow, so ask only for a name that is not built in."""
    from importlib import metadata

    points = (point for each in metadata.distributions() for point in each.entry_points)
    return {point.name: point for point in points if point.group == f"infermeter.{group}"}
