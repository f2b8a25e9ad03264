"""Reading the user's files, with one clear line for whatever goes wrong."""

from __future__ import annotations

import gc
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from infermeter.core.spec.record import Finding, Record
from infermeter.errors import UsageError, suggestion
from infermeter.formats.reading import packed
from infermeter.formats.reading.cases import Cases, Fields
from infermeter.formats.reading.detection import Unknown, read

LARGEST_FILE = 2 << 30
MOST_FILES = 200_000
# What optimum-benchmark leaves beside benchmark.json, with the same content.
_PARTS = ("benchmark_report.", "benchmark_config.", "experiment_config.")


def read_files(paths: Iterable[Path]) -> Record:
    """Files, folders of them, or `-` for standard input, as one record. What two files share counts once."""
    records: list[Record] = []
    fields: dict[str, Fields] = {}
    collecting = gc.isenabled()
    gc.disable()  # what is read is kept, and looking through it for garbage takes as long as reading it
    try:
        for path in paths:
            records += _read_folder(path, fields) if os.path.isdir(path) else [_read(path, fields)]
    except MemoryError:
        raise UsageError(f"{path} does not fit in the memory that is left. Split it, or allow more.") from None
    finally:
        if collecting:
            gc.enable()
    if len(records) == 1:
        return records[0]
    whole = Record(
        list({run.id: run for record in records for run in record.runs}.values()),
        list({result.id: result for record in records for result in record.results}.values()),
        list({(c.baseline, c.candidate, c.metric): c for record in records for c in record.comparisons}.values()),
        [finding for record in records for finding in record.findings],
        [each for record in records for each in record.bisections],
        [each for record in records for each in record.tunings],
    )
    Cases(whole.results, whole.runs, fields).add_settings()  # a sweep may have left a file for each case
    return whole


def _read(path: Path, fields: dict[str, Fields], data: bytes | None = None) -> Record:
    data, name, is_whole = data or read_bytes(path), "standard input" if str(path) == "-" else str(path), True
    if data.startswith(packed.GZIP):
        data, is_whole = packed.unpacked(data, name)
    record = read(data, name, os.path.realpath(path), fields)
    if not is_whole:
        record.findings.append(Finding("truncated", f"{name} is a gzip file that is cut short. Restore the rest."))
    return record


def _files(folder: Path) -> Iterator[Path]:
    for here, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") or name == ".infermeter"]
        whole = "benchmark.json" in names
        paired = {"benchmark_report.json", "benchmark_config.json"} <= {*names}
        for name in names:
            repeats = name.startswith(_PARTS) and (whole or (paired and name != "benchmark_report.json"))
            if not name.startswith(".") and not repeats and Path(here, name).is_file():
                yield Path(here, name)


def _with_its_config(path: Path) -> bytes | None:
    if path.name == "benchmark_report.json":
        with suppress(UsageError, ValueError, RecursionError):
            parts = {
                name: json.loads(read_bytes(path.with_name(f"benchmark_{name}.json"))) for name in ("config", "report")
            }
            return json.dumps(parts).encode()
    return None


def _is_binary(path: Path) -> bool:
    """Weights may lie beside results, and are not worth reading."""
    with suppress(OSError), path.open("rb") as file:
        return b"\0\0\0\0" in (head := file.read(4096)) and not head.startswith(packed.GZIP)
    return False


def _read_folder(folder: Path, fields: dict[str, Fields]) -> list[Record]:
    """The oldest file first."""
    files = list(islice(_files(folder), MOST_FILES + 1))
    if len(files) > MOST_FILES:
        raise UsageError(f"{folder} holds over the limit of {MOST_FILES:,} files. Give a folder within it.")
    records, others, faults = [], [], []
    for file in sorted(files, key=lambda each: (each.stat().st_mtime, each)):
        try:
            if not file.stat().st_size or _is_binary(file):
                raise Unknown
            records.append(_read(file, fields, _with_its_config(file)))
        except Unknown:
            others.append(str(file.relative_to(folder)))
        except UsageError as error:
            faults.append(Finding("skipped", f"A file was left out. {error}"))
    if not records:
        raise UsageError(faults[0].message if faults else f"{folder} holds no result that can be read. Check the path.")
    if others:
        named = ", ".join(others[:5]) + f" and {len(others) - 5} more" * (len(others) > 5)
        faults.append(Finding("skipped", f"These files in {folder} hold no result that can be read: {named}."))
    return [*records, *([Record(findings=faults)] if faults else [])]


def read_bytes(path: Path) -> bytes:
    too_large = UsageError(f"{path} is over the limit of {LARGEST_FILE >> 30} GiB. Split it by lines.")
    try:
        if str(path) != "-" and path.stat().st_size > LARGEST_FILE:
            raise too_large
        with open(sys.stdin.fileno() if str(path) == "-" else path, "rb", closefd=str(path) != "-") as file:
            pieces = list(islice(iter(lambda: file.read(1 << 24), b""), (LARGEST_FILE >> 24) + 1))
    except FileNotFoundError:
        near = [each.name for each in islice(path.parent.glob(f"*{path.suffix or '.json*'}"), 200)]
        raise UsageError(
            f"There is no file {path}. {suggestion(path.name, near) if near else 'Check the path.'}"
        ) from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    if sum(map(len, pieces)) > LARGEST_FILE:
        raise too_large
    if not any(piece.strip() for piece in pieces):
        raise UsageError(f"{path} is empty. Give a file that holds results.")
    return b"".join(pieces)
