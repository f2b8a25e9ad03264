"""A process's peak memory, from the kernel's high-water mark. Polling would miss short peaks."""

from __future__ import annotations

import sys
from contextlib import suppress


def reset_peak(pid: int | None = None) -> None:
    """Forget the peaks of loading. Only Linux can; elsewhere the peak covers the process's whole life."""
    with suppress(OSError), open(f"/proc/{pid or 'self'}/clear_refs", "w") as file:
        file.write("5")


def peak(pid: int | None = None) -> int:
    """The most bytes that have been resident, in this process or another; 0 where there is no telling."""
    with suppress(OSError), open(f"/proc/{pid or 'self'}/status", "rb") as file:
        for line in file:
            if line.startswith(b"VmHWM:"):
                return int(line.split()[1]) * 1024
    if pid:
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
