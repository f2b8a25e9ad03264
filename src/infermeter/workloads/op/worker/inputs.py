"""An operator that writes into its inputs gets them back as they were before each call, outside the timed span."""

from __future__ import annotations

import copy
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from infermeter.core.exchange.tensors import is_tensor, is_torch_tensor
from infermeter.sources.program import Program

_DEEPEST = 4


def _is_writable(value: Any) -> bool:
    if is_torch_tensor(value):
        return bool(not value.is_quantized and not value.is_nested and str(value.layout) == "torch.strided")
    if is_tensor(value):
        return bool(getattr(getattr(value, "flags", None), "writeable", False) and value.shape)
    return isinstance(value, (bytearray, array)) or (
        type(value) is list and bool(value) and type(value[0]) in (int, float, str, bytes)
    )


def _inside(value: Any, depth: int = 0) -> Iterator[Any]:
    """In containers, in an object's attributes, and in what a function has captured or names as a global."""
    children: list[Any] = []
    if _is_writable(value):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        children = list(value.values() if isinstance(value, dict) else value)
    elif isinstance(value, partial):
        children = [value.func, *value.args, *value.keywords.values()]
    elif callable(value):
        children = [getattr(value, "__self__", None), *(getattr(value, "__defaults__", None) or ())]
        for cell in getattr(value, "__closure__", None) or ():
            with suppress(ValueError):  # it is empty
                children.append(cell.cell_contents)
        if isinstance(value, FunctionType):
            children += filter(is_tensor, map(value.__globals__.get, value.__code__.co_names))
    if not _is_writable(value) and not isinstance(value, (ModuleType, type)):
        children += filter(is_tensor, getattr(value, "__dict__", {}).values())
    for child in children if depth < _DEEPEST else ():
        yield from _inside(child, depth + 1)


def writable(program: Program) -> list[Any]:
    """Each once, and in the same order in every process."""
    return list({id(each): each for each in _inside([*program.args, program.kwargs, program.function])}.values())


def copy_of(value: Any) -> Any:
    if is_torch_tensor(value):
        return value.detach().clone()
    return value.copy(order="K") if is_tensor(value) else copy.copy(value)


def is_same(first: Any, second: Any) -> bool:
    if not is_tensor(first):
        return bool(first == second)
    return bool(first.shape == second.shape and ((first == second) | ((first != first) & (second != second))).all())


def restore(value: Any, kept: Any) -> None:
    if is_torch_tensor(value):
        value.data.copy_(kept)
    else:
        value[:] = kept


def _swapped(value: Any, copies: dict[int, Any]) -> Any:
    if id(value) in copies:
        return copies[id(value)]
    if type(value) is dict:
        return {key: _swapped(each, copies) for key, each in value.items()}
    if type(value) in (list, tuple) and not _is_writable(value):
        return type(value)(_swapped(each, copies) for each in value)
    return value


def _swappable(value: Any) -> Iterator[Any]:
    if _is_writable(value):
        yield value
    elif type(value) in (dict, list, tuple):
        for each in value.values() if type(value) is dict else value:
            yield from _swappable(each)


class Fresh:
    """Calls that each find the inputs as the factory made them. `written` are indices into `writable`."""

    def __init__(self, program: Program, written: Sequence[int] = ()) -> None:
        self._program, held = program, writable(program) if written else []
        self._written = [held[index] for index in written]
        self._kept = list(map(copy_of, self._written))
        self._ring = [(program.bound(), self._written)]
        free = set(map(id, _swappable((program.args, program.kwargs)))) - set(map(id, _inside(program.function)))
        #: Whether there can be several at once. What a function or an object holds cannot be swapped for a copy.
        self.has_copies = free.issuperset(map(id, self._written))

    @property
    def call(self) -> Callable[[], Any] | None:
        """The one call that does for all, where nothing is written."""
        return None if self._written else self._ring[0][0]

    def calls(self, count: int) -> list[Callable[[], Any]]:
        if self.call:
            return [self.call] * count
        while len(self._ring) < count:
            copies = {id(each): copy_of(kept) for each, kept in zip(self._written, self._kept)}
            args, kwargs = _swapped((self._program.args, self._program.kwargs), copies)
            self._ring.append((replace(self._program, args=args, kwargs=kwargs).bound(), list(copies.values())))
        for _, values in self._ring[:count]:
            for value, kept in zip(values, self._kept):
                restore(value, kept)
        return [call for call, _ in self._ring[:count]]
