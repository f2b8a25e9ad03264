"""Binds a process, and all that it forks, to cores and to a NUMA node's memory."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path

from infermeter.errors import UsageError

#: The numbers of the system calls set_mempolicy and get_mempolicy, which glibc does not wrap.
_MEMPOLICY_CALLS = {"x86_64": (238, 239), "aarch64": (237, 236)}
_MPOL_BIND = 2
_BITS_PER_WORD = 64
_NODES_FOLDER = Path("/sys/devices/system/node")


def _parse_ranges(text: str) -> set[int]:
    """Return the numbers in a list of ranges, such as `0-3,8` or `0-3+8`."""
    numbers: set[int] = set()
    for first, last in re.findall(r"(\d+)(?:-(\d+))?", text):
        numbers.update(range(int(first), int(last or first) + 1))
    return numbers


def format_ranges(numbers: set[int]) -> str:
    """Return the numbers as ranges in the form that `--cpus` takes, such as `0-3+8`."""
    firsts = sorted(number for number in numbers if number - 1 not in numbers)
    lasts = sorted(number for number in numbers if number + 1 not in numbers)
    return "+".join(str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts))


def bind(cpus: str | None, node: int | None) -> None:
    """Bind this process to these cores, and to this NUMA node's cores and memory. Raise `UsageError` if it cannot."""
    if not hasattr(os, "sched_setaffinity"):
        raise UsageError("Only Linux can bind a process to cores or a node. Leave --cpus and --numa-node out.")
    allowed = os.sched_getaffinity(0)
    if node is not None:
        allowed &= _cores_of_node(node)
        _bind_memory(node)
    wanted = _parse_ranges(cpus) if cpus else allowed
    if not wanted or wanted - allowed:
        raise UsageError(
            f"--cpus {cpus or 'of that node'} names cores that cannot be used. Choose from {format_ranges(allowed)}."
        )
    os.sched_setaffinity(0, wanted)


def _cores_of_node(node: int) -> set[int]:
    """Return the cores of a NUMA node, or raise `UsageError` if there is no such node."""
    folder = _NODES_FOLDER / f"node{node}"
    if not folder.is_dir():
        nodes = {int(path.name.removeprefix("node")) for path in _NODES_FOLDER.glob("node[0-9]*")}
        raise UsageError(f"There is no NUMA node {node}. This machine has: {format_ranges(nodes) or 'none'}.")
    return _parse_ranges((folder / "cpulist").read_text())


def _bind_memory(node: int) -> None:
    """Let this process allocate only from a NUMA node. Raise `UsageError` unless the kernel confirms that."""
    import ctypes

    cause = "its system call is not known here"
    if platform.machine() in _MEMPOLICY_CALLS:
        set_mempolicy, get_mempolicy = _MEMPOLICY_CALLS[platform.machine()]
        libc = ctypes.CDLL(None, use_errno=True)
        word, bit = divmod(node, _BITS_PER_WORD)
        mask = (ctypes.c_ulong * (word + 2))()
        mask[word] = 1 << bit
        policy = ctypes.c_int()
        if libc.syscall(set_mempolicy, _MPOL_BIND, mask, ctypes.c_ulong(_BITS_PER_WORD * len(mask))) == 0:
            libc.syscall(get_mempolicy, ctypes.byref(policy), None, ctypes.c_ulong(0), None, ctypes.c_ulong(0))
        if policy.value == _MPOL_BIND:
            return
        cause = os.strerror(ctypes.get_errno())
    raise UsageError(f"Memory cannot be bound to node {node}: {cause}. A container needs CAP_SYS_NICE; or use --cpus.")
