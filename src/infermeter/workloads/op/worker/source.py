"""An operator: of a suite's file as `file.py:name`, of the built-in suite as `name`, or of torch as `aten.name`."""

from __future__ import annotations

import importlib
import inspect
import math
from typing import Any

from infermeter.core.spec.case import DEFAULT_SEED, Case
from infermeter.errors import UsageError, install_line, suggestion
from infermeter.sources import factory
from infermeter.sources.importing import module_of, split
from infermeter.sources.program import Loaded, Program, as_program
from infermeter.sources.seeding import seed_everything
from infermeter.workloads.op.decorator import Count, grids_of, parameters_of, spelt

_OWN_FIELDS = ("seed", "device", "dtype", "direction")


def _built_in() -> dict[str, Any]:
    try:
        return dict(importlib.import_module("infermeter.workloads.op.worker.suite").OPERATORS)
    except ModuleNotFoundError as error:
        raise UsageError(f"The built-in suite needs {error.name}: {install_line('torch')}. Or give --suite.") from None


def preload(case: Case) -> None:
    factory.preload(case) if ":" in case.model else _built_in()


def operators(case: Case) -> dict[str, Any]:
    """Those of the suite that the case's operator is in."""
    if ":" not in case.model:
        return _built_in()
    seed_everything(case.seed or DEFAULT_SEED)
    return {name: each for name, each in vars(module_of(split(case.model)[0])).items() if grids_of(each)}


def _function(case: Case) -> Any:
    """None for one of torch's own."""
    if ":" in case.model:
        return factory.function_of(case)
    if "." not in case.model and case.model not in _built_in():
        raise UsageError(f"There is no operator {case.model}. {suggestion(case.model, _built_in())}")
    return _built_in().get(case.model)


def _arguments(case: Case, function: Any) -> dict[str, Any]:
    title, (named, takes_any) = case.model.rpartition(":")[2], parameters_of(function)
    for name in case.params:
        if name not in named and not takes_any:
            raise UsageError(f"{title} has no parameter {name}. Leave it out, or narrow the pattern.")
    grids, given = grids_of(function), case.given()
    heard = {*named, *(name for name in _OWN_FIELDS if takes_any and any(grid.values(name) for grid in grids))}
    arguments = {**{name: given[name] for name in _OWN_FIELDS if name in given and name in heard}, **case.params}
    for name, value in arguments.items():  # a tuple or an object came here as JSON
        declared = (each for grid in grids for each in grid.values(name) if repr(spelt(each)) == repr(value))
        arguments[name] = next(declared, value)
    for name, default in named.items():
        if name not in arguments and default is inspect.Parameter.empty:
            if name not in factory.OFFERED:
                raise UsageError(f"{title} needs a value for {name}. Declare some, or give --set {name}=VALUE.")
            arguments[name] = factory.OFFERED[name]
    return arguments


def check(case: Case) -> None:
    if function := _function(case):
        _arguments(case, function)


def load(case: Case) -> Loaded:
    return Loaded(Program(_function(case)), reason="an operator loads nothing")


def build(case: Case, loaded: Loaded) -> Program:
    seed_everything(case.seed or DEFAULT_SEED)
    function = loaded.model.function
    if function is None:
        from infermeter.workloads.op.worker.dispatched import replay

        facts = {"device": case.device or "cpu", **({"dtype": case.dtype} if case.dtype else {})}
        return Program(*replay(case.model, case.params, facts["device"], case.dtype), facts=facts)
    arguments = _arguments(case, function)
    used = {**parameters_of(function)[0], **arguments}
    facts = {name: spelt(used[name]) for name in ("device", "dtype", "direction") if used.get(name) is not None}
    return as_program(function(**arguments), f"{case.model.rpartition(':')[2]} returned", facts)


def declared_work(case: Case, function: Any) -> dict[str, float]:
    """`flops` and `bytes`, as far as they are declared. They hold for a backward pass only if they name `direction`."""
    if not (grids := grids_of(function)):
        return {}
    used = {**parameters_of(function)[0], "direction": case.direction, **_arguments(case, function)}

    def worked_out(count: Count) -> float | None:
        named, takes_any = parameters_of(count) if callable(count) else ({}, False)
        if count is None or (case.direction == "backward" and "direction" not in named):
            return None
        if missing := [
            name for name, default in named.items() if name not in used and default is inspect.Parameter.empty
        ]:
            raise UsageError(f"A count of FLOPs or bytes names {missing[0]}. {suggestion(missing[0], used)}")
        found: Any = count(**{n: v for n, v in used.items() if takes_any or n in named}) if callable(count) else count
        if isinstance(found, str) or not 0 <= float(found) < math.inf:
            raise UsageError(f"A count of FLOPs or bytes is {found!r}. Declare a number of 0 or more.")
        return float(found)

    def misses(grid: Any) -> int:
        def among(lists: dict[str, list[Any]]) -> int:
            return sum(spelt(used[name]) not in spelt(values) for name, values in lists.items() if name in used)

        return among(grid.lists) + min(among({name: [each] for name, each in own.items()}) for own in grid.cases)

    grid = min(grids, key=misses)
    counts = {"flops": grid.flops, "bytes": grid.bytes}
    # A plain number was meant for the declared values, and not for those that --set put in their place.
    found = {name: worked_out(count) for name, count in counts.items() if callable(count) or not misses(grid)}
    return {name: count for name, count in found.items() if count is not None}
