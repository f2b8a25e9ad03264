"""Reading the user's files and folders of results, with one clear message for whatever goes wrong."""

from __future__ import annotations

import gc
import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from infermeter.core.spec.record import Finding, Record
from infermeter.errors import UsageError, suggestion
from infermeter.formats.reading.cases import CaseSeparator, ExtraFields
from infermeter.formats.reading.detection import NoResultsError, read

MAX_FILE_BYTES = 2 << 30
MAX_FILES_IN_FOLDER = 200_000
MAX_UNPACKED_BYTES = 512 << 20
#: A small gzip file can hold more text than the readers get through, so the ratio has a limit too.
MAX_COMPRESSION_RATIO = 200
#: A gzip file may unpack to this size whatever its ratio.
ALWAYS_UNPACKED_BYTES = 16 << 20

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 24
_HEAD_BYTES = 4096
_MAX_FILES_NAMED = 5
_MAX_SUGGESTION_CANDIDATES = 200
#: optimum-benchmark leaves files with these prefixes beside benchmark.json, with the same content.
_OPTIMUM_PART_PREFIXES = ("benchmark_report.", "benchmark_config.", "experiment_config.")


def read_files(paths: Iterable[Path]) -> Record:
    """Read files, folders, or `-` for standard input, as one record. What two files share is counted once."""
    records: list[Record] = []
    extra_fields: dict[str, ExtraFields] = {}
    was_collecting = gc.isenabled()
    gc.disable()  # all that is read is kept, and searching it for garbage takes as long as reading it
    try:
        for path in paths:
            if os.path.isdir(path):
                records += _read_folder(path, extra_fields)
            else:
                records.append(_read_file(path, extra_fields))
    except MemoryError:
        raise UsageError(f"{path} does not fit in the memory that is left. Split it, or allow more.") from None
    finally:
        if was_collecting:
            gc.enable()
    if len(records) == 1:
        return records[0]
    merged = _merge_records(records)
    # A sweep may have left one file for each case, so settings can vary between files too.
    CaseSeparator(merged.results, merged.runs, extra_fields).add_settings()
    return merged


def _merge_records(records: list[Record]) -> Record:
    """Join records into one, in which each run, result and comparison appears once."""
    runs = {run.id: run for record in records for run in record.runs}
    results = {result.id: result for record in records for result in record.results}
    comparisons = {
        (comparison.baseline, comparison.candidate, comparison.metric): comparison
        for record in records
        for comparison in record.comparisons
    }
    return Record(
        runs=list(runs.values()),
        results=list(results.values()),
        comparisons=list(comparisons.values()),
        findings=[finding for record in records for finding in record.findings],
        bisections=[bisection for record in records for bisection in record.bisections],
        tunings=[tuning for record in records for tuning in record.tunings],
    )


def _read_file(path: Path, extra_fields: dict[str, ExtraFields], content: bytes | None = None) -> Record:
    """Read the results of one file, which may be gzipped. If `content` is given, it stands in for the file's bytes."""
    data = content or read_bytes(path)
    name = "standard input" if str(path) == "-" else str(path)
    if data.startswith(_GZIP_MAGIC):
        data = _gunzip(data, name)
    try:
        return read(data, name, os.path.realpath(path), extra_fields)
    except NoResultsError:
        if path.is_file() and _is_binary(path):
            message = f"{name} is a binary file, and results are text. Unpack an archive, or save a workbook as CSV."
            raise NoResultsError(message) from None
        raise


def _gunzip(data: bytes, name: str) -> bytes:
    """Unpack the bytes of a gzip file. Raise `UsageError` if it is damaged, or unpacks to more than its limit."""
    limit = min(MAX_UNPACKED_BYTES, max(ALWAYS_UNPACKED_BYTES, MAX_COMPRESSION_RATIO * len(data)))
    try:
        with gzip.open(io.BytesIO(data)) as file:
            content = file.read(limit + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UsageError(f"{name} is a damaged gzip file ({error}). Restore it.") from None
    if len(content) > limit:
        raise UsageError(
            f"{name} unpacks to over the limit of {limit >> 20} MiB for a gzip file of its size. Unpack it yourself."
        )
    return content


def _candidate_files(folder: Path) -> Iterator[Path]:
    """Yield the files under a folder, except hidden ones and optimum-benchmark's second copies of a result."""
    for directory, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".") or name == ".infermeter"]
        has_benchmark = "benchmark.json" in names
        has_report_and_config = "benchmark_report.json" in names and "benchmark_config.json" in names
        for name in names:
            is_covered = has_benchmark or (has_report_and_config and name != "benchmark_report.json")
            if name.startswith(".") or (is_covered and name.startswith(_OPTIMUM_PART_PREFIXES)):
                continue
            if Path(directory, name).is_file():
                yield Path(directory, name)


def _report_with_config(path: Path) -> bytes | None:
    """Return optimum-benchmark's report file and the config beside it as one document, or None for any other file."""
    if path.name != "benchmark_report.json":
        return None
    try:
        config = json.loads(read_bytes(path.with_name("benchmark_config.json")))
        report = json.loads(read_bytes(path))
        return json.dumps({"config": config, "report": report}).encode()
    except (UsageError, ValueError, RecursionError):
        return None


def _is_binary(path: Path) -> bool:
    """Return whether a file is binary and not gzip."""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        return b"\0\0\0\0" in head and not head.startswith(_GZIP_MAGIC)
    return False


def _read_folder(folder: Path, extra_fields: dict[str, ExtraFields]) -> list[Record]:
    """Return a record for each file of results under a folder, oldest first, and a last one of skipped files."""
    files = list(islice(_candidate_files(folder), MAX_FILES_IN_FOLDER + 1))
    if len(files) > MAX_FILES_IN_FOLDER:
        raise UsageError(f"{folder} holds over the limit of {MAX_FILES_IN_FOLDER:,} files. Give a folder within it.")
    records: list[Record] = []
    unrelated: list[Path] = []
    findings: list[Finding] = []
    for file in sorted(files, key=lambda path: (path.stat().st_mtime, path)):
        if not file.stat().st_size or _is_binary(file):  # weights may lie here, and are not worth reading
            unrelated.append(file)
            continue
        try:
            records.append(_read_file(file, extra_fields, _report_with_config(file)))
        except NoResultsError:
            unrelated.append(file)
        except UsageError as error:
            findings.append(Finding("skipped", f"A file was left out. {error}"))
    if not records and findings:
        raise UsageError(findings[0].message)
    if not records:
        raise UsageError(f"{folder} holds no result that can be read. Check the path.")
    if unrelated:
        findings.append(_unrelated_files_finding(folder, unrelated))
    if findings:
        records.append(Record(findings=findings))
    return records


def _unrelated_files_finding(folder: Path, files: list[Path]) -> Finding:
    """Return a finding that names the first few files of a folder that hold no results."""
    names = ", ".join(str(file.relative_to(folder)) for file in files[:_MAX_FILES_NAMED])
    if len(files) > _MAX_FILES_NAMED:
        names += f" and {len(files) - _MAX_FILES_NAMED} more"
    return Finding("skipped", f"These files in {folder} hold no result that can be read: {names}.")


def read_bytes(path: Path) -> bytes:
    """Return the bytes of a file, or of standard input for `-`. Refuse one that is missing, empty or too large."""
    too_large = UsageError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GiB. Split it by lines.")
    is_stdin = str(path) == "-"
    try:
        if not is_stdin and path.stat().st_size > MAX_FILE_BYTES:
            raise too_large
        with open(sys.stdin.fileno() if is_stdin else path, "rb", closefd=not is_stdin) as file:
            # A pipe has no size, so reading stops one chunk past the limit.
            all_chunks = iter(lambda: file.read(_CHUNK_BYTES), b"")
            chunks = list(islice(all_chunks, MAX_FILE_BYTES // _CHUNK_BYTES + 1))
    except FileNotFoundError:
        raise _missing_file_error(path) from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    if sum(map(len, chunks)) > MAX_FILE_BYTES:
        raise too_large
    if not any(chunk.strip() for chunk in chunks):
        raise UsageError(f"{path} is empty. Give a file that holds results.")
    return b"".join(chunks)


def _missing_file_error(path: Path) -> UsageError:
    """Return the error for a file that does not exist, which suggests a similar name from the same folder."""
    siblings = islice(path.parent.glob(f"*{path.suffix or '.json*'}"), _MAX_SUGGESTION_CANDIDATES)
    names = [sibling.name for sibling in siblings]
    hint = suggestion(path.name, names) if names else "Check the path."
    return UsageError(f"There is no file {path}. {hint}")
