"""Refuses a problem that is too large to check on this machine, before its tensors are made."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from infermeter.core.text.digits import quantity
from infermeter.errors import Unsupported

# How many times its own size a tensor takes during a check, with its copies in float64 and in the candidate's process.
WEIGHT_COPIES = 6
INPUT_COPIES = 8
OUTPUT_COPIES = 10


class MemoryLimit:
    """Adds up what checking a problem will need. `sizes` are its constants, which a refusal names."""

    def __init__(self, free_bytes: int, sizes: dict[str, Any]) -> None:
        self._free_bytes = free_bytes
        self._sizes = sizes
        self._needed_bytes = 0

    def add(self, copies: int, size: int) -> None:
        """Count a tensor of this many bytes, and raise `Unsupported` if the memory will not do."""
        self._needed_bytes += copies * size
        if self._needed_bytes <= self._free_bytes:
            return
        sizes = ", ".join(f"{name}={value}" for name, value in self._sizes.items())
        raise Unsupported(
            f"Checking this problem needs {quantity(self._needed_bytes, 'B', 2)} of memory or more, and "
            f"{quantity(self._free_bytes, 'B', 2)} are free. Make it smaller with --set NAME=VALUE"
            + (f". It has {sizes}." if sizes else ".")
        )

    def counting(self, copies: int) -> AbstractContextManager[Any]:
        """Return a context that counts each tensor which torch makes from a shape."""
        if "torch" not in sys.modules:
            return nullcontext()
        from infermeter.workloads.check.worker.torch_modes import AllocationCounter

        return AllocationCounter(partial(self.add, copies))
