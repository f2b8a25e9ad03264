"""Finds every process that a worker has started, whatever session, parent or environment it has moved to.

A worker is marked with a number in a resource limit that Linux has long stopped enforcing. Limits are inherited
through fork and exec, and nothing has a reason to reset this one. The janitor runs this file without the package.
"""

from __future__ import annotations

import os
import resource
import signal

_RLIMIT_LOCKS = 10
_LEAST_MARK = 1 << 61


def new_series() -> int:
    """A random number, to which a worker's id is added to make its mark."""
    return _LEAST_MARK + (int.from_bytes(os.urandom(4), "little") << 24)


def mark(pid: int, number: int) -> None:
    try:  # noqa: SIM105 - the janitor imports as little as it can
        resource.prlimit(pid, _RLIMIT_LOCKS, (number, resource.prlimit(pid, _RLIMIT_LOCKS)[1]))
    except (OSError, ValueError, AttributeError):  # it has ended, or this is not Linux
        pass


def mark_of(pid: int) -> int | None:
    try:
        number = resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    except (OSError, AttributeError):
        return None
    return number if _LEAST_MARK <= number < 2 * _LEAST_MARK else None


def marked(numbers: set[int]) -> set[int]:
    names = os.listdir("/proc") if numbers and hasattr(resource, "prlimit") else []
    return {int(name) for name in names if name.isdigit() and mark_of(int(name)) in numbers}


def end(numbers: set[int]) -> None:
    """It looks again, as one may start another meanwhile."""
    ended: set[int] = set()
    while found := marked(numbers) - ended:
        ended |= found
        for pid in found:
            try:  # noqa: SIM105
                os.kill(pid, signal.SIGKILL)
            except OSError:
                pass
