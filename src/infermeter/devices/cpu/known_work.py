"""Pieces of work whose cost is known, by which `doctor` tests the measuring on the CPU. They need no framework."""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable


def arithmetic(repeats: int = 1, copy: int = 0) -> Callable[[], int]:
    """Return a call that checksums a mebibyte `repeats` times. `copy` is ignored: it only makes an identical side."""
    data = bytes(range(256)) * 4096
    return lambda: max(zlib.adler32(data) for _ in range(repeats))


def spin(ms: float, witness: str) -> Callable[[], None]:
    """Return a call that busy-waits for `ms`, and appends its seconds by another clock to the file `witness`."""
    log = open(witness, "a", buffering=1)  # noqa: SIM115 - it lives as long as the worker

    def call() -> None:
        start = time.time()
        while (seconds := time.time() - start) < ms / 1e3:
            pass
        print(seconds, file=log)

    return call


def waits(ms: float, witness: str) -> Callable[[], None]:
    """Return a call that sleeps for `ms`, and appends its seconds by another clock to the file `witness`.

    It uses no CPU meanwhile, as when a library's own threads do the work.
    """
    log = open(witness, "a", buffering=1)  # noqa: SIM115

    def call() -> None:
        start = time.time()
        time.sleep(ms / 1e3)
        print(time.time() - start, file=log)

    return call


def holds(mb: int) -> Callable[[], int]:
    """Return a call that allocates `mb` megabytes, and frees them before it returns."""
    return lambda: len(b"\x01" * (mb * 10**6))
