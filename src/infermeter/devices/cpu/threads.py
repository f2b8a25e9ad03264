"""The threads that a runtime has really started, where the system tells."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from pathlib import Path

_PATIENCE = 0.25


def threads_named(part: str) -> set[int]:
    """A new thread has its parent's name until it gets to run, so such threads are waited for."""
    end = time.monotonic() + _PATIENCE
    while True:
        found = _names_and_states()
        own = found.pop(threading.get_native_id(), None)
        if own not in found.values() or time.monotonic() > end:
            return {thread for thread, (name, _) in found.items() if part in name}
        time.sleep(0.001)


def _names_and_states() -> dict[int, tuple[str, str]]:
    found = {}
    for file in Path("/proc/self/task").glob("*/stat"):
        with suppress(OSError):  # The thread has ended.
            name, _, rest = file.read_text(errors="replace").partition("(")[2].rpartition(") ")
            found[int(file.parent.name)] = name, rest[:1]
    return found
