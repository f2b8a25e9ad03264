"""Reads `--data PATH` as a seeded sample of rows, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from infermeter.errors import UsageError, suggestion
from infermeter.sources.data import arrays, documents, folders, items, spool, tables
from infermeter.sources.data.lines import read_lines
from infermeter.sources.data.sample import DEFAULT_MAX_FILES, DEFAULT_MAX_ROWS, Row, Sample
from infermeter.sources.declarations import is_script

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_READERS = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), documents.json_rows),
    **dict.fromkeys((".parquet", ".pq"), documents.parquet_rows),
    **dict.fromkeys((".npz", ".npy"), arrays.numpy_rows),
}
_MAX_NAMES_TO_SUGGEST_FROM = 200


def read_sample(data: str, columns: Mapping[str, str], max_rows: int | None, seed: int, spill: Path) -> Sample:
    """Return a seeded random sample of the rows in a file, a folder, a `file.py:function` or a spooled iterable.

    `columns` maps roles to the columns that `--column` names. The sampled rows are kept in the folder `spill`.
    """
    path = Path(data).absolute()
    if not max_rows:
        max_rows = DEFAULT_MAX_FILES if path.is_dir() else DEFAULT_MAX_ROWS
    try:
        if spool.is_spooled(data):
            rows = spool.spooled_rows(data)
        elif is_script(data):
            rows = items.function_rows(data, max_rows, seed)
        elif not path.exists():
            raise _missing_file_error(data, path)
        else:
            rows = _rows_at_path(path, columns)
        sample = Sample(path, rows, max_rows, seed, spill)
    except OSError as error:
        raise UsageError(
            f"{error.filename or data} cannot be read: {error.strerror or error}. Check the path."
        ) from None
    if not sample.total:
        raise UsageError(f"{path.name} holds no inputs. Give one that does.")
    return sample


def _missing_file_error(data: str, path: Path) -> UsageError:
    """Return the error for a data file that does not exist, which suggests a similar name in the same folder."""
    siblings = [file.name for file in path.parent.glob(f"*{path.suffix}")]
    hint = suggestion(path.name, siblings[:_MAX_NAMES_TO_SUGGEST_FROM])
    remedy = hint if hint.endswith("?") else "Check the path."
    return UsageError(f"There is no file {data}. {remedy}")


def _rows_at_path(path: Path, columns: Mapping[str, str]) -> Iterator[Row]:
    """Return the rows of a folder or a file. A file's suffix picks its reader."""
    if path.is_dir():
        metadata = folders.metadata_file(path)
        return _rows_at_path(metadata, columns) if metadata else folders.folder_rows(path)
    if not path.is_file():
        raise UsageError(f"{path} is a pipe or a device, and each side must read the same inputs. Save it to a file.")
    suffix = path.suffix.lower()
    if suffix in folders.MEDIA_SUFFIXES:
        return iter([Row(path.name, path)])
    if suffix in _TABLE_SUFFIXES:
        return tables.table_rows(path, columns)
    if suffix in _READERS:
        return _READERS[suffix](path)
    return _text_file_rows(path, columns)


def _text_file_rows(path: Path, columns: Mapping[str, str]) -> Iterator[Row]:
    """Return the rows of a file whose suffix says nothing. Its first line picks JSON Lines, a table or plain text."""
    first_line = next((line for line in read_lines(path) if line.strip()), "")
    if documents.is_json_object(first_line):
        return documents.json_rows(path)
    names_an_input_column = any(role != "label" for role in columns)
    if names_an_input_column or tables.looks_like_header(first_line, columns):
        return tables.table_rows(path, columns)
    return (Row(f"line {number}", line.strip()) for number, line in enumerate(read_lines(path), 1) if line.strip())
