"""Binding a process, and all that it forks, to cores and to a NUMA node's memory."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path

from infermeter.errors import UsageError

# The numbers of set_mempolicy and get_mempolicy, which glibc does not wrap.
_SYSTEM_CALLS = {"x86_64": (238, 239), "aarch64": (237, 236)}
_BIND = 2
_NODES = Path("/sys/devices/system/node")


def _numbers(text: str) -> set[int]:
    ranges = (each.partition("-") for each in re.findall(r"\d+(?:-\d+)?", text))
    return {number for first, _, last in ranges for number in range(int(first), int(last or first) + 1)}


def spelt(cpus: set[int]) -> str:
    firsts, lasts = (sorted(each for each in cpus if each + step not in cpus) for step in (-1, 1))
    return "+".join(str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts))


def bind(cpus: str | None, node: int | None) -> None:
    if not hasattr(os, "sched_setaffinity"):
        raise UsageError("Only Linux can bind a process to cores or a node. Leave --cpus and --numa-node out.")
    allowed = os.sched_getaffinity(0)
    if node is not None:
        if not (_NODES / f"node{node}").is_dir():
            nodes = spelt({int(each.name[4:]) for each in _NODES.glob("node[0-9]*")}) or "none"
            raise UsageError(f"There is no NUMA node {node}. This machine has: {nodes}.")
        allowed &= _numbers((_NODES / f"node{node}" / "cpulist").read_text())
        _bind_memory(node)
    wanted = _numbers(cpus) if cpus else allowed
    if not wanted or wanted - allowed:
        raise UsageError(
            f"--cpus {cpus or 'of that node'} names cores that cannot be used. Choose from {spelt(allowed)}."
        )
    os.sched_setaffinity(0, wanted)


def _bind_memory(node: int) -> None:
    import ctypes

    calls, mode = _SYSTEM_CALLS.get(platform.machine()), ctypes.c_int()
    library, mask = ctypes.CDLL(None, use_errno=True), (ctypes.c_ulong * (node // 64 + 2))()
    mask[node // 64] = 1 << node % 64
    if calls and not library.syscall(calls[0], _BIND, mask, ctypes.c_ulong(64 * len(mask))):
        library.syscall(calls[1], ctypes.byref(mode), None, ctypes.c_ulong(0), None, ctypes.c_ulong(0))
    if mode.value != _BIND:
        cause = os.strerror(ctypes.get_errno()) if calls else "its system call is not known here"
        raise UsageError(
            f"Memory cannot be bound to node {node}: {cause}. A container needs CAP_SYS_NICE; or use --cpus."
        )
