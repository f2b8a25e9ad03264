"""Works out the FLOPs and bytes that `@infermeter.op` declares for one case."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError, suggestion
from infermeter.workloads.op.decorator import Grid, grids_of, parameters_of, to_json_value
from infermeter.workloads.op.worker.source import factory_arguments


def declared_work(case: Case, factory: Any) -> dict[str, float]:
    """Return the `flops` and `bytes` of one call of the case, as far as its factory's decorators declare them.

    A count holds for a backward pass only if it is a function that names `direction`.
    """
    grids = grids_of(factory)
    if not grids:
        return {}
    defaults, _ = parameters_of(factory)
    arguments = {**defaults, "direction": case.direction, **factory_arguments(case, factory)}
    nearest_grid = min(grids, key=lambda grid: _distance_from(grid, arguments))
    is_declared_case = _distance_from(nearest_grid, arguments) == 0
    is_backward = case.direction == "backward"

    work = {}
    for name, count in (("flops", nearest_grid.flops), ("bytes", nearest_grid.bytes)):
        if callable(count):
            formula_parameters, _ = parameters_of(count)
            if not is_backward or "direction" in formula_parameters:
                work[name] = _validated(_evaluate(count, arguments))
        elif count is not None and is_declared_case and not is_backward:
            # A plain number was meant for the declared values, and not for those that --set put in their place.
            work[name] = _validated(count)
    return work


def _distance_from(grid: Grid, arguments: dict[str, Any]) -> int:
    """Return how many of a factory's arguments differ from those of the grid's nearest case."""
    distances_from_cases = []
    for case in grid.cases:
        values_of_case = {name: [value] for name, value in case.items()}
        distances_from_cases.append(_count_undeclared(values_of_case, arguments))
    return _count_undeclared(grid.lists, arguments) + min(distances_from_cases)


def _count_undeclared(declared_values: dict[str, list[Any]], arguments: dict[str, Any]) -> int:
    """Return how many arguments have a value that is not among those declared for their parameter."""
    count = 0
    for name, values in declared_values.items():
        if name in arguments and to_json_value(arguments[name]) not in to_json_value(values):
            count += 1
    return count


def _evaluate(formula: Callable[..., float], arguments: dict[str, Any]) -> Any:
    """Call a formula for FLOPs or bytes with those of the factory's arguments that it names."""
    defaults, takes_any_keyword = parameters_of(formula)
    for name, default in defaults.items():
        if name not in arguments and default is inspect.Parameter.empty:
            raise UsageError(f"A count of FLOPs or bytes names {name}. {suggestion(name, arguments)}")
    if takes_any_keyword:
        return formula(**arguments)
    return formula(**{name: value for name, value in arguments.items() if name in defaults})


def _validated(count: Any) -> float:
    """Return a count as a float, or raise `UsageError` unless it is a finite number of 0 or more."""
    if isinstance(count, str) or not 0 <= float(count) < math.inf:
        raise UsageError(f"A count of FLOPs or bytes is {count!r}. Declare a number of 0 or more.")
    return float(count)
