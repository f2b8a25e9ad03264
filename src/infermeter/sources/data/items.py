"""Inputs that Python code gives: `file.py:function`, or an iterable."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Mapping, Sized
from itertools import islice
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError, suggestion
from infermeter.sources.data.sample import Row
from infermeter.sources.importing import module_of, split
from infermeter.sources.seeding import seed_everything

#: A stream may have no end, so the sample is drawn from this many times its own size.
_READ_AHEAD = 20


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


def iterable_rows(items: Any, most: int, seed: int) -> Iterator[Row]:
    if hasattr(items, "to_dict") and hasattr(items, "columns"):  # a data frame's own items are its columns
        items = items.to_dict("records")
    elif hasattr(items, "to_list") and hasattr(items, "iloc"):
        items = items.to_list()
    elif isinstance(items, Mapping):
        lengths = {
            len(each) if isinstance(each, Sized) and not isinstance(each, str) else -1 for each in items.values()
        }
        if len(lengths) != 1 or -1 in lengths:
            raise UsageError("A mapping of inputs must hold columns of one length. Give a list of rows.")
        names = list(items)
        items = (dict(zip(names, row)) for row in zip(*items.values()))
    if isinstance(items, (str, bytes)):
        raise UsageError("The data is one text, and not a list of inputs. Put it in a list.")
    # One of torch's iterable data sets has a `__getitem__` that only raises.
    is_stream = any(kind.__name__ == "IterableDataset" for kind in type(items).__mro__)
    if hasattr(items, "__len__") and hasattr(items, "__getitem__") and not is_stream:
        places = (
            range(len(items)) if len(items) <= most else sorted(random.Random(seed).sample(range(len(items)), most))
        )
        return (Row(f"item {place + 1}", _detached(items[place])) for place in places)
    if not hasattr(items, "__iter__"):
        raise UsageError(f"The data is a {type(items).__name__}, which holds no inputs. Give a path or an iterable.")
    return (Row(f"item {n}", _detached(item)) for n, item in enumerate(islice(items, most * _READ_AHEAD), 1))


def _detached(item: Any) -> Any:
    """A slice of a tensor would be pickled with all of that tensor."""
    from infermeter.core.exchange.tensors import is_torch_tensor, map_tensors

    return map_tensors(item, lambda each: each.detach().cpu().clone() if is_torch_tensor(each) else each)


def function_rows(name: str, most: int, seed: int) -> Iterator[Row]:
    try:
        function = user_function(name)
        seed_everything(seed)
        yield from iterable_rows(function(), most, seed)
    except UsageError:
        raise
    except Exception as error:  # the user's own code
        raise UsageError(f"{Path(name).name} raised {error!r}. Fix it and run again.") from None
