"""The process that does a call's work, whose memory and CPU time are reported: the worker, or a child of it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress

from infermeter.core.worker.placement import current_core
from infermeter.devices.cpu import memory, process_tree


class WorkProcess:
    """The worker's own process. A workload whose work is done elsewhere overrides it."""

    #: Whether the calls compute in the worker itself, so that stopping or profiling the worker reaches them.
    is_the_worker = True

    def reset_peak_memory(self) -> None:
        """Forget the peak so far, such as that of loading."""
        memory.reset_peak()

    def peak_memory(self) -> int:
        """Return the most bytes that have been resident since the last reset."""
        return memory.peak_bytes()

    def final_peak_memory(self, peak_so_far: int, extra_call: Callable[[], object] | None) -> int:
        """Return the peak to report once the timing is over. `extra_call` makes one more call, if that is allowed."""
        if extra_call is None:
            return peak_so_far
        return max(peak_so_far, memory.peak_with_brief_children(extra_call))

    def private_memory(self) -> int:
        """Return the resident bytes that no file backs, which is where a leak shows."""
        return memory.private_bytes()

    def core(self) -> int | None:
        """Return the core that the work last ran on, if that is known."""
        return current_core()

    def cpu_seconds(self) -> float:
        """Return the CPU time used so far, that of children which have ended included."""
        times = os.times()
        return time.process_time() + times.children_user + times.children_system


class ChildServer(WorkProcess):
    """A server that the worker has started and sends requests to."""

    is_the_worker = False

    def __init__(self, pid: int) -> None:
        self._pid = pid

    def reset_peak_memory(self) -> None:
        """Forget the server's peak so far."""
        memory.reset_peak(self._pid)

    def peak_memory(self) -> int:
        """Return the most bytes that the server's first process has held since the last reset."""
        return memory.peak_bytes(self._pid)

    def final_peak_memory(self, peak_so_far: int, extra_call: Callable[[], object] | None) -> int:
        """Return the bytes that all the server's processes hold together."""
        return process_tree.bytes_held_by(self._pid)

    def private_memory(self) -> int:
        """Return the server's resident bytes that no file backs."""
        return memory.private_bytes(self._pid)

    def core(self) -> None:
        """Return None, as a server's threads go where they like."""

    def cpu_seconds(self) -> float:
        """Return the CPU time of the worker and the server together."""
        server_seconds = 0.0
        with suppress(OSError), open(f"/proc/{self._pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            user_ticks, system_ticks = int(fields[11]), int(fields[12])
            server_seconds = (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")
        return super().cpu_seconds() + server_seconds
