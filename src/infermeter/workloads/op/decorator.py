"""The `@infermeter.op` decorator, which declares an operator's cases.

A suite imports this module in the interpreter under test, so it needs only the standard library.
"""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, Union, overload

from infermeter.errors import UsageError, suggestion

_Factory = TypeVar("_Factory", bound=Callable[..., Any])
#: A count of FLOPs or bytes: a number, or a function of those of the factory's parameters that it names.
Count = Union[float, Callable[..., float], None]

#: The attribute of a decorated function that holds its grids.
_GRIDS_ATTRIBUTE = "__infermeter_grids__"
_MAX_CASES_PER_DECORATOR = 100_000


@dataclass(frozen=True)
class Grid:
    """The cases that one decorator declares. The defaults describe a single case without parameters."""

    #: The values of each parameter that was given as a list. They cross with each other, and with `cases`.
    lists: dict[str, list[Any]] = field(default_factory=dict)
    cases: list[dict[str, Any]] = field(default_factory=lambda: [{}])
    tags: list[str] = field(default_factory=list)
    backward: bool = False
    flops: Count = None
    bytes: Count = None

    def points(self) -> Iterator[dict[str, Any]]:
        """Yield the parameters of each case: every explicit case with every combination of the lists."""
        for case in self.cases:
            for values in itertools.product(*self.lists.values()):
                yield {**case, **dict(zip(self.lists, values))}

    def values(self, name: str) -> list[Any]:
        """Return all the values that are declared for one parameter."""
        values_in_cases = [case[name] for case in self.cases if name in case]
        return [*self.lists.get(name, ()), *values_in_cases]

    def parameter_names(self) -> list[str]:
        """Return the name of each parameter that the grid gives a value to, once."""
        return list(dict.fromkeys(itertools.chain(self.lists, *self.cases)))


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
    grid = Grid(
        lists={name: _as_list(values) for name, values in lists.items()},
        cases=[dict(case) for case in cases],
        tags=[tags] if isinstance(tags, str) else [str(tag) for tag in tags],
        backward=bool(backward),
        flops=flops,
        bytes=bytes,
    )

    def declare(function: Any) -> Any:
        if not callable(function):
            raise UsageError("@infermeter.op takes its values by name, as in @infermeter.op(n=[64, 256]).")
        _validate(grid, function)
        setattr(function, _GRIDS_ATTRIBUTE, [grid, *grids_of(function)])
        return function

    return declare if factory is None else declare(factory)


def _as_list(values: Any) -> list[Any]:
    """Return the members of a list or a range. Anything else, even a tuple, is a single value."""
    return list(values) if isinstance(values, (list, range)) else [values]


def _validate(grid: Grid, function: Any) -> None:
    """Raise `UsageError` if a grid does not fit the function that it decorates, or has too few or too many cases."""
    title = getattr(function, "__name__", "an operator")
    defaults, takes_any_keyword = parameters_of(function)
    for name in grid.parameter_names():
        if name not in defaults and not takes_any_keyword:
            raise UsageError(f"{title} has no parameter {name} for @infermeter.op. {suggestion(name, defaults)}")
        if name in grid.lists and any(name in case for case in grid.cases):
            raise UsageError(f"{title} gives {name} both as a list and in cases. Keep one of them.")
        if _has_ambiguous_values(grid.values(name)):
            raise UsageError(f"{title} has values of {name} that cannot be told apart by name. List names instead.")
    count = len(grid.cases) * math.prod(len(values) for values in grid.lists.values())
    if not 0 < count <= _MAX_CASES_PER_DECORATOR:
        raise UsageError(f"{title} declares {count:,} cases. Give it from 1 to {_MAX_CASES_PER_DECORATOR:,}.")


def _has_ambiguous_values(values: list[Any]) -> bool:
    """Return whether two different values have the same JSON form, so that a worker could not tell them apart."""
    value_by_json = {repr(to_json_value(value)): value for value in values}
    for value in values:
        namesake = value_by_json[repr(to_json_value(value))]
        # Comparing arrays gives an array, which does not count as equal.
        if value is not namesake and (value == namesake) is not True:
            return True
    return False


def grids_of(function: Any) -> list[Grid]:
    """Return the grids that `@infermeter.op` has put on a function, the topmost first. Other objects have none."""
    if not inspect.isfunction(function):
        return []
    return list(vars(function).get(_GRIDS_ATTRIBUTE, ()))


def parameters_of(function: Any) -> tuple[dict[str, Any], bool]:
    """Return a function's named parameters with their defaults, and whether it also takes `**kwargs`.

    A parameter without a default has `inspect.Parameter.empty`.
    """
    defaults = {}
    takes_any_keyword = False
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            takes_any_keyword = True
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            defaults[parameter.name] = parameter.default
    return defaults, takes_any_keyword


def case_entries(operators: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return an entry of plain data for each case of these operators. A function that declares none is one case.

    An entry has the operator's `name`, the case's `params`, the names of the parameters that the operator `takes`
    (None if it takes any), and what is `known` of the case before it is measured, which is its tags.
    """
    return [entry for name, function in operators.items() for entry in _entries_of(name, function)]


def _entries_of(name: str, function: Any) -> Iterator[dict[str, Any]]:
    """Yield the entry of each case of one operator, in each direction that is declared."""
    grids = grids_of(function)
    if grids:
        defaults, takes_any_keyword = parameters_of(function)
        parameter_names = None if takes_any_keyword else list(defaults)
    else:
        grids = [Grid()]
        parameter_names = []
    for grid in grids:
        directions = ("forward", "backward") if grid.backward else ("forward",)
        for point, direction in itertools.product(grid.points(), directions):
            params = {"direction": direction, **to_json_value(point)}
            yield {"name": name, "takes": parameter_names, "known": {"tags": grid.tags}, "params": params}


def to_json_value(value: Any) -> Any:
    """Return a declared value as JSON data, by which a worker finds the value itself again.

    An object that JSON cannot hold, such as a function or a dtype, goes by its name.
    """
    if isinstance(value, (list, tuple)):
        return [to_json_value(member) for member in value]
    if isinstance(value, Mapping):
        return {str(key): to_json_value(member) for key, member in value.items()}
    if _is_array_scalar(value):
        return to_json_value(value.item())
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    name = str(getattr(value, "__name__", value))
    if " at 0x" in name:  # An address differs from process to process.
        return type(value).__name__
    return name.removeprefix("torch.")


def _is_array_scalar(value: Any) -> bool:
    """Return whether a value is a scalar of any array library, without importing one."""
    return not isinstance(value, type) and getattr(value, "shape", None) == () and hasattr(value, "item")
