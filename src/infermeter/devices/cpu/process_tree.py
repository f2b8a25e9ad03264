"""A program with all the processes that it starts: whether any is still running, and their peak memory."""

from __future__ import annotations

import os
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from infermeter.devices.cpu.memory import MAXRSS_UNIT_BYTES, read_proc_sizes

_POLL_SECONDS = 0.001
#: A peak that was polled no more often than this is not trusted.
_TOO_FEW_POLLS = 5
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


def _with_descendants(pid: int) -> Iterator[int]:
    """Yield this process id, and then those of all its descendants."""
    yield pid
    with suppress(OSError):
        for file in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in file.read_text().split():
                yield from _with_descendants(int(child))


def _combined_bytes(pids: list[int]) -> int:
    """Return the bytes that these processes hold together, or the highest peak of any one of them if that is more.

    Pages that forks share count once. So do libraries, as far as those of the largest user cover the others'.
    """
    statuses = [read_proc_sizes(pid, "status") for pid in pids]
    highest_peak = max((status.get(b"VmHWM:", 0) for status in statuses), default=0)
    if len(pids) <= 1:
        return highest_peak
    rollups = [read_proc_sizes(pid, "smaps_rollup") for pid in pids]
    private_bytes = sum(rollup.get(b"Pss_Anon:", 0) + rollup.get(b"Pss_Shmem:", 0) for rollup in rollups)
    library_bytes = max(status.get(b"RssFile:", 0) for status in statuses)
    return max(highest_peak, private_bytes + library_bytes)


def bytes_held_by(pid: int) -> int:
    """Return the bytes that a process and all its descendants hold together."""
    return _combined_bytes(list(_with_descendants(pid)))


def wait_watching(pid: int) -> tuple[int, int]:
    """Wait for all children, and return the wait status of `pid` and the most bytes that they held at once.

    The memory is polled, so this takes a run of its own. It is 0 if the children ended too soon to tell.
    """
    status = polled_peak = polls = kernel_peak = 0
    while True:
        descendants = list(_with_descendants(os.getpid()))[1:]
        polled_peak = max(polled_peak, _combined_bytes(descendants))
        polls += 1
        try:
            ended_pid, ended_status, usage = os.wait4(-1, os.WNOHANG)
        except ChildProcessError:
            break
        if ended_pid == pid:
            status = ended_status
        if ended_pid:
            kernel_peak = max(kernel_peak, usage.ru_maxrss)
        else:
            time.sleep(_POLL_SECONDS)
    # The kernel's figure has any brief peak of one process. But it begins at our own size.
    if kernel_peak > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
        return status, max(polled_peak, kernel_peak * MAXRSS_UNIT_BYTES)
    if polls <= _TOO_FEW_POLLS:
        return status, 0
    return status, polled_peak
