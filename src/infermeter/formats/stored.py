"""Protecting the measurements in a file that is about to be written."""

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
from infermeter.formats.reading.detection import NoResultsError, read

_BACKUP_FOLDER = ".infermeter-replaced"
#: A larger file is more likely a model than results, and is not worth reading to find out.
_MAX_INSPECTED_BYTES = 256 << 20
_HEAD_BYTES = 4096
#: This matches the start of our CSV and of our page, which are only views of a record.
_REPORT_START = re.compile(rb"id,kind,name,status,|<!doctype html>.* - infermeter</title>", re.DOTALL)


def _measurement_keys(record: Record) -> Counter[object]:
    """Count a record's results and comparisons, by keys that stay the same when it is written and read again."""
    keys: Counter[object] = Counter()
    for result in record.results:
        if result.source:  # another tool's result has no lasting id, so its figures identify it
            keys[repr([(name, metric.value) for name, metric in result.metrics.items()])] += 1
        else:
            keys[result.id] += 1
    # A comparison of saved results can be made again from them, so it does not count.
    keys.update(_comparison_key(comparison) for comparison in record.comparisons if comparison.method != "saved")
    return keys


def _comparison_key(comparison: Comparison) -> tuple[str, str, str]:
    """Return what identifies a comparison: its two results and its metric."""
    return comparison.baseline, comparison.candidate, comparison.metric


def would_lose(path: Path, content: bytes) -> bool:
    """Return whether the file holds a measurement that the new content does not."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    existing = path.read_bytes()
    if existing == content or not existing.strip():
        return False
    try:
        at_risk = _measurement_keys(read_files([path]))
    except NoResultsError:
        return False
    except UsageError:  # it may be damaged, of a later release, or of a tool that is not read
        return True
    with suppress(UsageError):
        at_risk -= _measurement_keys(read(content, str(path)))
    return bool(at_risk)


def holds_results(path: Path) -> bool:
    """Return whether this is a file of results, ours or another tool's, or our own page or CSV of them."""
    with suppress(UsageError, OSError):
        with path.open("rb") as file:
            if _REPORT_START.match(file.read(_HEAD_BYTES)):
                return True
        return path.stat().st_size <= _MAX_INSPECTED_BYTES and bool(read_files([path]).results)
    return False


def would_replace(path: Path, content: bytes) -> bool:
    """Return whether the file exists, is not empty, and differs from the new content."""
    return path.is_file() and os.access(path, os.R_OK) and path.stat().st_size > 0 and path.read_bytes() != content


def back_up(path: Path) -> Path:
    """Copy a file into a hidden folder beside it, which git and `show FOLDER` ignore, and return the copy's path."""
    folder = path.parent / _BACKUP_FOLDER
    folder.mkdir(exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    digest = hashlib.sha256(path.read_bytes()).hexdigest()[:8]
    return Path(shutil.copy2(path, folder / f"{digest}-{path.name}"))


def is_native_jsonl_file(path: Path) -> bool:
    """Return whether the path is a readable file of our own JSON Lines."""
    with suppress(OSError):
        return path.is_file() and native.is_native_jsonl(path.read_bytes())
    return False


@contextmanager
def locked(path: Path) -> Iterator[io.FileIO]:
    """Open a file under the lock that a run holds while it appends. Raise `OSError` if a run holds it now."""
    with io.FileIO(path, "r+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(errno.EBUSY, "a run is writing it") from None
        except OSError:
            pass  # a file system without locks
        yield file


def append_missing(file: io.FileIO, record: Record) -> None:
    """Append the parts of the record that a JSON Lines file lacks. If the write fails, the file is left as it was."""
    data = file.read()
    existing = native.read_lines(data, str(file.name))
    lines = native.write_jsonl(_missing_parts(existing, record)).encode()
    if not data.endswith(b"\n"):
        lines = b"\n" + lines
    unwritten = memoryview(lines)
    try:
        while unwritten:
            written = file.write(unwritten)
            unwritten = unwritten[written:]
    except OSError:
        file.truncate(len(data))
        raise


def _missing_parts(existing: Record, record: Record) -> Record:
    """Return the parts of `record` that are not in `existing`."""
    ids = {run.id for run in existing.runs} | {result.id for result in existing.results}
    compared = set(map(_comparison_key, existing.comparisons))
    return Record(
        runs=[run for run in record.runs if run.id not in ids],
        results=[result for result in record.results if result.id not in ids],
        comparisons=[comparison for comparison in record.comparisons if _comparison_key(comparison) not in compared],
        findings=[finding for finding in record.findings if finding not in existing.findings],
        bisections=[bisection for bisection in record.bisections if bisection not in existing.bisections],
        tunings=[tuning for tuning in record.tunings if tuning not in existing.tunings],
    )
