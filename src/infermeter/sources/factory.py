"""`file.py:name` or `package.module:name`: the user's own class, model, function or factory."""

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

# What a factory can ask for by name, and what it gets if neither it nor the user has a value.
OFFERED = {
    "batch": DEFAULT_BATCH,
    "seq": DEFAULT_SEQ,
    "seed": DEFAULT_SEED,
    "device": "cpu",
    "dtype": "float32",
}


def _place(model: str) -> Path | str:
    """A file, or the name of a module."""
    return model.rpartition(":")[0] if is_dotted(model) else split(model)[0]


def preload(case: Case) -> None:
    from infermeter.sources.frameworks import frameworks

    importing.put_on_path(_place(case.model))
    for name in frameworks(case.model):
        importing.import_ahead(name)


def _target(case: Case) -> tuple[Any, str | None]:
    """What the case names, and the method of it that `Class.method` or `--method` names."""
    place, name = _place(case.model), split(case.model)[1]
    seed_everything(case.seed or DEFAULT_SEED)
    found = importing.module_named(place) if isinstance(place, str) else module_of(place)
    title, parts = place if isinstance(place, str) else place.name, name.split(".")
    for depth, part in enumerate(parts, 1):
        with importing.first_failure():
            owner, found = found, getattr(found, part, None)
        is_last = depth == len(parts)
        if found is None or (is_last and not callable(found) and not case.method):
            held = {n: v for n, v in vars(owner).items() if callable(v) and n[0] != "_"}
            own = [
                n for n, v in held.items() if depth > 1 or str(getattr(v, "__module__", "")).startswith(owner.__name__)
            ]
            raise UsageError(f"{title} has no function {name}. {suggestion(part, own)}")
        takes_self = inspect.isclass(owner) and inspect.isfunction(inspect.getattr_static(owner, part, None))
        if is_last and (takes_self or (is_module(owner) and inspect.ismethod(found))):
            if case.method:
                raise UsageError(f"{name} names a method already. Leave --method out.")
            return owner, part
    return found, case.method


def function_of(case: Case) -> Callable[..., Any]:
    function: Callable[..., Any] = _target(case)[0]
    return function


def _is_made(case: Case, target: Any) -> bool:
    """Whether this is itself what gets the inputs, so that nothing is called to make it."""
    if is_module(target) or not callable(target):
        return True
    if not case.input or inspect.isclass(target):
        return False
    try:
        named = parameters_of(target)[0]
    except ValueError:  # compiled code has no signature
        return True
    return any(
        default is inspect.Parameter.empty for key, default in named.items() if key not in {*case.params, *OFFERED}
    )


def _arguments(case: Case, function: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """What to call the factory with, and which case fields it then works with."""
    name, is_made = split(case.model)[1], _is_made(case, function)
    if is_made and case.params and (is_module(function) or not callable(function)):
        raise UsageError(f"{name} is made already, so --set would do nothing. Name its class, or use --call-arg.")
    named, takes_any = (dict.fromkeys(case.params), False) if is_made else parameters_of(function)
    given = case.given()
    if (case.workload == "generate" or case.data) and "batch" not in named:  # it sizes inputs that are ours to make
        given.pop("batch", None)
    offered = OFFERED
    if case.input:  # it was not written for us, and its `dtype` or `**options` may mean anything
        offered = {key: value for key, value in OFFERED.items() if named.get(key) is inspect.Parameter.empty}
    for key in case.params:
        if key in OFFERED and not case.input:
            raise UsageError(f"--set {key} has an option of its own. Use {flag(key)}.")
        if key not in named and not takes_any:
            raise UsageError(f"{name} has no parameter {key} for --set. {suggestion(key, set(named) - set(OFFERED))}")
    for size in () if case.input else ("batch", "seq"):
        if size in given and size not in named and not takes_any:
            raise UsageError(f"{name} has no parameter {size}, so {flag(size)} would do nothing. Add one to it.")
    arguments = {**{key: given[key] for key in offered if key in given and (key in named or takes_any)}, **case.params}
    for key, default in named.items():
        if key not in arguments and default is inspect.Parameter.empty:
            if key not in OFFERED:
                raise UsageError(f"{name} needs a value for {key}. Give it with --set {key}=VALUE.")
            arguments[key] = OFFERED[key]
    used = {key: arguments.get(key, named.get(key)) for key in OFFERED if not case.input}
    return arguments, {key: value for key, value in used.items() if isinstance(value, type(OFFERED[key]))}


def check(case: Case) -> None:
    _arguments(case, function_of(case))
    if case.checkpoint:
        from infermeter.sources import checkpoint

        checkpoint.check(case.checkpoint)


def load(case: Case) -> Loaded:
    """A factory gets the shape, so all its work is done here, anew in each process."""
    began = time.perf_counter()
    target, method = _target(case)
    imported = time.perf_counter() - began
    arguments, facts = _arguments(case, target)
    seed_everything(facts.get("seed", case.seed or DEFAULT_SEED))
    is_made, start = _is_made(case, target), time.perf_counter()
    with importing.first_failure():
        made = _with_arguments(target, arguments) if is_made else target(**arguments)
    program = methods.unbound(as_program(made, f"{split(case.model)[1]} returned", facts, method))
    if case.checkpoint:
        from infermeter.sources import checkpoint

        checkpoint.load_into(program.function, case.checkpoint)
    seconds = None if is_made and not case.checkpoint else time.perf_counter() - start
    program = _with_its_inputs(case, program)
    if (
        is_made
        and "torch" in sys.modules
        and not is_module(program.function)
        and not method
        and case.runtime != "python"
    ):
        facts = {name: fact for name, fact in program.facts.items() if name != "dtype"}
        program = replace(program, function=methods.as_module(program.function), facts=facts)
    return Loaded(program, seconds, "it is made as its module is imported: see import", imported)


def _with_arguments(function: Any, arguments: dict[str, Any]) -> Any:
    return partial(function, **arguments) if arguments else function


def _with_its_inputs(case: Case, program: Program) -> Program:
    if case.workload == "generate" or not (case.input or is_module(program.function)):
        return program
    from infermeter.sources import shaped_inputs

    program = shaped_inputs.with_inputs(case, program) if case.input else program
    if case.input or not (case.data or case.generate_arg or program.args or program.kwargs):
        shaped_inputs.require_inputs(case, program)
    return program


def build(case: Case, loaded: Loaded) -> Program:
    program: Program = loaded.model
    return program
