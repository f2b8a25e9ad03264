"""Inputs that Python code gives: `file.py:function`, or an iterable that the controller has spooled."""

from __future__ import annotations

import hashlib
import os
import pickle
import random
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from infermeter.data.reading.sample import Row, Sample
from infermeter.errors import UsageError, suggestion
from infermeter.models.factory import module_of, split
from infermeter.models.seeding import seed_everything

#: A stream may have no end, so the sample is drawn from this many times its own size.
_READ_AHEAD = 20
#: Names the private folder of spooled iterables. No other file is ever unpickled.
_SPOOL = "INFERMETER_SPOOL"


def user_function(name: str) -> Callable[..., Any]:
    file, own = split(name)
    if file.suffix != ".py" or not own:
        raise UsageError(f"Name the function in {name}: write FILE.py:FUNCTION.")
    if not file.is_file():
        raise UsageError(f"There is no file {file}. Check the path.")
    module = module_of(file)
    function: Callable[..., Any] | None = getattr(module, own, None)
    if not callable(function):
        known = [n for n, v in vars(module).items() if callable(v) and getattr(v, "__module__", "") == module.__name__]
        raise UsageError(f"{file.name} has no function {own}. {suggestion(own, known)}")
    return function


def _rows(items: Any, most: int, seed: int) -> Iterator[Row]:
    if hasattr(items, "to_dict") and hasattr(items, "columns"):  # a data frame's own items are its columns
        items = items.to_dict("records")
    elif hasattr(items, "to_list") and hasattr(items, "iloc"):
        items = items.to_list()
    elif isinstance(items, Mapping):
        if (
            len(
                {len(each) if hasattr(each, "__len__") and not isinstance(each, str) else -1 for each in items.values()}
                | {-1}
            )
            != 2
        ):
            raise UsageError("A mapping of inputs must hold columns of one length. Give a list of rows.")
        names = list(items)
        items = (dict(zip(names, row)) for row in zip(*items.values()))
    if hasattr(items, "__len__") and hasattr(items, "__getitem__"):
        places = (
            range(len(items)) if len(items) <= most else sorted(random.Random(seed).sample(range(len(items)), most))
        )
        return (Row(f"item {place + 1}", _detached(items[place])) for place in places)
    if not hasattr(items, "__iter__"):
        raise UsageError(f"The data is a {type(items).__name__}, which holds no inputs. Give a path or an iterable.")
    return (Row(f"item {n}", _detached(item)) for n, item in enumerate(islice(items, most * _READ_AHEAD), 1))


def _detached(item: Any) -> Any:
    """A slice of a tensor would be pickled with all of that tensor."""
    from infermeter.exchange.tensors import is_torch_tensor, map_tensors

    return map_tensors(item, lambda each: each.detach().cpu().clone() if is_torch_tensor(each) else each)


def function_rows(name: str, most: int, seed: int) -> Iterator[Row]:
    try:
        function = user_function(name)
        seed_everything(seed)
        yield from _rows(function(), most, seed)
    except UsageError:
        raise
    except Exception as error:  # the user's own code
        raise UsageError(f"{Path(name).name} raised {error!r}. Fix it and run again.") from None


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


@contextmanager
def spooling() -> Iterator[Callable[[Any, int, int], str]]:
    """Gives a function that saves a sample of an iterable, and names it by its content."""

    def spool(items: Any, most: int, seed: int) -> str:
        state, draft = hashlib.sha256(), Path(folder, "draft")
        with (
            closing(Sample(Path("data"), _rows(items, most, seed), most, seed, None)) as sample,
            draft.open("wb") as file,
        ):
            for row in sample:
                file.write(data := pickle.dumps(row, 4))
                state.update(data)
        return draft.rename(Path(folder, f"iterable-{state.hexdigest()[:8]}")).name

    with tempfile.TemporaryDirectory(prefix="infermeter-") as folder:
        os.environ[_SPOOL] = folder
        try:
            yield spool
        finally:
            del os.environ[_SPOOL]
