"""Carries a sample of a Python iterable from the user's process to the workers."""

from __future__ import annotations

import hashlib
import os
import pickle
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError
from infermeter.sources.data.folders import MEDIA
from infermeter.sources.data.items import iterable_rows
from infermeter.sources.data.sample import MOST_ROWS, Row, Sample
from infermeter.sources.declarations import is_script

#: Names the private folder of spooled iterables. No other file is ever unpickled.
_SPOOL = "INFERMETER_SPOOL"
_Options = Mapping[str, Any]


def is_spooled(data: str) -> bool:
    return bool(re.fullmatch(r"iterable-[0-9a-f]{8}", Path(data).name))


def spooled_rows(data: str) -> Iterator[Row]:
    if _SPOOL not in os.environ:
        raise UsageError(f"{Path(data).name} stands for a Python iterable that is gone. Give the data again.")
    with Path(os.environ[_SPOOL], Path(data).name).open("rb") as file:
        while file.peek(1):
            try:
                yield pickle.load(file)
            except (AttributeError, ImportError) as error:
                raise UsageError(f"The data cannot be rebuilt in a worker: {error}. Give plain data.") from None


def _is_data_set(value: Any) -> bool:
    if not isinstance(value, (str, os.PathLike)):
        return False
    path = os.fspath(value)
    return is_script(path) or (os.path.exists(path) and not path.lower().endswith(MEDIA))


def _holds_inputs(value: Any) -> bool:
    """A list of data sets is a sweep, as any other option's list is."""
    if value is None or isinstance(value, (str, os.PathLike)):
        return False
    return not (isinstance(value, (list, tuple)) and value and all(map(_is_data_set, value)))


def _whole(value: Any, usual: int) -> int:
    """Of an option that may be swept, and that is checked later."""
    return max(map(int, re.findall("[0-9]{1,9}", str(value))), default=usual)


def _spool(items: Any, options: _Options, folder: str) -> str:
    """Saves a sample, and names it by its content."""
    most, seed = _whole(options.get("max_inputs"), MOST_ROWS) or 1, _whole(options.get("seed"), 0)
    state, draft = hashlib.sha256(), Path(folder, "draft")
    rows = iterable_rows(items() if callable(items) else items, most, seed)
    with closing(Sample(Path("data"), rows, most, seed, None)) as sample, draft.open("wb") as file:
        if not sample.total:
            raise UsageError("The data holds no inputs. An iterator can be used only once: give a new one, or a list.")
        for row in sample:
            file.write(data := pickle.dumps(row, 4))
            state.update(data)
    return draft.rename(Path(folder, f"iterable-{state.hexdigest()[:8]}")).name


@contextmanager
def spooling(shared: _Options) -> Iterator[Callable[[_Options], dict[str, Any]]]:
    """Gives a function that replaces each iterable among a side's options by a name."""
    folders: list[str] = []

    def spooled(options: _Options) -> dict[str, Any]:
        names = [name for name in ("data", "calibration") if _holds_inputs(options.get(name))]
        if names and not folders:
            folders.append(stack.enter_context(tempfile.TemporaryDirectory(prefix="infermeter-")))
            os.environ[_SPOOL] = folders[0]
            stack.callback(os.environ.pop, _SPOOL, None)
        return {**options, **{name: _spool(options[name], {**shared, **options}, folders[0]) for name in names}}

    with ExitStack() as stack:
        yield spooled
