"""Declaring an operator's cases. A suite imports this in the interpreter under test, so it needs nothing installed."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, Union, overload

from infermeter.errors import UsageError, suggestion

_Factory = TypeVar("_Factory", bound=Callable[..., Any])
#: A number, or a function of those of the factory's parameters that it names.
Count = Union[float, Callable[..., float], None]

_GRIDS = "__infermeter_grids__"
_MOST_CASES = 100_000


@dataclass(frozen=True)
class Grid:
    """What one decorator declares."""

    lists: dict[str, list[Any]]
    cases: list[dict[str, Any]]
    tags: list[str]
    backward: bool
    flops: Count
    bytes: Count

    def points(self) -> Iterator[dict[str, Any]]:
        for case, values in itertools.product(self.cases, itertools.product(*self.lists.values())):
            yield {**case, **dict(zip(self.lists, values))}

    def values(self, name: str) -> list[Any]:
        return [*self.lists.get(name, ()), *(case[name] for case in self.cases if name in case)]


@overload
def op(factory: _Factory, /) -> _Factory: ...


@overload
def op(
    *,
    cases: Sequence[Mapping[str, Any]] = ...,
    tags: str | Sequence[str] = ...,
    backward: bool = ...,
    flops: Count = ...,
    bytes: Count = ...,
    **lists: Any,
) -> Callable[[_Factory], _Factory]: ...


def op(
    factory: Any = None,
    /,
    *,
    cases: Sequence[Mapping[str, Any]] = ({},),
    tags: str | Sequence[str] = (),
    backward: bool = False,
    flops: Count = None,
    bytes: Count = None,
    **lists: Any,
) -> Any:
    """Make a factory an operator of a suite, for `infermeter ops`. The function itself stays as it is.

    Each `NAME=[values]` is a parameter of the factory. The lists cross with each other, and with the explicit
    `cases`. A tuple is one value. `backward` adds each case's backward pass. `flops` and `bytes` are those of
    one call: numbers, or functions of the parameters that they name. Decorators can be stacked.
    """
    if not all(isinstance(case, Mapping) for case in cases):
        raise UsageError("@infermeter.op takes cases as a list of dicts, such as cases=[{'n': 64}].")
    crossed = {name: list(each) if isinstance(each, (list, range)) else [each] for name, each in lists.items()}
    named = [tags] if isinstance(tags, str) else list(map(str, tags))
    grid = Grid(crossed, list(map(dict, cases)), named, bool(backward), flops, bytes)

    def declare(function: Any) -> Any:
        if not callable(function):
            raise UsageError("@infermeter.op takes its values by name, as in @infermeter.op(n=[64, 256]).")
        _check(grid, function)
        setattr(function, _GRIDS, [grid, *grids_of(function)])
        return function

    return declare if factory is None else declare(factory)


def _check(grid: Grid, function: Any) -> None:
    title, (named, takes_any) = getattr(function, "__name__", "an operator"), parameters_of(function)
    for name in dict.fromkeys([*grid.lists, *(name for case in grid.cases for name in case)]):
        if name not in named and not takes_any:
            raise UsageError(f"{title} has no parameter {name} for @infermeter.op. {suggestion(name, named)}")
        if name in grid.lists and any(name in case for case in grid.cases):
            raise UsageError(f"{title} gives {name} both as a list and in cases. Keep one of them.")
        values = {repr(spelt(each)): each for each in grid.values(name)}
        if any(
            each is not (kept := values[repr(spelt(each))]) and not _equal(each, kept) for each in grid.values(name)
        ):
            raise UsageError(f"{title} has values of {name} that cannot be told apart by name. List names instead.")
    count = len(grid.cases) * math.prod(map(len, grid.lists.values()))
    if not 0 < count <= _MOST_CASES:
        raise UsageError(f"{title} declares {count:,} cases. Give it from 1 to {_MOST_CASES:,}.")


def _equal(first: Any, second: Any) -> bool:
    return (first == second) is True


def grids_of(function: Any) -> list[Grid]:
    return list(vars(function).get(_GRIDS, ())) if inspect.isfunction(function) else []


def parameters_of(function: Any) -> tuple[dict[str, Any], bool]:
    """Name to default, and whether it takes any other name too."""
    parameters = inspect.signature(function).parameters.values()
    named = {p.name: p.default for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    return named, any(p.kind is p.VAR_KEYWORD for p in parameters)


def listed(operators: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each case as plain data. A function that declares none is one case."""
    entries = []
    for name, function in operators.items():
        named, takes_any = parameters_of(function) if grids_of(function) else ({}, False)
        for grid in grids_of(function) or [Grid({}, [{}], [], False, None, None)]:
            about = {"name": name, "takes": None if takes_any else list(named), "known": {"tags": grid.tags}}
            directions = ("forward", "backward") if grid.backward else ("forward",)
            for point, direction in itertools.product(grid.points(), directions):
                entries.append({**about, "params": {"direction": direction, **spelt(point)}})
    return entries


def spelt(value: Any) -> Any:
    """A declared value as JSON data, by which a worker finds the value itself again."""
    if isinstance(value, (list, tuple)):
        return list(map(spelt, value))
    if isinstance(value, Mapping):
        return {str(key): spelt(each) for key, each in value.items()}
    if hasattr(value, "item") and getattr(value, "shape", None) == () and not isinstance(value, type):
        return spelt(value.item())
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    text = str(getattr(value, "__name__", value))
    return type(value).__name__ if " at 0x" in text else text.removeprefix("torch.")
