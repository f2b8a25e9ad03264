"""A worker's peak memory, from the kernel's high-water marks. Polling alone would miss short peaks."""

from __future__ import annotations

import os
import resource
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from infermeter.devices.cpu import child_processes

#: What is in the command line of Inductor's compilers. It keeps them running, and they are no part of a call.
_COMPILER_COMMAND = b"compile_worker"
_POLL_SECONDS = 0.001
#: Writing this to /proc/PID/clear_refs resets a process's high-water mark.
_RESET_PEAK_COMMAND = "5"
#: The unit of `ru_maxrss`.
MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
_child_faults_at_reset = 0


def _read_proc_file(pid: int | str, name: str) -> bytes:
    """Return the contents of /proc/PID/NAME, or nothing if it cannot be read."""
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
    return b""


def read_proc_sizes(pid: int | str, name: str) -> dict[bytes, int]:
    """Return the sizes that /proc/PID/NAME lists, in bytes, by a label such as `VmRSS:`."""
    lines = (line.split() for line in _read_proc_file(pid, name).splitlines())
    return {words[0]: int(words[1]) * 1024 for words in lines if words[2:] == [b"kB"]}


def _descendants() -> set[int]:
    """Return the id of each living process that this worker has started, directly or not."""
    mark = child_processes.mark_of(os.getpid())
    if not mark:
        return set()
    return child_processes.marked_pids({mark}) - {os.getpid()}


def _faults_of_ended_children() -> int:
    """Return the page faults of all children that have ended. The count grows whenever another one ends."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def reset_peak(pid: int | None = None) -> None:
    """Reset the peak memory of the process `pid`, or else of this process and its descendants.

    Only Linux can. Elsewhere the peak covers the process's whole life, loading included.
    """
    global _child_faults_at_reset
    _child_faults_at_reset = _faults_of_ended_children()
    processes: list[int | str] = [pid] if pid else ["self", *_descendants()]
    for process in processes:
        with suppress(OSError), open(f"/proc/{process}/clear_refs", "w") as file:
            file.write(_RESET_PEAK_COMMAND)


def _peak_of_child(pid: int) -> int:
    """Return a child's peak bytes, less the pages that it shares, as a fork does with its parent."""
    child = read_proc_sizes(pid, "status")
    parent = read_proc_sizes("self", "status")
    if b"VmHWM:" not in child or _COMPILER_COMMAND in _read_proc_file(pid, "cmdline"):
        return 0
    if child[b"VmSize:"] == parent[b"VmSize:"] and abs(child[b"VmRSS:"] / parent[b"VmRSS:"] - 1) < 0.01:
        return 0  # between vfork and exec, its memory is ours
    shared_bytes = shared_pages(pid)
    if not shared_bytes:  # any living process shares some, so these could not be read
        return 0
    return max(0, child[b"VmHWM:"] - shared_bytes)


def shared_pages(pid: int) -> int:
    """Return the resident bytes of a process that another process maps too, or 0 if that cannot be read."""
    sizes = read_proc_sizes(pid, "smaps_rollup")
    return sizes.get(b"Shared_Clean:", 0) + sizes.get(b"Shared_Dirty:", 0)


def peak_bytes(pid: int | None = None) -> int:
    """Return the peak resident bytes of the process `pid`, or else of this process and its living descendants.

    It is 0 if that cannot be read.
    """
    high_water_mark = read_proc_sizes(pid or "self", "status").get(b"VmHWM:")
    if pid:
        return high_water_mark or 0
    if high_water_mark is None:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_UNIT_BYTES
    return high_water_mark + sum(map(_peak_of_child, _descendants()))


def peak_with_brief_children(call: Callable[[], object]) -> int:
    """Return this process's peak bytes, counting children that live only during a call.

    A child's high-water mark ends with it. So if any has ended since the reset, one more call is made and polled.
    """
    peaks = [peak_bytes()]
    if _faults_of_ended_children() == _child_faults_at_reset:
        return peaks[0]
    call_ended = threading.Event()

    def poll() -> None:
        while not call_ended.wait(_POLL_SECONDS):
            peaks.append(peak_bytes())

    poller = threading.Thread(target=poll, daemon=True)
    poller.start()
    try:
        call()
    finally:
        call_ended.set()
        poller.join()
    return max(peaks)


def private_bytes(pid: int | None = None) -> int:
    """Return a process's resident bytes that no file backs, which is where a leak shows; 0 if they cannot be read."""
    with suppress(OSError), open(f"/proc/{pid or 'self'}/statm", "rb", buffering=0) as file:
        _, resident_pages, file_pages = map(int, file.read().split()[:3])
        return (resident_pages - file_pages) * os.sysconf("SC_PAGE_SIZE")
    return 0
