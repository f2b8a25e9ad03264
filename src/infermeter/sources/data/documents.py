"""JSON, JSON Lines and Parquet."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError, install_line
from infermeter.sources.data.sample import Row
from infermeter.sources.data.tables import lines_of

LARGEST_JSON = 64 << 20


def is_json_line(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _parsed(text: str, path: Path, line: int = 0) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UsageError(f"{path.name}, line {line or error.lineno} is not JSON: {error.msg}. Repair it.") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{path.name} nests too deeply, or has too long a number. Repair it.") from None


def json_rows(path: Path, columns: Mapping[str, str]) -> Iterator[Row]:
    """The content decides between one document and one a line."""
    top = list(islice((line for line in lines_of(path, LARGEST_JSON) if line.strip()), 2))
    whole_lines = (
        top[1:] and top[0].strip() not in ("[", "{") and (path.suffix.lower() != ".json" or is_json_line(top[0]))
    )
    if whole_lines and not top[0].rstrip().endswith(","):
        lines = enumerate(lines_of(path), 1)
        return (Row(f"line {number}", _parsed(line, path, number)) for number, line in lines if line.strip())
    if path.stat().st_size > LARGEST_JSON:
        raise UsageError(f"{path.name} is over the limit of {LARGEST_JSON >> 20} MiB for JSON. Save it as JSON Lines.")
    whole = _parsed("".join(lines_of(path, LARGEST_JSON)), path) if top else []
    return (Row(f"item {number}", item) for number, item in enumerate(_items(whole, path), 1))


def _items(whole: Any, path: Path) -> list[Any]:
    """A list of rows, perhaps under a key; or columns, as a data frame saves them."""
    if not isinstance(whole, dict):
        return whole if isinstance(whole, list) else [whole]
    if path.suffix.lower() != ".json":
        return [whole]
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):
        return [dict(zip(whole["columns"], row)) if isinstance(row, list) else row for row in whole["data"]]
    lists = [each for each in whole.values() if isinstance(each, list)]
    if len(lists) == 1 and all(isinstance(each, dict) for each in lists[0]):
        return lists[0]
    columns = [list(each.values()) if isinstance(each, dict) else each for each in whole.values()]
    if not all(isinstance(each, list) for each in columns):
        return [whole]
    if len(set(map(len, columns))) > 1:
        raise UsageError(f"The lists in {path.name} differ in length. Give one list of rows.")
    return [dict(zip(whole, row)) for row in zip(*columns)]


def parquet_rows(path: Path, columns: Mapping[str, str]) -> Iterator[Row]:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise UsageError(f"Reading {path.name} needs pyarrow: {install_line('data')}") from None
    try:
        batches = parquet.ParquetFile(path, buffer_size=1 << 20).iter_batches(256, use_threads=False)
        for number, item in enumerate((item for batch in batches for item in batch.to_pylist()), 1):
            yield Row(f"row {number}", item)
    except pyarrow.ArrowException as error:
        raise UsageError(f"{path.name} is no whole Parquet file: {str(error)[:200]} Save it again.") from None
