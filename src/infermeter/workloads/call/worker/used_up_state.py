"""Detects a callable whose first calls use up its work, so that the timed calls have nothing left to do.

A slow first call alone proves nothing, as it may only import or compile something. The proof is a collection that
the call can reach, which has shrunk and then stays as it is.
"""

from __future__ import annotations

import operator
import os
import pickle
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from types import FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from infermeter.core.spec.setup import Setup
from infermeter.core.spec.used_up_state import STOPPED_WORK_SPEEDUP, USES_UP_STATE
from infermeter.core.text.digits import quantity
from infermeter.errors import Unsupported
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Program

_COLLECTIONS = (list, dict, set, deque, bytearray)
_EMPTY_ITERABLES: tuple[Any, ...] = ([], (), range(0), {}, {}.items(), {}.values(), set())
_SIZED_ITERATORS = tuple(type(iter(iterable)) for iterable in _EMPTY_ITERABLES)
#: The search for collections stops after this many objects, and follows this many references of each.
_MAX_OBJECTS = 2000
_MAX_CHILDREN = 32
#: How many further calls are timed, to see whether they still do the first call's work.
_LATE_CALLS = 3
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


class StateWatch:
    """Watches what a program can reach, from before its first call. `remedy` ends the message of a refusal."""

    def __init__(self, program: Program, remedy: str) -> None:
        self._program = program
        self._remedy = remedy
        self._initial_sizes = self._sizes()
        self._first_seconds = 0.0

    def for_first_call(self, runner: Runner) -> Runner:
        """Return the runner with its call timed, so that the later calls can be held against it."""
        return replace(runner, call=partial(self._time_first, runner.call))

    def for_later_calls(self, runner: Runner) -> Runner:
        """Return the runner with an audit that also refuses calls which have used up their state."""

        def audit() -> Setup:
            self._refuse_used_up_state()
            return runner.audit()

        return replace(runner, audit=audit)

    def _time_first(self, call: Callable[[], Any]) -> Any:
        """Make the first call, and note how long it took."""
        start = time.perf_counter()
        result = call()
        self._first_seconds = time.perf_counter() - start
        return result

    def _refuse_used_up_state(self) -> None:
        """Raise `Unsupported` if a collection has shrunk for good, and later calls are far quicker than the first."""
        late_sizes = self._sizes()
        shrunk = [name for name, size in self._initial_sizes.items() if late_sizes.get(name, size) < size]
        if not shrunk:
            return
        arguments = self._arguments()
        if any(name.startswith(tuple(arguments)) for name in shrunk) and _can_pickle(arguments):
            return  # each timed call got a new copy of them
        late_seconds = min(self._time_call() for _ in range(_LATE_CALLS))
        final_sizes = self._sizes()
        used_up = [name for name in shrunk if final_sizes.get(name) == late_sizes[name]]
        if used_up and self._first_seconds > STOPPED_WORK_SPEEDUP * late_seconds:
            raise Unsupported(
                f"{USES_UP_STATE} ({used_up[0]}). The first call took {quantity(self._first_seconds, 's', 2)}, and "
                f"later ones {quantity(late_seconds, 's', 2)}. {self._remedy}"
            )

    def _time_call(self) -> float:
        """Call the program once on its own inputs, and return the seconds that it took."""
        start = time.perf_counter()
        self._program.function(*self._program.args, **self._program.kwargs)
        return time.perf_counter() - start

    def _arguments(self) -> dict[str, Any]:
        """Return the program's arguments by the names that a message gives them, such as `argument 1`."""
        arguments = [*enumerate(self._program.args, 1), *self._program.kwargs.items()]
        return {f"argument {name}": value for name, value in arguments}

    def _sizes(self) -> dict[str, int]:
        """Return the present size of each collection that the program's arguments or its function can reach."""
        return _reachable_sizes({**self._arguments(), "the callable": self._program.function})


def _can_pickle(value: Any) -> bool:
    """Return whether a value can be pickled, which is how inputs are copied for each call."""
    try:
        pickle.dumps(value)
    except Exception:  # a test may pass anything
        return False
    return True


def _reachable_sizes(roots: Mapping[str, Any]) -> dict[str, int]:
    """Return how much is left in each collection or iterator near the roots, by a name that says where it is."""
    sizes = {}
    waiting = deque(roots.items())
    seen_ids: set[int] = set()
    while waiting and len(seen_ids) < _MAX_OBJECTS:
        name, value = waiting.popleft()
        if id(value) in seen_ids:
            continue
        seen_ids.add(id(value))
        size = _size(value)
        if size is not None:
            sizes[name] = size
        waiting.extend(islice(_children(name, value), _MAX_CHILDREN))
    return sizes


def _size(value: Any) -> int | None:
    """Return how many items a built-in collection or iterator has left. It runs none of the user's code."""
    kind = type(value)
    for collection in _COLLECTIONS:
        if issubclass(kind, collection):
            return collection.__len__(value)
    if kind in _SIZED_ITERATORS:
        return operator.length_hint(value)
    if kind is GeneratorType:
        return int(value.gi_frame is not None)
    return None


def _children(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the objects that a value refers to, each with its name."""
    kind = type(value)
    if kind is FunctionType:
        yield from _variables(value)
    elif kind is MethodType:
        yield "self", value.__self__
        yield name, value.__func__
    elif kind is partial:
        yield name, value.func
        yield f"{name}.args", value.args
        yield f"{name}.keywords", value.keywords
    elif kind in (list, tuple):
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))
    elif issubclass(kind, dict):
        yield from ((f"{name}[{key!r}]", item) for key, item in dict.items(value) if type(key) in (str, int))
    elif not issubclass(kind, (ModuleType, type)) and not _is_from_a_library(kind):
        yield from ((f"{name}.{attribute}", item) for attribute, item in _attributes(value).items())


def _is_from_a_library(kind: type) -> bool:
    """Return whether an installed package defines a class. Its objects may drop hooks or caches as they warm up."""
    module = sys.modules.get(kind.__module__)
    return "site-packages" in str(getattr(module, "__file__", ""))


def _attributes(value: Any) -> dict[str, Any]:
    """Return an object's instance attributes, without running its own `__getattribute__`."""
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def _variables(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yield the closure variables and globals that a function refers to, unless it is a library's function."""
    code = function.__code__
    if "site-packages" in code.co_filename or code.co_filename.startswith(_STANDARD_LIBRARY):
        return
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        try:
            yield name, cell.cell_contents
        except ValueError:  # it has not been assigned yet
            continue
    for name in code.co_names:
        value = function.__globals__.get(name)
        if type(value) is ModuleType:
            members = vars(value)
            yield from ((f"{name}.{member}", members[member]) for member in code.co_names if member in members)
        elif value is not None:
            yield name, value
