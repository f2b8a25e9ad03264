"""Restores the inputs that an operator writes into before each of its calls, outside the timed span.

A buffer here is anything that a call could write into: an array, a tensor, or a flat list of numbers or texts.
"""

from __future__ import annotations

import copy
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from infermeter.core.exchange.tensors import is_tensor, is_torch_tensor
from infermeter.sources.program import Program

#: How many levels of containers, attributes and closures are searched for buffers.
_MAX_SEARCH_DEPTH = 4


def _is_buffer(value: Any) -> bool:
    """Return whether a value is an array or a flat list that can be written into, and restored."""
    if is_torch_tensor(value):
        return bool(not value.is_quantized and not value.is_nested and str(value.layout) == "torch.strided")
    if is_tensor(value):
        flags = getattr(value, "flags", None)  # Immutable arrays, such as JAX's, have none.
        return bool(getattr(flags, "writeable", False) and value.shape)
    if type(value) is list:
        return bool(value) and type(value[0]) in (int, float, str, bytes)
    return isinstance(value, (bytearray, array))


def _captured_by(function: Any) -> list[Any]:
    """Return what a callable holds on to: its instance, its defaults, its closure and the global arrays it names."""
    captured = [getattr(function, "__self__", None)]
    captured.extend(getattr(function, "__defaults__", None) or ())
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The cell is empty.
            captured.append(cell.cell_contents)
    if isinstance(function, FunctionType):
        named_globals = [function.__globals__.get(name) for name in function.__code__.co_names]
        captured.extend(value for value in named_globals if is_tensor(value))
    return captured


def _values_held_by(value: Any) -> list[Any]:
    """Return a container's members or what a callable has captured, and then the arrays among its attributes."""
    if isinstance(value, dict):
        children = list(value.values())
    elif isinstance(value, (list, tuple)):
        children = list(value)
    elif isinstance(value, partial):
        children = [value.func, *value.args, *value.keywords.values()]
    elif callable(value):
        children = _captured_by(value)
    else:
        children = []
    if not isinstance(value, (ModuleType, type)):
        attributes = getattr(value, "__dict__", {})
        children.extend(attribute for attribute in attributes.values() if is_tensor(attribute))
    return children


def _reachable_buffers(value: Any, depth: int = 0) -> Iterator[Any]:
    """Yield the buffers that can be reached from a value, through containers, attributes and closures."""
    if _is_buffer(value):
        yield value
    elif depth < _MAX_SEARCH_DEPTH:
        for child in _values_held_by(value):
            yield from _reachable_buffers(child, depth + 1)


def buffers_of(program: Program) -> list[Any]:
    """Return the buffers that a program could write into, each once, and in the same order in every process."""
    buffers = _reachable_buffers([*program.args, program.kwargs, program.function])
    return list({id(buffer): buffer for buffer in buffers}.values())


def copy_buffer(buffer: Any) -> Any:
    """Return a copy of a buffer, with the same layout in memory."""
    if is_torch_tensor(buffer):
        return buffer.detach().clone()
    if is_tensor(buffer):
        return buffer.copy(order="K")
    return copy.copy(buffer)


def have_same_contents(first: Any, second: Any) -> bool:
    """Return whether two buffers hold the same values. In arrays, NaN equals NaN."""
    if not is_tensor(first):
        return bool(first == second)
    if first.shape != second.shape:
        return False
    both_nan = (first != first) & (second != second)
    return bool(((first == second) | both_nan).all())


def restore_buffer(buffer: Any, original: Any) -> None:
    """Overwrite a buffer in place with the contents of `original`."""
    if is_torch_tensor(buffer):
        buffer.data.copy_(original)
    else:
        buffer[:] = original


def _with_copies(value: Any, copies_by_id: dict[int, Any]) -> Any:
    """Return a nest of plain containers in which each buffer that has a copy is replaced by it."""
    if id(value) in copies_by_id:
        return copies_by_id[id(value)]
    if type(value) is dict:
        return {key: _with_copies(member, copies_by_id) for key, member in value.items()}
    if type(value) in (list, tuple) and not _is_buffer(value):
        return type(value)(_with_copies(member, copies_by_id) for member in value)
    return value


def _replaceable_buffers(value: Any) -> Iterator[Any]:
    """Yield the buffers that `_with_copies` can replace, which are those in plain dicts, lists and tuples."""
    if _is_buffer(value):
        yield value
    elif type(value) is dict:
        for member in value.values():
            yield from _replaceable_buffers(member)
    elif type(value) in (list, tuple):
        for member in value:
            yield from _replaceable_buffers(member)


class _BoundCall(NamedTuple):
    """A call of the operator, and the buffers that it writes into."""

    call: Callable[[], Any]
    written_buffers: list[Any]


class FreshCalls:
    """Makes calls of an operator that each find the inputs as the factory made them."""

    def __init__(self, program: Program, written: Sequence[int] = ()) -> None:
        """`written` holds the positions, in `buffers_of(program)`, of the buffers that a call writes into."""
        buffers = buffers_of(program) if written else []
        self._program = program
        self._written_buffers = [buffers[position] for position in written]
        self._originals = [copy_buffer(buffer) for buffer in self._written_buffers]
        self._bound_calls = [_BoundCall(program.bound(), self._written_buffers)]

        # What a function or an object holds cannot be swapped for a copy.
        argument_ids = {id(buffer) for buffer in _replaceable_buffers((program.args, program.kwargs))}
        captured_ids = {id(buffer) for buffer in _reachable_buffers(program.function)}
        replaceable_ids = argument_ids - captured_ids
        #: Whether several calls can be ready at once, each with its own copies of the written inputs.
        self.can_copy_inputs = all(id(buffer) in replaceable_ids for buffer in self._written_buffers)

    @property
    def reusable_call(self) -> Callable[[], Any] | None:
        """Return the call that can simply be repeated, or None if the operator writes into its inputs."""
        return None if self._written_buffers else self._bound_calls[0].call

    def calls(self, count: int) -> list[Callable[[], Any]]:
        """Return this many calls, whose inputs have been restored. Each may be made once."""
        if self.reusable_call:
            return [self.reusable_call] * count
        while len(self._bound_calls) < count:
            self._bound_calls.append(self._call_on_copies())
        bound_calls = self._bound_calls[:count]
        for bound_call in bound_calls:
            for buffer, original in zip(bound_call.written_buffers, self._originals):
                restore_buffer(buffer, original)
        return [bound_call.call for bound_call in bound_calls]

    def _call_on_copies(self) -> _BoundCall:
        """Return another call of the operator, with its own copies of the inputs that it writes into."""
        copies = [copy_buffer(original) for original in self._originals]
        copies_by_id = {id(buffer): duplicate for buffer, duplicate in zip(self._written_buffers, copies)}
        args, kwargs = _with_copies((self._program.args, self._program.kwargs), copies_by_id)
        return _BoundCall(replace(self._program, args=args, kwargs=kwargs).bound(), copies)
