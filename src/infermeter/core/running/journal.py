"""The file that keeps each measurement as it happens, and that `--resume` goes on from."""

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


def _stem(model: str) -> str:
    return re.sub(r"[^\w.-]+", "-", model.rstrip("/").rpartition("/")[2], flags=re.ASCII).strip("-.")[:60] or "run"


def choose_path(model: str, groups: Sequence[str], resume: bool) -> Path:
    """A new file in `.infermeter/`; to resume, the newest one that has any of these groups."""
    folder = FOLDER if os.access(FOLDER if FOLDER.exists() else ".", os.W_OK) else cache_folder() / "results"
    if resume:
        wanted = {group.encode() for group in groups}
        for path in sorted(folder.glob(f"{_stem(model)}-*.jsonl"), key=os.path.getmtime, reverse=True):
            with suppress(OSError):
                if wanted.intersection(re.findall(rb'"group": ?"(\w+)"', path.read_bytes())):
                    return path
    with suppress(OSError):  # opening the file says what is wrong
        folder.mkdir(parents=True)
        (folder / ".gitignore").write_text("*\n")
    return folder / f"{_stem(model)}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}.jsonl"


class Journal:
    """Appends whole groups. If the disk fills up, measuring goes on, and `error` says so."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.error: OSError | None = None
        self._file: int | None = None
        self._is_new = not os.path.lexists(path)

    def open(self) -> Record:
        """Take the file for this run, and give what it holds already."""
        try:
            self._file = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise UsageError(
                    f"Results cannot be kept in {self.path}: {error.strerror}. Give a writable -o FILE.jsonl."
                ) from None
            self.error = error
            return Record()
        if not self.path.is_file():
            return Record()
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"Another run is writing {self.path}. Wait for it, or give another -o.") from None
        except OSError:
            pass  # a file system without locks
        data = self.path.read_bytes()
        whole, record = native.read_whole_groups(data, str(self.path))
        if whole < len(data):
            os.ftruncate(self._file, whole)
        if data[:whole] and not data[:whole].endswith(b"\n"):
            os.write(self._file, b"\n")
        return record

    def append(self, record: Record) -> None:
        if self._file is None or self.error:
            return
        data = memoryview(native.write_jsonl(record).encode())
        size = os.fstat(self._file).st_size
        try:
            while data:
                data = data[os.write(self._file, data) :]
            if self.path.is_file():
                os.fsync(self._file)
        except OSError as error:
            self.error = error
            with suppress(OSError):
                os.ftruncate(self._file, size)

    def close(self) -> None:
        if self._file is not None:
            unused = self.path.is_file() and not os.fstat(self._file).st_size
            os.close(self._file)
            self._file = None
            if unused and self._is_new:
                self.path.unlink(missing_ok=True)
