"""Tells whether a file still holds what it did. It is read again only if its times have changed."""

from __future__ import annotations

import zlib
from pathlib import Path


def _times(file: Path) -> list[int]:
    stat = file.stat()
    return [stat.st_mtime_ns, stat.st_ctime_ns]


def _checksum(file: Path) -> int:
    checksum = 0
    with open(file, "rb") as stream:
        while block := stream.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def seal(file: Path) -> list[int]:
    return [_checksum(file), *_times(file)]


def is_intact(file: Path, sealed: list[int]) -> bool:
    """A copy, as CI restores one, has other times and is intact all the same."""
    return _times(file) == sealed[1:] or _checksum(file) == sealed[0]
