"""Reads rows from JSON, JSON Lines and Parquet files."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError, install_line
from infermeter.sources.data import annotated
from infermeter.sources.data.lines import read_lines
from infermeter.sources.data.sample import Row

_MAX_JSON_BYTES = 64 << 20
_PARQUET_BUFFER_BYTES = 1 << 20
_PARQUET_BATCH_ROWS = 256


def is_json_object(line: str) -> bool:
    """Return whether a line of text is a complete JSON object."""
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def json_rows(path: Path) -> Iterator[Row]:
    """Return the rows of a JSON or JSON Lines file. Its first lines decide which of the two it is."""
    first_lines = list(islice((line for line in read_lines(path, _MAX_JSON_BYTES) if line.strip()), 2))
    if _is_json_lines(path, first_lines):
        lines = enumerate(read_lines(path), 1)
        return (Row(f"line {number}", _parse_json(line, path, number)) for number, line in lines if line.strip())
    if path.stat().st_size > _MAX_JSON_BYTES:
        raise UsageError(
            f"{path.name} is over the limit of {_MAX_JSON_BYTES >> 20} MiB for JSON. Save it as JSON Lines."
        )
    if not first_lines:
        return iter(())
    document = _parse_json("".join(read_lines(path, _MAX_JSON_BYTES)), path)
    return _document_rows(document, path)


def _document_rows(document: Any, path: Path) -> Iterator[Row]:
    """Return the rows of a whole JSON document, which may be in SQuAD's or COCO's form."""
    if annotated.is_squad(document):
        return annotated.squad_rows(document, path)
    if annotated.is_coco(document):
        return annotated.coco_rows(document, path)
    return (Row(f"item {number}", item) for number, item in enumerate(_items_in_document(document, path), 1))


def _is_json_lines(path: Path, first_lines: list[str]) -> bool:
    """Return whether a file that begins with these non-blank lines holds a JSON value on each line."""
    if len(first_lines) < 2:
        return False
    first_line = first_lines[0].strip()
    if first_line in ("[", "{") or first_line.endswith(","):
        return False
    return path.suffix.lower() != ".json" or is_json_object(first_lines[0])


def _parse_json(text: str, path: Path, line_number: int = 0) -> Any:
    """Parse a file's text, or the line of it with this number, as JSON. Raise `UsageError` if it is not."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{path.name}, line {line_number or error.lineno} is not JSON: {error.msg}. Repair it."
        ) from None
    except (ValueError, RecursionError):
        raise UsageError(f"{path.name} nests too deeply, or has too long a number. Repair it.") from None


def _items_in_document(document: Any, path: Path) -> list[Any]:
    """Return the rows of a JSON document: a list, a list under a key, or columns as a data frame saves them.

    Any other document is a single row.
    """
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or path.suffix.lower() != ".json":
        return [document]
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [dict(zip(document["columns"], row)) if isinstance(row, list) else row for row in document["data"]]
    lists = [value for value in document.values() if isinstance(value, list)]
    if len(lists) == 1 and all(isinstance(item, dict) for item in lists[0]):
        return lists[0]
    columns = [list(value.values()) if isinstance(value, dict) else value for value in document.values()]
    if not all(isinstance(column, list) for column in columns):
        return [document]
    if len(set(map(len, columns))) > 1:
        raise UsageError(f"The lists in {path.name} differ in length. Give one list of rows.")
    return [dict(zip(document, row)) for row in zip(*columns)]


def parquet_rows(path: Path) -> Iterator[Row]:
    """Yield the rows of a Parquet file as dicts, reading a few at a time."""
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise UsageError(f"Reading {path.name} needs pyarrow: {install_line('data')}") from None
    try:
        file = parquet.ParquetFile(path, buffer_size=_PARQUET_BUFFER_BYTES)
        batches = file.iter_batches(_PARQUET_BATCH_ROWS, use_threads=False)
        items = (item for batch in batches for item in batch.to_pylist())
        for number, item in enumerate(items, 1):
            yield Row(f"row {number}", item)
    except pyarrow.ArrowException as error:
        raise UsageError(f"{path.name} is no whole Parquet file: {str(error)[:200]} Save it again.") from None
