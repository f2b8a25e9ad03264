"""A program with all the processes that it starts: whether any is still running, and their peak memory."""

from __future__ import annotations

import os
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from infermeter.devices.cpu.memory import sizes_in

_POLL_SECONDS, _FEWEST_POLLS = 0.001, 5
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans(enabled: bool) -> None:
    """Set whether descendants that lose their parent become children of this process. Only Linux can do that."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, int(enabled), 0, 0, 0)


def has_running_children() -> bool:
    """Reap the children that have exited, and return whether any other is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _tree(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for file in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in file.read_text().split():
                yield from _tree(int(child))


def _together(pids: list[int]) -> int:
    """Pages that forks share count once, and so do libraries, as far as the largest user's cover the others'."""
    statuses = [sizes_in(pid, "status") for pid in pids]
    alone = max((status.get(b"VmHWM:", 0) for status in statuses), default=0)
    if len(pids) <= 1:
        return alone
    shares = [sizes_in(pid, "smaps_rollup") for pid in pids]
    private = sum(share.get(b"Pss_Anon:", 0) + share.get(b"Pss_Shmem:", 0) for share in shares)
    return max(alone, private + max(status.get(b"RssFile:", 0) for status in statuses))


def held_by(pid: int) -> int:
    return _together(list(_tree(pid)))


def wait_watching(pid: int) -> tuple[int, int]:
    """Wait for all children, and return the wait status of `pid` and the most bytes that they held at once.

    The memory is polled, so this takes a run of its own. It is 0 if the children ended too soon to tell.
    """
    status = polled_peak = polls = kernel_peak = 0
    while True:
        descendants = list(_tree(os.getpid()))[1:]
        polled_peak = max(polled_peak, _together(descendants))
        polls += 1
        try:
            ended, ended_status, usage = os.wait4(-1, os.WNOHANG)
        except ChildProcessError:
            break
        if ended == pid:
            status = ended_status
        if ended:
            kernel_peak = max(kernel_peak, usage.ru_maxrss)
        else:
            time.sleep(_POLL_SECONDS)
    # The kernel's figure has any brief peak of one process. But it begins at our own size.
    if kernel_peak > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
        unit = 1 if sys.platform == "darwin" else 1024
        return status, max(polled_peak, kernel_peak * unit)
    return status, polled_peak if polls > _FEWEST_POLLS else 0
