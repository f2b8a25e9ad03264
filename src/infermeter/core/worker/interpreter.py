"""Describes the interpreter under test, and what it has installed."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

_METADATA_FOLDER = re.compile(r"(.+?)-(\d[^-]*)(?:-py[\d.]+)?\.(?:dist|egg)-info")


def describe_interpreter() -> dict[str, Any]:
    """Return this Python's version, implementation and path, and the version of each package that it has."""
    return {
        "python": {
            "version": sys.version.split()[0],
            "implementation": sys.implementation.name,
            "executable": sys.executable,
        },
        "packages": _package_versions(),
    }


def _package_versions() -> dict[str, str]:
    """Return the version of each installed package, sorted by name.

    Folder names give the versions, as reading each package's metadata takes a hundred times as long.
    """
    versions: dict[str, str] = {}
    for folder in sys.path:
        if not (os.path.isdir(folder) and os.access(folder, os.R_OK)):
            continue
        for entry in os.listdir(folder):
            if match := _METADATA_FOLDER.fullmatch(entry):
                package = re.sub(r"[_.]+", "-", match[1]).lower()
                versions.setdefault(package, match[2])
    return dict(sorted(versions.items()))
