"""Finds out whether a call computes on the host all the while. Only such a call stops when its process does."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

_CLOCK_FUNCTIONS = {time.time, time.time_ns, time.monotonic, time.monotonic_ns, time.perf_counter, time.perf_counter_ns}
_ACCELERATOR_FILES = ("/dev/nvidia", "/dev/kfd", "/dev/dri", "/dev/accel", "/dev/dxg", "/dev/neuron", "/dev/vfio")
#: A call that reads a clock more often than this is taken for a busy wait.
_MAX_CLOCK_READS = 50
#: About what a profile hook costs each time that it is called.
_SECONDS_PER_PROFILE_EVENT = 4e-7
_STEAL_FIELD = 8  # of the first line of /proc/stat


class ThreadTime(NamedTuple):
    """The seconds that a thread has run, and those that it has waited for a core."""

    running: float = 0.0
    waiting: float = 0.0


def thread_times() -> dict[str, ThreadTime]:
    """Return the times of each thread of this process. There are none where the kernel does not report them."""
    times = {}
    with suppress(OSError, IndexError):
        # A virtual machine's host may take a core away. That is a wait for a core too, though no thread's.
        times["host"] = ThreadTime(waiting=_stolen_seconds())
        for thread in os.listdir("/proc/self/task"):
            with suppress(OSError), open(f"/proc/self/task/{thread}/schedstat", "rb", buffering=0) as file:
                running_ns, waiting_ns = file.read().split()[:2]
                times[thread] = ThreadTime(int(running_ns) / 1e9, int(waiting_ns) / 1e9)
    return times


def _stolen_seconds() -> float:
    """Return this process's share, by its number of threads, of the CPU time that a hypervisor has taken away."""
    with open("/proc/stat", "rb") as file:
        machine_seconds = int(file.readline().split()[_STEAL_FIELD]) / os.sysconf("SC_CLK_TCK")
    cores_per_thread = (os.cpu_count() or 1) / len(os.listdir("/proc/self/task"))
    return machine_seconds / max(1.0, cores_per_thread)


def busy_seconds_since(before: dict[str, ThreadTime]) -> tuple[float, float]:
    """Return the busy seconds of the busiest thread, and of all threads, since `thread_times` gave `before`.

    Any thread's wait for a core counts in both, as the others may be waiting for that thread.
    """
    running = []
    waiting = []
    for thread, now in thread_times().items():
        earlier = before.get(thread, ThreadTime())
        running.append(now.running - earlier.running)
        waiting.append(now.waiting - earlier.waiting)
    return max(running, default=0.0) + sum(waiting), sum(running) + sum(waiting)


def holds_accelerator() -> bool:
    """Return whether this process has an accelerator open. Waiting for one often spins, which looks like computing."""
    return has_open_file(_ACCELERATOR_FILES)


def has_open_file(prefixes: tuple[str, ...]) -> bool:
    """Return whether this process has a file open whose path begins with one of these. Only Linux reports that."""
    with suppress(OSError):
        for descriptor in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                if os.readlink(f"/proc/self/fd/{descriptor}").startswith(prefixes):
                    return True
    return False


def watch_clock_reads(call: Callable[[], Any]) -> tuple[bool, float]:
    """Make the call. Return whether it kept reading a clock, as a busy wait does, and the seconds that this cost."""
    reads = events = 0

    def count_event(frame: Any, event: str, function: Any) -> None:
        nonlocal reads, events
        events += 1
        if event == "c_call" and getattr(function, "__module__", None) == "time" and function in _CLOCK_FUNCTIONS:
            reads += 1
            if reads > _MAX_CLOCK_READS:
                sys.setprofile(previous_hook)

    previous_hook = sys.getprofile()
    sys.setprofile(count_event)
    try:
        call()
    finally:
        sys.setprofile(previous_hook)
    return reads > _MAX_CLOCK_READS, events * _SECONDS_PER_PROFILE_EVENT
