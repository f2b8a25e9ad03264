"""Keeps each measurement in a file as it happens, so that `--resume` can go on from there."""

from __future__ import annotations

import errno
import fcntl
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from infermeter.core.processes.workspace import cache_folder
from infermeter.core.spec.record import Record
from infermeter.errors import UsageError
from infermeter.formats import native

FOLDER = Path(".infermeter")
_MAX_STEM_CHARACTERS = 60
_GROUP_KEY = re.compile(rb'"group": ?"(\w+)"')


def choose_path(model: str, group_keys: Sequence[str], resume: bool) -> Path:
    """Return a path for a new journal of a model. With `resume`, prefer the newest that has any of these groups."""
    folder = _journal_folder()
    stem = _file_stem(model)
    if resume:
        earlier = _newest_with_any(group_keys, folder, stem)
        if earlier:
            return earlier
    with suppress(OSError):  # opening the file says what is wrong
        folder.mkdir(parents=True)
        (folder / ".gitignore").write_text("*\n")
    return folder / f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}.jsonl"


def _journal_folder() -> Path:
    """Return `.infermeter/` if it can be written or made, and else a folder in the cache."""
    nearest = FOLDER if FOLDER.exists() else Path(".")
    if os.access(nearest, os.W_OK):
        return FOLDER
    return cache_folder() / "results"


def _file_stem(model: str) -> str:
    """Return the last part of a model's name, shortened and made safe for a file name."""
    _, _, name = model.rstrip("/").rpartition("/")
    safe_name = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip("-.")
    return safe_name[:_MAX_STEM_CHARACTERS] or "run"


def _newest_with_any(group_keys: Sequence[str], folder: Path, stem: str) -> Path | None:
    """Return the newest journal of this stem in a folder that holds any of these groups, or None."""
    wanted = {key.encode() for key in group_keys}
    for path in sorted(folder.glob(f"{stem}-*.jsonl"), key=os.path.getmtime, reverse=True):
        with suppress(OSError):
            if wanted.intersection(_GROUP_KEY.findall(path.read_bytes())):
                return path
    return None


def latest_by_group(record: Record) -> dict[str, Record]:
    """Split a journal's record by group key. Of a group that was measured several times, keep only the latest."""
    runs_by_id = {run.id: run for run in record.runs}
    records_by_key: dict[str, Record] = {}
    records_by_result_id: dict[str, Record] = {}
    for result in record.results:
        if not result.group:
            continue
        begins_measurement = not result.side and not result.parent
        if begins_measurement:
            runs = [runs_by_id[result.run]] if result.run in runs_by_id else []
            records_by_key[result.group] = Record(runs)
        group_record = records_by_key.setdefault(result.group, Record())
        group_record.results.append(result)
        records_by_result_id[result.id] = group_record
    for comparison in record.comparisons:
        if comparison.candidate in records_by_result_id:
            records_by_result_id[comparison.candidate].comparisons.append(comparison)
    return records_by_key


class Journal:
    """A file that whole groups are appended to. If the disk fills up, measuring goes on, and `error` says so."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.error: OSError | None = None
        self._descriptor: int | None = None
        self._is_new = not os.path.lexists(path)

    def open(self) -> Record:
        """Open and lock the file for this run, and return what it holds already."""
        try:
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise UsageError(
                    f"Results cannot be kept in {self.path}: {error.strerror}. Give a writable -o FILE.jsonl."
                ) from None
            self.error = error
            return Record()
        if not self.path.is_file():  # such as a pipe, which can only be written to
            return Record()
        self._lock(self._descriptor)
        return self._read_and_repair(self._descriptor)

    def _lock(self, descriptor: int) -> None:
        """Lock the file until it is closed, or raise `UsageError` if another run has locked it."""
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"Another run is writing {self.path}. Wait for it, or give another -o.") from None
        except OSError:
            pass  # a file system without locks

    def _read_and_repair(self, descriptor: int) -> Record:
        """Return the file's whole groups. Cut off any that was left half written, and end the last line."""
        content = self.path.read_bytes()
        intact_bytes, record = native.read_whole_groups(content, str(self.path))
        if intact_bytes < len(content):
            os.ftruncate(descriptor, intact_bytes)
        intact = content[:intact_bytes]
        if intact and not intact.endswith(b"\n"):
            os.write(descriptor, b"\n")
        return record

    def append(self, record: Record) -> None:
        """Write a record through to the disk. If that fails, take back what was written of it, and set `error`."""
        if self._descriptor is None or self.error:
            return
        remaining = memoryview(native.write_jsonl(record).encode())
        size_before = os.fstat(self._descriptor).st_size
        try:
            while remaining:
                written_bytes = os.write(self._descriptor, remaining)
                remaining = remaining[written_bytes:]
            if self.path.is_file():
                os.fsync(self._descriptor)
        except OSError as error:
            self.error = error
            with suppress(OSError):
                os.ftruncate(self._descriptor, size_before)

    def close(self) -> None:
        """Close the file. Remove it if this run made it and has left it empty."""
        if self._descriptor is None:
            return
        is_empty = self.path.is_file() and os.fstat(self._descriptor).st_size == 0
        os.close(self._descriptor)
        self._descriptor = None
        if is_empty and self._is_new:
            self.path.unlink(missing_ok=True)
