"""Whether a call computes on the host all the while. Only such a call stands still when its process is stopped."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_CLOCKS = {getattr(time, name + end) for name in ("time", "monotonic", "perf_counter") for end in ("", "_ns")}
_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri", "/dev/accel", "/dev/dxg", "/dev/neuron", "/dev/vfio")
_FEW_READS = 50
_SECONDS_AN_EVENT = 4e-7

#: For each thread, the seconds that it has run, and those that it has waited for a core.
Threads = dict[str, tuple[float, float]]


def threads() -> Threads:
    """Empty where the kernel does not tell, as outside Linux."""
    found = {}
    with suppress(OSError, IndexError):
        with open("/proc/stat", "rb") as totals:
            # A virtual machine's host may take a core away. That is a wait for a core too, though no thread's.
            stolen = int(totals.readline().split()[8]) / os.sysconf("SC_CLK_TCK")
        found["host"] = 0.0, stolen / max(1.0, (os.cpu_count() or 1) / len(os.listdir("/proc/self/task")))
        for thread in os.listdir("/proc/self/task"):
            with suppress(OSError), open(f"/proc/self/task/{thread}/schedstat", "rb", buffering=0) as file:
                ran, waited = file.read().split()[:2]
                found[thread] = int(ran) / 1e9, int(waited) / 1e9
    return found


def busy_since(before: Threads) -> tuple[float, float]:
    """The seconds of the busiest thread, and of all threads. Waiting for a core counts, as others may wait for it."""
    spans = [
        (ran - before.get(thread, (0, 0))[0], waited - before.get(thread, (0, 0))[1])
        for thread, (ran, waited) in threads().items()
    ]
    queued = sum(waited for _, waited in spans)
    return max((ran for ran, _ in spans), default=0.0) + queued, sum(ran for ran, _ in spans) + queued


def holds_device() -> bool:
    """Waiting for a GPU often spins, which would pass for computing."""
    with suppress(OSError):
        for descriptor in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                if os.readlink(f"/proc/self/fd/{descriptor}").startswith(_DEVICES):
                    return True
    return False


def watch_clocks(call: Callable[[], Any]) -> tuple[bool, float]:
    """Make the call. Whether it kept reading a clock, as a busy wait does; and about the seconds that watching cost."""
    reads = events = 0

    def watch(frame: Any, event: str, function: Any) -> None:
        nonlocal reads, events
        events += 1
        if event == "c_call" and getattr(function, "__module__", None) == "time" and function in _CLOCKS:
            reads += 1
            if reads > _FEW_READS:
                sys.setprofile(usual)

    usual = sys.getprofile()
    sys.setprofile(watch)
    try:
        call()
    finally:
        sys.setprofile(usual)
    return reads > _FEW_READS, events * _SECONDS_AN_EVENT
