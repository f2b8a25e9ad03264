"""The model source for `file.py:name` and `package.module:name`: the user's own class, model, function or factory."""

from __future__ import annotations

import inspect
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import DEFAULT_BATCH, DEFAULT_SEED, DEFAULT_SEQ, Case
from infermeter.core.spec.registry import flag
from infermeter.errors import UsageError, suggestion
from infermeter.sources import importing, methods
from infermeter.sources.declarations import is_dotted
from infermeter.sources.importing import module_of, split
from infermeter.sources.program import Loaded, Program, as_program, is_module
from infermeter.sources.seeding import seed_everything
from infermeter.workloads.op.decorator import parameters_of

#: The case fields that a factory can take as parameters, each with the value it gets if nobody gives one.
OFFERED = {
    "batch": DEFAULT_BATCH,
    "seq": DEFAULT_SEQ,
    "seed": DEFAULT_SEED,
    "device": "cpu",
    "dtype": "float32",
}
_NO_DEFAULT = inspect.Parameter.empty


def preload(case: Case) -> None:
    """Import the frameworks that the user's code will import, without running that code."""
    from infermeter.sources.frameworks import frameworks

    importing.put_on_path(_file_or_module(case.model))
    for name in frameworks(case.model):
        importing.import_ahead(name)


def check(case: Case) -> None:
    """Raise `UsageError` if the named object or the checkpoint is missing, or if the options do not fit the factory."""
    _factory_arguments(case, function_of(case))
    if case.checkpoint:
        from infermeter.sources import checkpoint

        checkpoint.check(case.checkpoint)


def load(case: Case) -> Loaded:
    """Import the user's code, call the factory if it names one, and return the program with its inputs.

    A factory receives the sizes, so all its work is done here, anew in each process.
    """
    import_start = time.perf_counter()
    target, method = _resolve_target(case)
    import_seconds = time.perf_counter() - import_start

    arguments, facts = _factory_arguments(case, target)
    seed_everything(facts.get("seed", case.seed or DEFAULT_SEED))
    is_model = _is_model_itself(case, target)
    load_start = time.perf_counter()
    with importing.first_failure():
        model = _bind_keywords(target, arguments) if is_model else target(**arguments)
    program = methods.unbind_method(as_program(model, f"{split(case.model)[1]} returned", facts, method))
    if case.checkpoint:
        from infermeter.sources import checkpoint

        checkpoint.load_into(program.function, case.checkpoint)
    load_seconds = None if is_model and not case.checkpoint else time.perf_counter() - load_start

    program = _with_checked_inputs(case, program)
    is_plain_function = is_model and not method and not is_module(program.function)
    if is_plain_function and "torch" in sys.modules and case.runtime != "python":
        facts = {name: fact for name, fact in program.facts.items() if name != "dtype"}
        program = replace(program, function=methods.as_module(program.function), facts=facts)
    return Loaded(
        program,
        seconds=load_seconds,
        reason="it is made as its module is imported: see import",
        import_seconds=import_seconds,
    )


def build(case: Case, loaded: Loaded) -> Program:
    """Return the program that `load` made, which has its inputs already."""
    program: Program = loaded.model
    return program


def function_of(case: Case) -> Callable[..., Any]:
    """Import the user's code, and return the class, model or function that the case names."""
    function: Callable[..., Any] = _resolve_target(case)[0]
    return function


def _file_or_module(model: str) -> Path | str:
    """Return the part of a model's name before the colon: a file's path, or a module's dotted name."""
    if is_dotted(model):
        return model.rpartition(":")[0]
    return split(model)[0]


def _resolve_target(case: Case) -> tuple[Any, str | None]:
    """Import the object that the case names. Return it, and the method that `Class.method` or `--method` names."""
    location = _file_or_module(case.model)
    name = split(case.model)[1]
    seed_everything(case.seed or DEFAULT_SEED)
    if isinstance(location, str):
        target = importing.module_named(location)
        module_title = location
    else:
        target = module_of(location)
        module_title = location.name

    attributes = name.split(".")
    for depth, attribute in enumerate(attributes, 1):
        owner = target
        with importing.first_failure():
            target = getattr(owner, attribute, None)
        is_last = depth == len(attributes)
        if target is None or (is_last and not callable(target) and not case.method):
            alternatives = _public_callables(owner, include_imported=depth > 1)
            raise UsageError(f"{module_title} has no function {name}. {suggestion(attribute, alternatives)}")
        if is_last and _is_instance_method(owner, attribute, target):
            if case.method:
                raise UsageError(f"{name} names a method already. Leave --method out.")
            return owner, attribute
    return target, case.method


def _public_callables(owner: Any, include_imported: bool) -> list[str]:
    """Return the names of an object's public callables. A module's imported ones are listed only if asked for."""
    callables = {name: value for name, value in vars(owner).items() if callable(value) and not name.startswith("_")}
    if include_imported:
        return list(callables)
    return [
        name for name, value in callables.items() if str(getattr(value, "__module__", "")).startswith(owner.__name__)
    ]


def _is_instance_method(owner: Any, name: str, value: Any) -> bool:
    """Return whether an attribute is a method of a class that takes `self`, or a bound method of a torch module."""
    if inspect.isclass(owner):
        return inspect.isfunction(inspect.getattr_static(owner, name, None))
    return is_module(owner) and inspect.ismethod(value)


def _is_model_itself(case: Case, target: Any) -> bool:
    """Return whether the target is called on the inputs, as opposed to being a factory that makes the model."""
    if is_module(target) or not callable(target):
        return True
    if not case.input or inspect.isclass(target):
        return False
    try:
        defaults = parameters_of(target)[0]
    except ValueError:  # Compiled code has no signature.
        return True
    supplied = {*case.params, *OFFERED}
    return any(default is _NO_DEFAULT for name, default in defaults.items() if name not in supplied)


def _factory_arguments(case: Case, factory: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the keyword arguments to call a factory with, and the case fields that it then works with."""
    factory_name = split(case.model)[1]
    if _is_model_itself(case, factory):
        if case.params and (is_module(factory) or not callable(factory)):
            raise UsageError(
                f"{factory_name} is made already, so --set would do nothing. Name its class, or use --call-arg."
            )
        defaults: dict[str, Any] = dict.fromkeys(case.params)
        takes_any_keyword = False
    else:
        defaults, takes_any_keyword = parameters_of(factory)

    options = case.given()
    if (case.workload == "generate" or case.data) and "batch" not in defaults:
        options.pop("batch", None)  # It sizes inputs that infermeter makes, and not the factory.
    _check_options_reach_factory(case, options, defaults, takes_any_keyword)

    offered = list(OFFERED)
    if case.input:
        # This code was not written for infermeter, so its `dtype` or `**options` may mean anything.
        offered = [name for name in OFFERED if defaults.get(name) is _NO_DEFAULT]
    arguments = {name: options[name] for name in offered if name in options and (name in defaults or takes_any_keyword)}
    arguments.update(case.params)
    for name, default in defaults.items():
        if name not in arguments and default is _NO_DEFAULT:
            if name not in OFFERED:
                raise UsageError(f"{factory_name} needs a value for {name}. Give it with --set {name}=VALUE.")
            arguments[name] = OFFERED[name]

    if case.input:
        return arguments, {}
    values = {name: arguments.get(name, defaults.get(name)) for name in OFFERED}
    return arguments, {name: value for name, value in values.items() if isinstance(value, type(OFFERED[name]))}


def _check_options_reach_factory(
    case: Case, options: dict[str, Any], defaults: dict[str, Any], takes_any_keyword: bool
) -> None:
    """Refuse a `--set`, `--batch` or `--seq` for which the factory has no parameter. `defaults` has its parameters."""
    factory_name = split(case.model)[1]
    for name in case.params:
        if name in OFFERED and not case.input:
            raise UsageError(f"--set {name} has an option of its own. Use {flag(name)}.")
        if name not in defaults and not takes_any_keyword:
            hint = suggestion(name, set(defaults) - set(OFFERED))
            raise UsageError(f"{factory_name} has no parameter {name} for --set. {hint}")
    if case.input or takes_any_keyword:
        return
    for size in ("batch", "seq"):
        if size in options and size not in defaults:
            raise UsageError(
                f"{factory_name} has no parameter {size}, so {flag(size)} would do nothing. Add one to it."
            )


def _bind_keywords(function: Any, arguments: dict[str, Any]) -> Any:
    """Return the function with these keyword arguments bound, or the function itself if there are none."""
    return partial(function, **arguments) if arguments else function


def _with_checked_inputs(case: Case, program: Program) -> Program:
    """Return the program with the inputs of `--input`, if any. Refuse it if its call would lack an argument."""
    if case.workload == "generate" or not (case.input or is_module(program.function)):
        return program
    from infermeter.sources import shaped_inputs

    if case.input:
        program = shaped_inputs.with_inputs(case, program)
    has_other_inputs = case.data or case.generate_arg or program.args or program.kwargs
    if case.input or not has_other_inputs:
        shaped_inputs.require_inputs(case, program)
    return program
