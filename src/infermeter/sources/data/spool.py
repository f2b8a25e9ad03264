"""Carries a sample of a Python iterable from the user's process to the workers, through a temporary file."""

from __future__ import annotations

import hashlib
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError
from infermeter.sources.data.folders import MEDIA_SUFFIXES
from infermeter.sources.data.items import iterable_rows
from infermeter.sources.data.queries import is_pair
from infermeter.sources.data.sample import DEFAULT_MAX_ROWS, Row, Sample
from infermeter.sources.declarations import is_script

#: This environment variable names the private folder of spooled iterables. No other file is ever unpickled.
_SPOOL_VARIABLE = "INFERMETER_SPOOL"
_Options = Mapping[str, Any]


def is_spooled(data: str) -> bool:
    """Return whether a value of `--data` is the name that stands for a spooled Python iterable."""
    return bool(re.fullmatch(r"iterable-[0-9a-f]{8}", Path(data).name))


def spooled_rows(data: str) -> Iterator[Row]:
    """Yield the rows that the user's process saved under this name in the spool folder."""
    if _SPOOL_VARIABLE not in os.environ:
        raise UsageError(f"{Path(data).name} stands for a Python iterable that is gone. Give the data again.")
    with Path(os.environ[_SPOOL_VARIABLE], Path(data).name).open("rb") as file:
        while file.peek(1):
            try:
                yield pickle.load(file)
            except (AttributeError, ImportError) as error:
                raise UsageError(f"The data cannot be rebuilt in a worker: {error}. Give plain data.") from None


@contextmanager
def spooling(shared: _Options) -> Iterator[Callable[[_Options], dict[str, Any]]]:
    """Give a function that saves each iterable among a side's options to a file, and puts that name in its place.

    `shared` holds the options of all the sides. The files are deleted when the context ends.
    """
    folder: str | None = None

    def with_iterables_spooled(options: _Options) -> dict[str, Any]:
        """Return a side's options, with names in place of the iterables under `data` and `calibration`."""
        nonlocal folder
        spooled = dict(options)
        for name in ("data", "calibration"):
            if not _holds_inputs(options.get(name)):
                continue
            if folder is None:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="infermeter-"))
                os.environ[_SPOOL_VARIABLE] = folder
                stack.callback(os.environ.pop, _SPOOL_VARIABLE, None)
            spooled[name] = _save_sample(options[name], {**shared, **options}, folder)
        return spooled

    with ExitStack() as stack:
        yield with_iterables_spooled


def _names_data_set(value: Any) -> bool:
    """Return whether a value names a whole data set: a `file.py:function`, or a path that is no image or clip."""
    if not isinstance(value, (str, os.PathLike)):
        return False
    path = os.fspath(value)
    return is_script(path) or (os.path.exists(path) and not path.lower().endswith(MEDIA_SUFFIXES))


def _holds_inputs(value: Any) -> bool:
    """Return whether a `data` option holds the inputs themselves, as opposed to naming one or more data sets."""
    if value is None or isinstance(value, (str, os.PathLike)):
        return False
    # A list of data sets is a sweep, as any other option's list is.
    is_sweep = isinstance(value, (list, tuple)) and len(value) > 0 and all(map(_names_data_set, value))
    return not is_sweep


def _largest_integer(value: Any, default: int) -> int:
    """Return the largest whole number in an option's value, which may be a sweep and is validated only later."""
    return max(map(int, re.findall("[0-9]{1,9}", str(value))), default=default)


def _named_columns(value: Any) -> dict[str, str]:
    """Return the column for each role in the value of the `column` option, which is validated only later."""
    if isinstance(value, Mapping):
        return {str(role): str(name) for role, name in value.items()}
    pairs = value if isinstance(value, (list, tuple)) else [value]
    return {role: name for role, _, name in (str(pair).partition("=") for pair in pairs) if name}


def _save_sample(items: Any, options: _Options, folder: str) -> str:
    """Save a sample of an iterable in a folder. Return the file's name, which is made from a hash of its content."""
    max_rows = _largest_integer(options.get("max_inputs"), DEFAULT_MAX_ROWS) or 1
    seed = _largest_integer(options.get("seed"), 0)
    columns = _named_columns(options.get("column"))
    rows = iterable_rows(items() if callable(items) else items, columns, max_rows, seed)
    first_rows = list(islice(rows, 1))
    if first_rows and is_pair(first_rows[0].item, columns):  # only a worker knows whether to sample whole queries
        max_rows = sys.maxsize
    rows = chain(first_rows, rows)
    hasher = hashlib.sha256()
    draft = Path(folder, "draft")
    with closing(Sample(Path("data"), rows, max_rows, seed, spill=None)) as sample, draft.open("wb") as file:
        if not sample.total:
            raise UsageError("The data holds no inputs. An iterator can be used only once: give a new one, or a list.")
        for row in sample:
            pickled = pickle.dumps(row, protocol=4)
            file.write(pickled)
            hasher.update(pickled)
    name = f"iterable-{hasher.hexdigest()[:8]}"
    draft.rename(Path(folder, name))
    return name
