"""Reads `--data PATH` as a seeded sample of rows, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from infermeter.errors import UsageError, suggestion
from infermeter.sources.data import arrays, chats, conll, documents, folders, items, queries, spool, tables
from infermeter.sources.data.lines import read_lines
from infermeter.sources.data.sample import DEFAULT_MAX_FILES, DEFAULT_MAX_ROWS, Row, Sample
from infermeter.sources.declarations import is_script

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_READERS = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), documents.json_rows),
    **dict.fromkeys((".parquet", ".pq"), documents.parquet_rows),
    **dict.fromkeys((".npz", ".npy"), arrays.numpy_rows),
}
_SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
#: This many lines of a text file show what kind of file it is.
_LINES_TO_LOOK_AT = 50
_MAX_NAMES_TO_SUGGEST_FROM = 200


def read_sample(data: str, columns: Mapping[str, str], max_rows: int | None, seed: int, spill: Path) -> Sample:
    """Return a seeded random sample of the rows in a file, a folder, a `file.py:function` or a spooled iterable.

    `columns` maps roles to the columns that `--column` names. The sampled rows are kept in the folder `spill`.
    """
    path = Path(data).absolute()
    max_rows = max_rows or (DEFAULT_MAX_FILES if path.is_dir() else DEFAULT_MAX_ROWS)
    sample = Sample(path, _rows(data, columns, max_rows, seed), max_rows, seed, spill)
    if not sample.total:
        raise UsageError(f"{path.name} holds no inputs. Give one that does.")
    return sample


def read_queries(
    data: str, columns: Mapping[str, str], max_rows: int | None, seed: int, spill: Path, must_repeat: bool = True
) -> Sample | None:
    """Return a sample of whole queries from data that has a row for each passage, or None for any other data.

    With `must_repeat`, pairs whose first texts hardly repeat are such other data.
    """
    max_queries = max_rows or DEFAULT_MAX_ROWS
    rows = _rows(data, columns, max(max_queries, queries.MAX_PASSAGES), seed)
    grouped = queries.group_by_query(rows, columns, max_queries, seed, must_repeat)
    return Sample(Path(data).absolute(), grouped, max_queries, seed, spill) if grouped else None


def _rows(data: str, columns: Mapping[str, str], max_rows: int, seed: int) -> Iterator[Row]:
    """Yield the rows of any kind of data. Of the user's own sequence, at most `max_rows` are read."""
    path = Path(data).absolute()
    try:
        if spool.is_spooled(data):
            rows = spool.spooled_rows(data)
        elif is_script(data):
            rows = items.function_rows(data, columns, max_rows, seed)
        elif not path.exists():
            raise _missing_file_error(data, path)
        else:
            rows = _rows_at_path(path, columns)
        for row in rows:
            if not chats.has_no_question(row.item):
                yield Row(row.place, queries.with_passage_list(row.item))
    except OSError as error:
        raise UsageError(
            f"{error.filename or data} cannot be read: {error.strerror or error}. Check the path."
        ) from None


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
    if suffix in _SPREADSHEET_SUFFIXES:
        raise UsageError(f"{path.name} is a spreadsheet, which infermeter does not read. Save it as CSV in UTF-8.")
    if suffix in conll.SUFFIXES:
        return conll.sentence_rows(path)
    if suffix == ".tsv" and conll.looks_like_conll(_first_lines(path)):
        return conll.sentence_rows(path)
    if suffix in _TABLE_SUFFIXES:
        return tables.table_rows(path, columns)
    if suffix in _READERS:
        return _READERS[suffix](path)
    return _text_file_rows(path, columns)


def _first_lines(path: Path) -> list[str]:
    """Return the first lines of a text file, blank ones too."""
    return list(islice(read_lines(path), _LINES_TO_LOOK_AT))


def _text_file_rows(path: Path, columns: Mapping[str, str]) -> Iterator[Row]:
    """Return the rows of a file whose suffix says nothing. Its first lines pick JSON Lines, CoNLL, a table or texts."""
    filled_lines = list(islice((line for line in read_lines(path) if line.strip()), _LINES_TO_LOOK_AT))
    if not filled_lines:
        return iter(())
    if documents.is_json_object(filled_lines[0]):
        return documents.json_rows(path)
    if conll.looks_like_conll(_first_lines(path)):
        return conll.sentence_rows(path)
    names_an_input_column = any(role != "label" for role in columns)
    if names_an_input_column or tables.looks_like_table(filled_lines, columns):
        return tables.table_rows(path, columns)
    return (Row(f"line {number}", line.strip()) for number, line in enumerate(read_lines(path), 1) if line.strip())
