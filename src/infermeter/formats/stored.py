"""The measurements in a file that is about to be written."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import io
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from infermeter.core.spec.record import Comparison, Record
from infermeter.errors import UsageError
from infermeter.formats import native
from infermeter.formats.files import read_files
from infermeter.formats.reading.detection import Unknown, read

_SET_ASIDE = ".infermeter-replaced"
#: A larger file is more likely a model than results, and is not worth reading to find out.
_LARGEST_READ = 256 << 20
_OUR_VIEW = re.compile(rb"id,kind,name,status,|<!doctype html>.* - infermeter</title>", re.DOTALL)


def _measurements(record: Record) -> Counter[object]:
    """Other tools' results have no id that lasts, so they are known by their figures."""
    results = (
        repr([(name, each.value) for name, each in result.metrics.items()]) if result.source else result.id
        for result in record.results
    )
    # Any other comparison can be made again from its results.
    paired = (_pair(each) for each in record.comparisons if each.method != "saved")
    return Counter([*results, *paired])


def _pair(comparison: Comparison) -> tuple[str, str, str]:
    return comparison.baseline, comparison.candidate, comparison.metric


def would_lose(path: Path, content: bytes) -> bool:
    """Whether the file holds a measurement that this content does not."""
    if not path.is_file() or not os.access(path, os.R_OK) or (data := path.read_bytes()) == content or not data.strip():
        return False
    try:
        held = _measurements(read_files([path]))
    except UsageError as error:  # it may be of a later release, or of a tool that is not read
        return not isinstance(error, Unknown)
    with suppress(UsageError):
        held -= _measurements(read(content, str(path)))
    return bool(held)


def holds_results(path: Path) -> bool:
    """Return whether this is a file of results, ours or another tool's, or our own page or CSV of them."""
    with suppress(UsageError, OSError):
        with path.open("rb") as file:
            if _OUR_VIEW.match(file.read(4096)):
                return True
        return path.stat().st_size <= _LARGEST_READ and bool(read_files([path]).results)
    return False


def would_replace(path: Path, content: bytes) -> bool:
    """Return whether the file holds anything but this content."""
    return path.is_file() and os.access(path, os.R_OK) and path.stat().st_size > 0 and path.read_bytes() != content


def set_aside(path: Path) -> Path:
    """Keep a copy in a folder beside it, which git and `show FOLDER` pass over."""
    folder = path.parent / _SET_ASIDE
    folder.mkdir(exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    return Path(shutil.copy2(path, folder / f"{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}-{path.name}"))


def is_our_lines(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and native.is_lines(path.read_bytes())
    return False


@contextmanager
def locked(path: Path) -> Iterator[io.FileIO]:
    """With the lock that a run holds while it appends."""
    with io.FileIO(path, "r+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(errno.EBUSY, "a run is writing it") from None
        except OSError:
            pass  # a file system without locks
        yield file


def add_lines(file: io.FileIO, record: Record) -> list[str]:
    """Append what the file lacks, as a run does. It gives what the user must be told."""
    data = file.read()
    held = native.read_lines(data, str(file.name))
    lines = native.write_jsonl(_missing_from(held, record)).encode()
    rest = memoryview(b"\n" * (not data.endswith(b"\n")) + lines)
    try:
        while rest:
            rest = rest[file.write(rest) :]
    except OSError:
        file.truncate(len(data))
        raise
    return [f"{file.name} held other measurements, so it was added to."]


def _missing_from(held: Record, record: Record) -> Record:
    ids = {run.id for run in held.runs} | {result.id for result in held.results}
    judged = set(map(_pair, held.comparisons))
    return Record(
        [run for run in record.runs if run.id not in ids],
        [result for result in record.results if result.id not in ids],
        [each for each in record.comparisons if _pair(each) not in judged],
        [finding for finding in record.findings if finding not in held.findings],
    )
