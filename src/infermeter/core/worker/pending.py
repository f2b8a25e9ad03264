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

#: A result is searched to this depth, and for no more than this many values.
_MAX_DEPTH = 6
_MAX_VALUES = 2000
_PLAIN_TYPES = (str, bytes, int, float, complex, type(None), type)
_LAZY_MODULES = ("builtins", "itertools")
#: The methods by which a future is known, as of concurrent.futures, torch and multiprocessing. The first one waits.
_FUTURE_METHODS = (("result", "done", "cancel"), ("wait", "done", "then"), ("get", "ready", "successful"))
#: These only walk over values that are there already.
_FINISHED_ITERATORS = tuple(
    type(iter(container)) for container in ([0], (0,), "", range(0), {0}, {0: 0}.values(), {0: 0}.items())
)


def _values_inside(value: Any) -> list[Any]:
    """Return the values that a container or an object holds directly. Functions, modules and arrays hold none."""
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, (list, tuple, set, frozenset, deque)):
        return list(value)
    if callable(value) or inspect.ismodule(value) or hasattr(type(value), "shape"):
        return []
    slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
    return [*getattr(value, "__dict__", {}).values(), *(getattr(value, name, None) for name in slots)]


def _wait_method(value: Any) -> Callable[[], Any] | None:
    """Return the method that waits for a future, thread, process or device array, or None for any other value."""
    value_type = type(value)
    if hasattr(value_type, "block_until_ready"):
        return getattr(value, "block_until_ready")  # type: ignore[no-any-return]  # noqa: B009
    if isinstance(value, threading.Thread):
        return None if value.daemon or not value.ident else value.join
    if isinstance(value, subprocess.Popen):
        return value.wait
    if all(hasattr(value_type, name) for name in ("join", "exitcode", "sentinel")):  # of multiprocessing
        return None if value.daemon or not value.pid else value.join
    if value_type.__module__.startswith("cupy") and hasattr(value_type, "device"):
        return value.device.synchronize  # type: ignore[no-any-return]
    for methods in _FUTURE_METHODS:
        if all(hasattr(value_type, name) for name in methods) and not inspect.isawaitable(value):
            return getattr(value, methods[0])  # type: ignore[no-any-return]
    return None


def _is_lazy(value: Any) -> bool:
    """Return whether a value does its work only when it is consumed, as a generator or a coroutine does."""
    if inspect.isgenerator(value) or inspect.isawaitable(value) or inspect.isasyncgen(value):
        return True
    value_type = type(value)
    if isinstance(value, Iterator):
        return value_type.__module__ in _LAZY_MODULES and not isinstance(value, _FINISHED_ITERATORS)
    return hasattr(value_type, "__dask_graph__") or (
        value_type.__name__ == "LazyFrame" and hasattr(value_type, "collect")
    )


def _walk(result: Any) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Yield each object within a result, breadth first, with the chain of objects that hold it."""
    queue: deque[tuple[Any, tuple[Any, ...]]] = deque([(result, ())])
    seen: set[int] = set()
    while queue and len(seen) < _MAX_VALUES:
        value, holders = queue.popleft()
        if isinstance(value, _PLAIN_TYPES) or id(value) in seen:
            continue
        seen.add(id(value))
        yield value, holders
        if len(holders) < _MAX_DEPTH and not _wait_method(value):
            path = (*holders, value)
            queue.extend((part, path) for part in _values_inside(value)[:_MAX_VALUES])


def _holds_only_data(value: Any) -> bool:
    """Return whether a value is a mere container. Any other object may keep a generator for its own ends."""
    return isinstance(value, (list, tuple, dict, deque, SimpleNamespace)) or is_dataclass(value)


def _runner_waits_for(value: Any, holders: tuple[Any, ...]) -> bool:
    """Return whether a value is a JAX array that lies only in lists, tuples and dicts, where the runner finds it."""
    is_jax_array = "jax" in sys.modules and hasattr(type(value), "block_until_ready")
    return is_jax_array and all(type(holder) in (list, tuple, dict) for holder in holders)


def is_pending(result: Any) -> bool:
    """Return whether a call's result holds running work that no runtime waits for, such as a future.

    Raise `Unsupported` for work that has not even begun, such as a generator's.
    """
    has_pending_work = False
    for value, holders in _walk(result):
        if _is_lazy(value) and all(map(_holds_only_data, holders)):
            raise Unsupported(
                f"The call returns a {type(value).__name__}, so its work would not be timed. "
                "Wrap it in a function that runs it to its end."
            )
        if _wait_method(value) and not _runner_waits_for(value, holders):
            has_pending_work = True
    return has_pending_work


def wait_for_result(result: Any) -> Any:
    """Wait for all the work in a result, and return it. In lists, tuples and dicts, a future gives way to its value."""
    if type(result) in (list, tuple):
        return type(result)(map(wait_for_result, result))
    if type(result) is dict:
        return {key: wait_for_result(value) for key, value in result.items()}
    if wait := _wait_method(result):
        value = wait()
        return result if value is result or hasattr(type(result), "shape") else wait_for_result(value)
    for value, _ in _walk(result):
        if wait := _wait_method(value):
            wait()
    return result
