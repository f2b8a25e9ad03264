"""Finds the threads that a runtime has really started, where the system reports them."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from pathlib import Path

_MAX_WAIT_SECONDS = 0.25
_POLL_SECONDS = 0.001


def threads_named(part: str) -> set[int]:
    """Return the ids of this process's other threads whose name contains `part`.

    A new thread has its parent's name until it gets to run, so such threads are briefly waited for.
    """
    deadline = time.monotonic() + _MAX_WAIT_SECONDS
    while True:
        threads = _names_and_states()
        this_thread = threads.pop(threading.get_native_id(), None)
        if this_thread not in threads.values() or time.monotonic() > deadline:
            return {thread for thread, (name, _) in threads.items() if part in name}
        time.sleep(_POLL_SECONDS)


def _names_and_states() -> dict[int, tuple[str, str]]:
    """Return the name and the scheduler's state, such as `R`, of each thread of this process, by its id."""
    threads = {}
    for file in Path("/proc/self/task").glob("*/stat"):
        with suppress(OSError):  # The thread has ended.
            name, _, fields = file.read_text(errors="replace").partition("(")[2].rpartition(") ")
            threads[int(file.parent.name)] = name, fields[:1]
    return threads
