"""Reads rows from the user's Python code: `file.py:function`, or an iterable."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from itertools import islice
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError, suggestion
from infermeter.sources.data.queries import is_pair
from infermeter.sources.data.sample import Row
from infermeter.sources.importing import module_of, split
from infermeter.sources.seeding import seed_everything

#: A stream may have no end, so a sample is drawn from its first rows: this many times the sample's size.
_STREAM_READ_FACTOR = 20


def user_function(name: str) -> Callable[..., Any]:
    """Import the file of `file.py:function`, and return that function."""
    file, function_name = split(name)
    if file.suffix != ".py" or not function_name:
        raise UsageError(f"Name the function in {name}: write FILE.py:FUNCTION.")
    if not file.is_file():
        raise UsageError(f"There is no file {file}. Check the path.")
    module = module_of(file)
    function: Callable[..., Any] | None = getattr(module, function_name, None)
    if not callable(function):
        defined_here = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", "") == module.__name__
        ]
        raise UsageError(f"{file.name} has no function {function_name}. {suggestion(function_name, defined_here)}")
    return function


def function_rows(name: str, columns: Mapping[str, str], max_rows: int, seed: int) -> Iterator[Row]:
    """Call the user's `file.py:function` with the global generators seeded, and yield rows of what it returns."""
    try:
        function = user_function(name)
        seed_everything(seed)
        yield from iterable_rows(function(), columns, max_rows, seed)
    except UsageError:
        raise
    except Exception as error:  # The user's own code may raise anything.
        raise UsageError(f"{Path(name).name} raised {error!r}. Fix it and run again.") from None


def iterable_rows(items: Any, columns: Mapping[str, str], max_rows: int, seed: int) -> Iterator[Row]:
    """Return rows from a Python collection: a random choice of a sequence's items, or the first ones of a stream.

    A sequence of pairs of texts is read whole, as a query must keep all its passages.
    """
    items = _by_row(items)
    if isinstance(items, (str, bytes)):
        raise UsageError("The data is one text, and not a list of inputs. Put it in a list.")
    # One of torch's iterable data sets has a `__getitem__` that only raises.
    is_torch_stream = any(base.__name__ == "IterableDataset" for base in type(items).__mro__)
    if hasattr(items, "__len__") and hasattr(items, "__getitem__") and not is_torch_stream:
        indices: Sequence[int] = range(len(items))
        if len(indices) > max_rows and not is_pair(items[0], columns):
            indices = sorted(random.Random(seed).sample(indices, max_rows))
        return (Row(f"item {index + 1}", _with_tensors_copied(items[index])) for index in indices)
    if not hasattr(items, "__iter__"):
        raise UsageError(f"The data is a {type(items).__name__}, which holds no inputs. Give a path or an iterable.")
    first_items = islice(items, max_rows * _STREAM_READ_FACTOR)
    return (Row(f"item {number}", _with_tensors_copied(item)) for number, item in enumerate(first_items, 1))


def _by_row(items: Any) -> Any:
    """Turn a data frame, a series or a mapping of columns into a collection of rows. Return anything else as it is."""
    if hasattr(items, "to_dict") and hasattr(items, "columns"):  # Iterating over a data frame gives its columns.
        return items.to_dict("records")
    if hasattr(items, "to_list") and hasattr(items, "iloc"):
        return items.to_list()
    if not isinstance(items, Mapping):
        return items
    columns = list(items.values())
    are_all_columns = all(isinstance(column, Sized) and not isinstance(column, str) for column in columns)
    if not are_all_columns or len(set(map(len, columns))) != 1:
        raise UsageError("A mapping of inputs must hold columns of one length. Give a list of rows.")
    names = list(items)
    return [dict(zip(names, row)) for row in zip(*columns)]


def _with_tensors_copied(item: Any) -> Any:
    """Return an item with its torch tensors copied to the host. A slice would be pickled with its whole tensor."""
    from infermeter.core.exchange.tensors import is_torch_tensor, map_tensors

    return map_tensors(item, lambda tensor: tensor.detach().cpu().clone() if is_torch_tensor(tensor) else tensor)
