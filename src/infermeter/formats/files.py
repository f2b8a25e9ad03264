"""Reading and writing the user's files, with one clear line for whatever goes wrong."""

from __future__ import annotations

import codecs
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from infermeter.errors import UsageError, suggestion
from infermeter.formats import native
from infermeter.record import Record

LARGEST_FILE = 2 << 30


def read_files(paths: Iterable[Path]) -> Record:
    """Files, folders of them, or `-` for standard input, as one record. What two files share counts once."""
    records = [native.read(_as_utf8(_bytes(file)), str(file)) for path in paths for file in _files(path)]
    if len(records) == 1:
        return records[0]
    return Record(
        list({run.id: run for record in records for run in record.runs}.values()),
        list({result.id: result for record in records for result in record.results}.values()),
        list({(c.baseline, c.candidate, c.metric): c for record in records for c in record.comparisons}.values()),
        [finding for record in records for finding in record.findings],
    )


def _files(path: Path) -> Iterator[Path]:
    if not os.path.isdir(path):
        yield path
        return
    files = sorted((file for file in path.glob("*.json*") if file.stat().st_size), key=os.path.getmtime)
    if not files:
        raise UsageError(f"{path} holds no .jsonl or .json file. Give a file that infermeter wrote.")
    yield from files


def _bytes(path: Path) -> bytes:
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read()
        elif path.stat().st_size > LARGEST_FILE:
            raise UsageError(f"{path} is over the limit of {LARGEST_FILE >> 30} GiB. Split it by lines.")
        else:
            data = path.read_bytes()
    except FileNotFoundError:
        near = [each.name for each in path.parent.glob("*.json*")]
        raise UsageError(
            f"There is no file {path}. {suggestion(path.name, near[:200]) if near else 'Check the path.'}"
        ) from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    if not data.strip():
        raise UsageError(f"{path} is empty. Give a file that holds results.")
    return data


def _as_utf8(data: bytes) -> bytes:
    """PowerShell's `>` writes UTF-16, and some editors add a mark."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def check_writable(path: Path) -> None:
    """Fail now, and not after the measuring."""
    if not os.path.isdir(path.parent):
        raise UsageError(f"{path} cannot be written: there is no folder {path.parent}. Create it, or give another -o.")
    existed = os.path.lexists(path)
    try:
        if not path.is_fifo():  # opening one would wait for its reader, and closing would end that
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666))
        if not existed:
            path.unlink()
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}. Give another -o.") from None


def write_file(path: Path, text: str) -> None:
    """A file that is there already stays whole if the write fails."""
    data = text.encode(errors="backslashreplace")
    if path.is_symlink() or (path.exists() and not path.is_file()) or not os.access(path.parent, os.W_OK):
        path.write_bytes(data)
        return
    draft = path.with_name(f".{os.urandom(4).hex()}.part")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
