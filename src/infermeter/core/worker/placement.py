"""Reads and sets the core that a block runs on.

Cores differ in speed, above all in a virtual machine, and a process tends to stay on its own. Two
sides on two cores would keep that difference for a whole round. So each block starts on the core where
the one before it ended. Nothing is pinned: the scheduler may still move it away from a busy core.
"""

from __future__ import annotations

import os
from contextlib import suppress

_CORE_FIELD = 36  # of /proc/PID/stat, counted from the end of the program's name


def current_core() -> int | None:
    """Return the core that this thread last ran on, or None outside Linux."""
    with suppress(OSError), open("/proc/thread-self/stat", "rb", buffering=0) as file:
        return int(file.read().rpartition(b")")[2].split()[_CORE_FIELD])
    return None


def move_to(core: int) -> None:
    """Move this thread to a core, without pinning it there. Only Linux reports a core, so only there is this called."""
    allowed = os.sched_getaffinity(0)
    if core in allowed:
        with suppress(OSError):
            os.sched_setaffinity(0, {core})
            os.sched_setaffinity(0, allowed)
