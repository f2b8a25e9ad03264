"""Finds every process that a worker has started, whatever session, parent or environment it has moved to.

A worker is marked with a number in a resource limit that Linux has long stopped enforcing. Limits are inherited
through fork and exec, and nothing has a reason to reset this one. The janitor runs this file without the package.
"""

from __future__ import annotations

import os
import resource
import signal

_RLIMIT_LOCKS = 10
_MIN_MARK = 1 << 61


def new_series() -> int:
    """Return a random number for one run. A worker's mark is that number plus its process id."""
    return _MIN_MARK + (int.from_bytes(os.urandom(4), "little") << 24)


def mark(pid: int, number: int) -> None:
    """Mark a process, and so all that it starts from now on, with a number. Only Linux can do that."""
    try:
        hard_limit = resource.prlimit(pid, _RLIMIT_LOCKS)[1]
        resource.prlimit(pid, _RLIMIT_LOCKS, (number, hard_limit))
    except (OSError, ValueError, AttributeError):  # it has ended, or this is not Linux
        pass


def mark_of(pid: int) -> int | None:
    """Return the number that a process is marked with, or None if it has no mark or cannot be asked."""
    try:
        number = resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    except (OSError, AttributeError):
        return None
    return number if _MIN_MARK <= number < 2 * _MIN_MARK else None


def marked_pids(numbers: set[int]) -> set[int]:
    """Return the id of each process that is marked with one of these numbers."""
    if not numbers or not hasattr(resource, "prlimit"):
        return set()
    return {int(name) for name in os.listdir("/proc") if name.isdigit() and mark_of(int(name)) in numbers}


def kill_marked(numbers: set[int]) -> None:
    """Kill every process that is marked with one of these numbers, and any that they start meanwhile."""
    killed: set[int] = set()
    while survivors := marked_pids(numbers) - killed:
        killed |= survivors
        for pid in survivors:
            try:  # noqa: SIM105
                os.kill(pid, signal.SIGKILL)
            except OSError:
                pass
