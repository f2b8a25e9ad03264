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
#: Version 1 of control groups spells "no limit" as a number above this.
_UNLIMITED_BYTES = 1 << 60


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's control group and of those above it, under version 1 or 2."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                yield from (CGROUPS / controllers / folder for folder in (group, *group.parents))


def _read_numbers(folder: Path, *file_names: str) -> list[int]:
    """Return the numbers in whichever of these files exist, or none if one says `max` or -1, which mean no limit."""
    words: list[str] = []
    for name in file_names:
        with suppress(OSError):
            words += (folder / name).read_text().split()
    if not all(word.isdigit() for word in words):
        return []
    return [int(word) for word in words]


def cpu_limit() -> float | None:
    """Return the container's CPU quota in cores, or None if it has none."""
    limits = []
    for folder in _cgroup_folders("cpu"):
        numbers = _read_numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(numbers) == 2:
            quota, period = numbers
            limits.append(quota / period)
    return min(limits, default=None)


def _memory_limits() -> Iterator[tuple[int, Path]]:
    """Yield each memory limit that applies to this process, in bytes, with the folder of its control group."""
    for folder in _cgroup_folders("memory"):
        for limit in _read_numbers(folder, "memory.max", "memory.limit_in_bytes"):
            if limit < _UNLIMITED_BYTES:
                yield limit, folder


def memory_limit() -> int | None:
    """Return the container's memory limit in bytes, or None if it has none."""
    return min((limit for limit, _ in _memory_limits()), default=None)


def total_memory() -> int:
    """Return the bytes of the machine's memory, or the container's limit if that is lower."""
    return min(psutil.virtual_memory().total, memory_limit() or _UNLIMITED_BYTES)


def free_memory() -> int:
    """Return the bytes that can be had without swapping, both on the machine and in the container."""
    free_bytes = [psutil.virtual_memory().available]
    for limit, folder in _memory_limits():
        with suppress(OSError, KeyError, ValueError):
            reclaimable = _page_cache_bytes(folder)
            for used in _read_numbers(folder, "memory.current", "memory.usage_in_bytes"):
                free_bytes.append(limit - used + reclaimable)
    return min(free_bytes)


def _page_cache_bytes(cgroup_folder: Path) -> int:
    """Return the bytes of cached files in a control group. They count as used, but the kernel can take them back."""
    words = (cgroup_folder / "memory.stat").read_text().split()
    statistics = dict(zip(words[::2], words[1::2]))
    prefix = "total_" if "total_inactive_file" in statistics else ""
    return int(statistics[f"{prefix}inactive_file"]) + int(statistics[f"{prefix}active_file"])


def oom_kills() -> int:
    """Return how many processes the kernel has killed for lack of memory, or 0 if it does not report that."""
    with suppress(OSError):
        _, label, rest = Path("/proc/vmstat").read_text().partition("\noom_kill ")
        if label:
            return int(rest.split(maxsplit=1)[0])
    return 0


def usable_cpus() -> list[int]:
    """Return the number of each logical CPU that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _apple_performance_cores() -> int | None:
    """Return how many performance cores Apple silicon has, or None on any other machine."""
    if sys.platform == "darwin":
        import subprocess

        with suppress(OSError, ValueError):
            return int(subprocess.run(["sysctl", "-n", "hw.perflevel0.physicalcpu"], capture_output=True).stdout)
    return None


@cache
def default_threads() -> int:
    """Return the default for `--threads`: the number of physical cores that this process may use."""
    # A call that is spread over efficiency cores too would wait for those.
    physical_cores = _apple_performance_cores() or psutil.cpu_count(logical=False) or 1
    quota_cores = math.floor(cpu_limit() or physical_cores)
    return max(1, min(physical_cores, len(usable_cpus()), quota_cores))


def busy_seconds() -> float:
    """Return the CPU time that anyone has used on our cores so far, a hypervisor's other guests included."""
    all_cores = psutil.cpu_times(percpu=True)
    our_cores = [all_cores[cpu] for cpu in usable_cpus() if cpu < len(all_cores)]
    return float(sum(core.user + core.nice + core.system + getattr(core, "steal", 0.0) for core in our_cores))
