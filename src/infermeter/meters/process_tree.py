"""The peak memory of a program and all that it starts. It is polled, so it takes a run of its own."""

from __future__ import annotations

import os
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from infermeter.meters.memory import sizes_in

_POLL_SECONDS, _FEWEST_POLLS = 0.001, 5


def _tree(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for file in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in file.read_text().split():
                yield from _tree(int(child))


def _together(pids: list[int]) -> int:
    """Pages that forks share count once, and so do libraries, as far as the largest user's cover the others'."""
    statuses = [sizes_in(pid, "status") for pid in pids]
    alone = max(status.get(b"VmHWM:", 0) for status in statuses)
    if len(pids) == 1:
        return alone
    shares = [sizes_in(pid, "smaps_rollup") for pid in pids]
    private = sum(share.get(b"Pss_Anon:", 0) + share.get(b"Pss_Shmem:", 0) for share in shares)
    return max(alone, private + max(status.get(b"RssFile:", 0) for status in statuses))


def held_by(pid: int) -> int:
    return _together(list(_tree(pid)))


def wait_watching(pid: int) -> tuple[int, int]:
    """A child's wait status, and the most bytes that its tree held at once: 0 if it ended too soon to tell."""
    peak = polls = 0
    while True:
        peak, polls = max(peak, held_by(pid)), polls + 1
        ended, status, usage = os.wait4(pid, os.WNOHANG)
        if ended:
            # The kernel's figure has any brief peak of one process. But it begins at our own size.
            exact, ours = usage.ru_maxrss, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            unit = 1 if sys.platform == "darwin" else 1024
            return status, max(peak, exact * unit) if exact > ours else peak * (polls >= _FEWEST_POLLS)
        time.sleep(_POLL_SECONDS)
