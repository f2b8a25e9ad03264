"""This process's peak memory, from the kernel's high-water mark. Polling would miss short peaks."""

from __future__ import annotations

import sys
from contextlib import suppress


def reset_peak() -> None:
    """Forget the peaks of loading. Only Linux can; elsewhere the peak covers the process's whole life."""
    with suppress(OSError), open("/proc/self/clear_refs", "w") as file:
        file.write("5")


def peak() -> int:
    """The most bytes that have been resident."""
    with suppress(OSError), open("/proc/self/status", "rb") as file:
        for line in file:
            if line.startswith(b"VmHWM:"):
                return int(line.split()[1]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
