"""A fixed piece of work that needs no framework, by which `doctor` gauges the machine's noise."""

from __future__ import annotations

import zlib
from collections.abc import Callable


def arithmetic() -> Callable[[], int]:
    data = bytes(range(256)) * 4096
    return lambda: zlib.adler32(data)
