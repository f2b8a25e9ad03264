"""Emptying the caches, for `--cache cold`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

_UNKNOWN_CACHE = 64 << 20
_UNITS = {"K": 1 << 10, "M": 1 << 20}


def _last_level() -> int:
    """Bytes of the largest cache that this core reaches."""
    sizes = [file.read_text().strip() for file in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")]
    return max((int(size[:-1]) * _UNITS[size[-1]] for size in sizes if size[-1:] in _UNITS), default=_UNKNOWN_CACHE)


@cache
def _host_block() -> bytearray:
    return bytearray(b"\x01") * (2 * _last_level())


def cache_flusher() -> Callable[[], Any]:
    """Return a call that reads twice as much memory as the caches hold. A large write would go around them."""
    torch = sys.modules.get("torch")
    if torch:  # with all its threads, each of which has caches of its own
        return torch.frombuffer(_host_block(), dtype=torch.int64).sum  # type: ignore[no-any-return]
    return partial(_host_block().find, b"\x00")
