"""Empties the CPU's caches, for `--cache cold`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

_UNKNOWN_CACHE_BYTES = 64 << 20
_BYTES_PER_UNIT = {"K": 1 << 10, "M": 1 << 20}


def _largest_cache_bytes() -> int:
    """Return the size of the largest cache that the first core reaches, or a guess where that is not reported."""
    sizes = []
    for file in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        text = file.read_text().strip()
        number, unit = text[:-1], text[-1:]
        if unit in _BYTES_PER_UNIT:
            sizes.append(int(number) * _BYTES_PER_UNIT[unit])
    return max(sizes, default=_UNKNOWN_CACHE_BYTES)


@cache
def _flush_buffer() -> bytearray:
    """Return a buffer twice as large as the largest cache. It holds no zero, so a search for one reads all of it."""
    return bytearray(b"\x01") * (2 * _largest_cache_bytes())


def cache_flusher() -> Callable[[], Any]:
    """Return a call that reads twice as much memory as the caches hold. A large write would go around them."""
    torch = sys.modules.get("torch")
    if torch:  # it reads with all its threads, each of which has caches of its own
        return torch.frombuffer(_flush_buffer(), dtype=torch.int64).sum  # type: ignore[no-any-return]
    return partial(_flush_buffer().find, b"\x00")
