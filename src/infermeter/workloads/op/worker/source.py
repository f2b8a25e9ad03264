"""The source of operators. One is named `file.py:name` in a suite, `name` if built in, or `aten.name` in torch."""

from __future__ import annotations

import importlib
import inspect
from typing import Any

from infermeter.core.spec.case import DEFAULT_SEED, Case
from infermeter.errors import UsageError, install_line, suggestion
from infermeter.sources import factory
from infermeter.sources.importing import module_of, split
from infermeter.sources.program import Loaded, Program, as_program
from infermeter.sources.seeding import seed_everything
from infermeter.workloads.op.declaration import operator_name
from infermeter.workloads.op.decorator import Grid, grids_of, parameters_of, to_json_value

#: The fields of a case that are passed to a factory which asks for them.
_CASE_FIELDS = ("seed", "device", "dtype", "direction")
#: The factory's arguments that are reported as facts of its program.
_REPORTED_ARGUMENTS = ("device", "dtype", "direction")


def preload(case: Case) -> None:
    """Import the suite that the case's operator is in."""
    if _is_in_suite_file(case):
        factory.preload(case)
    else:
        _built_in_operators()


def check(case: Case) -> None:
    """Raise `UsageError` if the case's operator does not exist, or its parameters do not fit the factory."""
    function = _factory_of(case)
    if function:
        factory_arguments(case, function)


def load(case: Case) -> Loaded:
    """Return the operator's factory. It is not called until `build`, as its parameters differ from case to case."""
    return Loaded(Program(_factory_of(case)), reason="an operator loads nothing")


def build(case: Case, loaded: Loaded) -> Program:
    """Call the operator's factory with the case's parameters, and return the operator with its inputs."""
    seed_everything(case.seed or DEFAULT_SEED)
    function = loaded.model.function
    if function is None:
        return _build_torch_operator(case)
    arguments = factory_arguments(case, function)
    defaults, _ = parameters_of(function)
    values = {**defaults, **arguments}
    facts = {name: to_json_value(values[name]) for name in _REPORTED_ARGUMENTS if values.get(name) is not None}
    return as_program(function(**arguments), f"{operator_name(case)} returned", facts)


def suite_operators(case: Case) -> dict[str, Any]:
    """Return the factories of the suite that the case's operator is in, by name."""
    if not _is_in_suite_file(case):
        return _built_in_operators()
    seed_everything(case.seed or DEFAULT_SEED)
    suite = module_of(split(case.model)[0])
    return {name: value for name, value in vars(suite).items() if grids_of(value)}


def factory_arguments(case: Case, function: Any) -> dict[str, Any]:
    """Return the arguments to call a factory with. Raise `UsageError` for one that it lacks or does not take."""
    title = operator_name(case)
    defaults, takes_any_keyword = parameters_of(function)
    for name in case.params:
        if name not in defaults and not takes_any_keyword:
            raise UsageError(f"{title} has no parameter {name}. Leave it out, or narrow the pattern.")

    grids = grids_of(function)
    given_fields = case.given()
    json_arguments = {}
    for name in _CASE_FIELDS:
        is_declared = any(grid.values(name) for grid in grids)
        is_wanted = name in defaults or (takes_any_keyword and is_declared)
        if is_wanted and name in given_fields:
            json_arguments[name] = given_fields[name]
    json_arguments.update(case.params)
    arguments = {name: _declared_value(grids, name, value) for name, value in json_arguments.items()}

    for name, default in defaults.items():
        if name in arguments or default is not inspect.Parameter.empty:
            continue
        if name not in factory.OFFERED:
            raise UsageError(f"{title} needs a value for {name}. Declare some, or give --set {name}=VALUE.")
        arguments[name] = factory.OFFERED[name]
    return arguments


def _declared_value(grids: list[Grid], name: str, json_value: Any) -> Any:
    """Return the declared value, such as a tuple or a function, that reached this worker as JSON data.

    A value that was not declared, but given with `--set`, is returned as it is.
    """
    for grid in grids:
        for value in grid.values(name):
            if repr(to_json_value(value)) == repr(json_value):
                return value
    return json_value


def _is_in_suite_file(case: Case) -> bool:
    """Return whether the case's operator is in a file of the user's."""
    return ":" in case.model


def _built_in_operators() -> dict[str, Any]:
    """Import the built-in suite, and return its factories by name."""
    try:
        return dict(importlib.import_module("infermeter.workloads.op.worker.suite").OPERATORS)
    except ModuleNotFoundError as error:
        raise UsageError(f"The built-in suite needs {error.name}: {install_line('torch')}. Or give --suite.") from None


def _factory_of(case: Case) -> Any:
    """Return the factory of the case's operator, or None for an operator of torch itself, such as `aten.add`."""
    if _is_in_suite_file(case):
        return factory.function_of(case)
    operators = _built_in_operators()
    if "." not in case.model and case.model not in operators:
        raise UsageError(f"There is no operator {case.model}. {suggestion(case.model, operators)}")
    return operators.get(case.model)


def _build_torch_operator(case: Case) -> Program:
    """Return an operator call that `--from` collected, on random inputs like those that it had in the model."""
    from infermeter.workloads.op.worker.replaying import replay

    device = case.device or "cpu"
    facts = {"device": device}
    if case.dtype:
        facts["dtype"] = case.dtype
    function, args = replay(case.model, case.params, device, case.dtype)
    return Program(function, args, facts=facts)
