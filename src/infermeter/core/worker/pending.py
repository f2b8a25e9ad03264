"""Results whose work is not done when the call returns. It is waited for, or else the call is refused."""

from __future__ import annotations

import inspect
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

from infermeter.errors import Unsupported

_DEEPEST, _MOST_VALUES = 6, 2000
_PLAIN = (str, bytes, int, float, complex, type(None), type)
_LAZY_MODULES = ("builtins", "itertools")
# These only walk over values that are there already.
_FINISHED_ITERATORS = tuple(
    type(iter(each)) for each in ([0], (0,), "", range(0), {0}, {0: 0}.values(), {0: 0}.items())
)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, (list, tuple, set, frozenset, deque)):
        return list(value)
    if callable(value) or inspect.ismodule(value) or hasattr(type(value), "shape"):
        return []
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    return [*getattr(value, "__dict__", {}).values(), *(getattr(value, name, None) for name in slots)]


def _waiter(value: Any) -> Callable[[], Any] | None:
    kind = type(value)
    if hasattr(kind, "block_until_ready"):
        return getattr(value, "block_until_ready")  # type: ignore[no-any-return]  # noqa: B009
    if isinstance(value, threading.Thread):
        return None if value.daemon or not value.ident else value.join
    if isinstance(value, subprocess.Popen):
        return value.wait
    if all(hasattr(kind, name) for name in ("join", "exitcode", "sentinel")):  # of multiprocessing
        return None if value.daemon or not value.pid else value.join
    if kind.__module__.startswith("cupy") and hasattr(kind, "device"):
        return value.device.synchronize  # type: ignore[no-any-return]
    for marks in (("result", "done", "cancel"), ("wait", "done", "then"), ("get", "ready", "successful")):
        if all(hasattr(kind, name) for name in marks) and not inspect.isawaitable(value):
            return getattr(value, marks[0])  # type: ignore[no-any-return]
    return None


def _is_lazy(value: Any) -> bool:
    if inspect.isgenerator(value) or inspect.isawaitable(value) or inspect.isasyncgen(value):
        return True
    kind = type(value)
    if isinstance(value, Iterator):
        return kind.__module__ in _LAZY_MODULES and not isinstance(value, _FINISHED_ITERATORS)
    return hasattr(kind, "__dask_graph__") or (kind.__name__ == "LazyFrame" and hasattr(kind, "collect"))


def _walk(result: Any) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Each value in it, with those that lead there."""
    queue, seen = deque[tuple[Any, tuple[Any, ...]]]([(result, ())]), set[int]()
    while queue and len(seen) < _MOST_VALUES:
        value, holders = queue.popleft()
        if isinstance(value, _PLAIN) or id(value) in seen:
            continue
        seen.add(id(value))
        yield value, holders
        if len(holders) < _DEEPEST and not _waiter(value):
            path = (*holders, value)
            queue.extend((part, path) for part in _parts(value)[:_MOST_VALUES])


def _holds_only_data(value: Any) -> bool:
    """Any other object may keep a generator for its own ends, such as a counter."""
    return isinstance(value, (list, tuple, dict, deque, SimpleNamespace)) or is_dataclass(value)


def is_pending(result: Any) -> bool:
    """Whether it holds work that no runtime waits for. It raises `Unsupported` for work that has not even begun."""
    found = False
    for value, holders in _walk(result):
        if _is_lazy(value) and all(map(_holds_only_data, holders)):
            raise Unsupported(
                f"The call returns a {type(value).__name__}, so its work would not be timed. "
                "Wrap it in a function that runs it to its end."
            )
        is_open = all(type(each) in (list, tuple, dict) for each in holders)
        is_waited_for = is_open and "jax" in sys.modules and hasattr(type(value), "block_until_ready")
        found |= bool(_waiter(value)) and not is_waited_for
    return found


def settled(result: Any) -> Any:
    """Wait for all that it holds. In lists, tuples and dicts, a future gives way to its value."""
    if type(result) in (list, tuple):
        return type(result)(map(settled, result))
    if type(result) is dict:
        return {key: settled(value) for key, value in result.items()}
    if wait := _waiter(result):
        value = wait()
        return result if value is result or hasattr(type(result), "shape") else settled(value)
    for value, _ in _walk(result):
        if wait := _waiter(value):
            wait()
    return result
