"""A worker's peak memory, from the kernel's high-water marks. Polling alone would miss short peaks."""

from __future__ import annotations

import os
import resource
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from infermeter.devices.cpu import child_processes as offspring

# Inductor keeps its compilers running. They are no part of a call.
_COMPILER = b"compile_worker"
_POLL_SECONDS = 0.001
_faults_at_reset = 0


def _read(pid: int | str, name: str) -> bytes:
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
    return b""


def sizes_in(pid: int | str, name: str) -> dict[bytes, int]:
    lines = (line.split() for line in _read(pid, name).splitlines())
    return {words[0]: int(words[1]) * 1024 for words in lines if words[2:] == [b"kB"]}


def _children() -> set[int]:
    own = offspring.mark_of(os.getpid())
    return offspring.marked({own} if own else set()) - {os.getpid()}


def _ended_faults() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def reset_peak(pid: int | None = None) -> None:
    """Forget the peaks of loading. Only Linux can; elsewhere the peak covers the process's whole life."""
    global _faults_at_reset
    _faults_at_reset = _ended_faults()
    for each in [pid] if pid else ["self", *_children()]:
        with suppress(OSError), open(f"/proc/{each}/clear_refs", "w") as file:
            file.write("5")


def _peak_of_child(pid: int) -> int:
    """Less the pages that it shares, as a fork does with its parent."""
    status, ours = sizes_in(pid, "status"), sizes_in("self", "status")
    if b"VmHWM:" not in status or _COMPILER in _read(pid, "cmdline"):
        return 0
    if status[b"VmSize:"] == ours[b"VmSize:"] and abs(status[b"VmRSS:"] / ours[b"VmRSS:"] - 1) < 0.01:
        return 0  # between vfork and exec, its memory is ours
    return max(0, status[b"VmHWM:"] - shared) if (shared := shared_pages(pid)) else 0


def shared_pages(pid: int) -> int:
    """The resident bytes that another process maps too; 0 where there is no telling."""
    pages = sizes_in(pid, "smaps_rollup")
    return pages.get(b"Shared_Clean:", 0) + pages.get(b"Shared_Dirty:", 0)


def peak(pid: int | None = None) -> int:
    """The most bytes that have been resident: in this process and its living children, or else in another.

    It is 0 where there is no telling.
    """
    own = sizes_in(pid or "self", "status").get(b"VmHWM:")
    if pid:
        return own or 0
    if own is None:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return own + sum(map(_peak_of_child, _children()))


def peak_with_brief_children(call: Callable[[], object]) -> int:
    """Where children have ended since the reset, their marks went with them. One more call is then watched."""
    peaks, done = [peak()], threading.Event()
    if _ended_faults() == _faults_at_reset:
        return peaks[0]

    def watch() -> None:
        while not done.wait(_POLL_SECONDS):
            peaks.append(peak())

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        call()
    finally:
        done.set()
        watcher.join()
    return max(peaks)


def private(pid: int | None = None) -> int:
    """The resident bytes that no file backs, which is where a leak shows; 0 where there is no telling."""
    with suppress(OSError), open(f"/proc/{pid or 'self'}/statm", "rb", buffering=0) as file:
        _, resident, backed = map(int, file.read().split()[:3])
        return (resident - backed) * os.sysconf("SC_PAGE_SIZE")
    return 0
