"""Unpacking gzip, by which a small file can stand for more than any reader gets through."""

from __future__ import annotations

import gzip
import io
import zlib

from infermeter.errors import UsageError
from infermeter.formats.reading.detection import read

GZIP = b"\x1f\x8b"
LARGEST_UNPACKED = 512 << 20
# A file is tried on its first part if it unpacks to over one of these sizes, and to over so many times its own.
_DOUBTFUL = {4 << 20: 100, 32 << 20: 20}
_TRIED = 1 << 20
_FEWEST_IN_TRIAL, _MOST_RESULTS = 16, 500_000


def unpacked(data: bytes, name: str) -> tuple[bytes, bool]:
    """And whether the file is whole. One that is cut short gives what it has."""
    found, is_whole = io.BytesIO(), True
    try:
        with gzip.open(io.BytesIO(data)) as file:
            while found.write(file.read1(1 << 20)):
                if found.tell() > LARGEST_UNPACKED:
                    told = f"{name} unpacks to over the limit of {LARGEST_UNPACKED >> 20} MiB."
                    raise UsageError(f"{told} Unpack it yourself.")
    except EOFError:
        is_whole = False
    except (gzip.BadGzipFile, zlib.error) as error:
        raise UsageError(f"{name} is a damaged gzip file ({error}). Restore it.") from None
    content = found.getvalue()
    if any(len(content) > max(size, times * len(data)) for size, times in _DOUBTFUL.items()):
        _try_first_part(content, name)
    return content, is_whole


def _try_first_part(content: bytes, name: str) -> None:
    try:
        count = sum(result.status == "ok" for result in read(content[:_TRIED], name).results)
    except UsageError:
        count = 0
    told = f"{name} unpacks to {len(content) >> 20} MiB"
    if count < _FEWEST_IN_TRIAL:
        raise UsageError(
            f"{told}, and the first of them holds {count} results. If the rest has more, unpack it yourself."
        )
    if count * len(content) // _TRIED > _MOST_RESULTS:
        raise UsageError(f"{told}, with over the limit of {_MOST_RESULTS:,} results. Unpack it yourself.")
