"""What the interpreter under test is, and what it has installed."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

_INSTALLED = re.compile(r"(.+?)-(\d[^-]*)(?:-py[\d.]+)?\.(?:dist|egg)-info")


def describe_interpreter() -> dict[str, Any]:
    """Folder names give the versions. Reading each package's metadata takes a hundred times as long."""
    packages: dict[str, str] = {}
    for folder in sys.path:
        for name in os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else ():
            if found := _INSTALLED.fullmatch(name):
                packages.setdefault(re.sub(r"[_.]+", "-", found[1]).lower(), found[2])
    return {
        "python": {
            "version": sys.version.split()[0],
            "implementation": sys.implementation.name,
            "executable": sys.executable,
        },
        "packages": dict(sorted(packages.items())),
    }
