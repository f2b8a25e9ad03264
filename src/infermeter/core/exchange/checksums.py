"""Tells whether a file still holds what it did. It is read again only if its times have changed."""

from __future__ import annotations

import zlib
from pathlib import Path

_READ_BYTES = 1 << 20


def _times(file: Path) -> list[int]:
    """Return when a file's content and its status last changed, in nanoseconds."""
    status = file.stat()
    return [status.st_mtime_ns, status.st_ctime_ns]


def _checksum(file: Path) -> int:
    """Return the CRC-32 of a file's content."""
    checksum = 0
    with open(file, "rb") as stream:
        while block := stream.read(_READ_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum


def fingerprint(file: Path) -> list[int]:
    """Return a file's checksum and its times, for `is_intact` to compare with later."""
    return [_checksum(file), *_times(file)]


def is_intact(file: Path, stored_fingerprint: list[int]) -> bool:
    """Return whether a file has the content that it had when its `fingerprint` was taken."""
    # A copy, as CI restores one, has other times and is intact all the same.
    return _times(file) == stored_fingerprint[1:] or _checksum(file) == stored_fingerprint[0]
