"""Pieces of work whose cost is known, by which `doctor` tests the measuring on the CPU. They need no framework."""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable


def arithmetic(repeats: int = 1, copy: int = 0) -> Callable[[], int]:
    """`copy` changes nothing. It makes an identical side."""
    data = bytes(range(256)) * 4096
    return lambda: max(zlib.adler32(data) for _ in range(repeats))


def spin(ms: float, witness: str) -> Callable[[], None]:
    """Each call appends to `witness` the seconds that it took by another clock."""
    log = open(witness, "a", buffering=1)  # noqa: SIM115 - it lives as long as the worker

    def call() -> None:
        start = time.time()
        while (seconds := time.time() - start) < ms / 1e3:
            pass
        print(seconds, file=log)

    return call


def waits(ms: float, witness: str) -> Callable[[], None]:
    """It uses no CPU meanwhile, as when a library's own threads do the work."""
    log = open(witness, "a", buffering=1)  # noqa: SIM115

    def call() -> None:
        start = time.time()
        time.sleep(ms / 1e3)
        print(time.time() - start, file=log)

    return call


def holds(mb: int) -> Callable[[], int]:
    """The memory is there only within the call."""
    return lambda: len(b"\x01" * (mb * 10**6))
