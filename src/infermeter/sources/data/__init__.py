"""`--data PATH` as a seeded sample of rows, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from infermeter.errors import UsageError, suggestion
from infermeter.sources.data import arrays, documents, folders, items, spool, tables
from infermeter.sources.data.sample import MOST_FILES, MOST_ROWS, Row, Sample
from infermeter.sources.declarations import is_script

_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), tables.rows),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), documents.json_rows),
    **dict.fromkeys((".parquet", ".pq"), documents.parquet_rows),
    **dict.fromkeys((".npz", ".npy"), arrays.rows),
}


def read_sample(data: str, columns: Mapping[str, str], most: int | None, seed: int, spill: Path) -> Sample:
    """`spill` is a folder for the rows that are chosen."""
    path = Path(data).absolute()
    most = most or (MOST_FILES if path.is_dir() else MOST_ROWS)
    try:
        if spool.is_spooled(data):
            rows = spool.spooled_rows(data)
        elif is_script(data):
            rows = items.function_rows(data, most, seed)
        elif not path.exists():
            near = [each.name for each in path.parent.glob(f"*{path.suffix}")][:200]
            hint = suggestion(path.name, near) if near else ""
            raise UsageError(f"There is no file {data}. {hint if hint.endswith('?') else 'Check the path.'}")
        else:
            rows = _rows(path, columns)
        sample = Sample(path, rows, most, seed, spill)
    except OSError as error:
        raise UsageError(
            f"{error.filename or data} cannot be read: {error.strerror or error}. Check the path."
        ) from None
    if not sample.total:
        raise UsageError(f"{path.name} holds no inputs. Give one that does.")
    return sample


def _rows(path: Path, columns: Mapping[str, str]) -> Iterator[Row]:
    if path.is_dir():
        listing = folders.listing(path)
        return _rows(listing, columns) if listing else folders.rows(path)
    if not path.is_file():
        raise UsageError(f"{path} is a pipe or a device, and each side must read the same inputs. Save it to a file.")
    if path.suffix.lower() in folders.MEDIA:
        return iter([Row(path.name, path)])
    return _READERS.get(path.suffix.lower(), tables.text_rows)(path, columns)
