"""The machine as the controller sees it: its limits, its free memory and how busy it is."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
_NO_LIMIT = 1 << 60


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's control group and those above it, under version 1 or 2."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, names, path = line.split(":", 2)
            if not names or controller in names.split(","):
                group = Path(path.lstrip("/"))
                yield from (CGROUPS / names / folder for folder in (group, *group.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in whichever of these files exist. `max` and -1, which mean no limit, give none."""
    words: list[str] = []
    for name in names:
        with suppress(OSError):
            words += (folder / name).read_text().split()
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def cpu_limit() -> float | None:
    """The container's quota, in cores."""
    found = (_numbers(f, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for f in _cgroup_folders("cpu"))
    return min((numbers[0] / numbers[1] for numbers in found if len(numbers) == 2), default=None)


def _memory_limits() -> Iterator[tuple[int, Path]]:
    for folder in _cgroup_folders("memory"):
        for limit in _numbers(folder, "memory.max", "memory.limit_in_bytes"):
            if limit < _NO_LIMIT:
                yield limit, folder


def memory_limit() -> int | None:
    return min((limit for limit, _ in _memory_limits()), default=None)


def total_memory() -> int:
    return min(psutil.virtual_memory().total, memory_limit() or _NO_LIMIT)


def free_memory() -> int:
    """Bytes that can be had without swapping, on the machine and in the container."""
    free = [psutil.virtual_memory().available]
    for limit, folder in _memory_limits():
        with suppress(OSError, KeyError, ValueError):
            words = (folder / "memory.stat").read_text().split()
            stat = dict(zip(words[::2], words[1::2]))
            prefix = "total_" if "total_inactive_file" in stat else ""
            reclaimable = int(stat[f"{prefix}inactive_file"]) + int(stat[f"{prefix}active_file"])
            free += [limit - used + reclaimable for used in _numbers(folder, "memory.current", "memory.usage_in_bytes")]
    return min(free)


def oom_kills() -> int:
    """How many processes the kernel has killed for want of memory."""
    with suppress(OSError):
        _, found, rest = Path("/proc/vmstat").read_text().partition("\noom_kill ")
        if found:
            return int(rest.split(maxsplit=1)[0])
    return 0


def usable_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _performance_cores() -> int | None:
    """Of Apple silicon. A call that is spread over its efficiency cores too waits for those."""
    if sys.platform == "darwin":
        import subprocess

        with suppress(OSError, ValueError):
            return int(subprocess.run(["sysctl", "-n", "hw.perflevel0.physicalcpu"], capture_output=True).stdout)
    return None


@cache
def default_threads() -> int:
    """The physical cores that this process may use."""
    physical = _performance_cores() or psutil.cpu_count(logical=False) or 1
    return max(1, min(physical, len(usable_cpus()), math.floor(cpu_limit() or physical)))


def busy_seconds() -> float:
    """CPU time that anyone has used on our cores, a hypervisor's other guests included."""
    times = psutil.cpu_times(percpu=True)
    ours = [times[cpu] for cpu in usable_cpus() if cpu < len(times)]
    return float(sum(t.user + t.nice + t.system + getattr(t, "steal", 0.0) for t in ours))
