"""`file.py:factory`: the user's own function makes the thing to measure."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError, suggestion
from infermeter.models import Loaded, Program
from infermeter.models.seeding import seed_everything
from infermeter.operators import parameters_of
from infermeter.spec.case import DEFAULT_BATCH, DEFAULT_SEED, DEFAULT_SEQ, Case
from infermeter.spec.registry import flag

# What a factory can ask for by name, and what it gets if neither it nor the user has a value.
OFFERED = {
    "batch": DEFAULT_BATCH,
    "seq": DEFAULT_SEQ,
    "seed": DEFAULT_SEED,
    "device": "cpu",
    "dtype": "float32",
}


def split(model: str) -> tuple[Path, str]:
    file, _, name = model.rpartition(":")
    return Path(file).absolute(), name


def preload(case: Case) -> None:
    from infermeter.models.frameworks import frameworks

    file, factory = split(case.model)
    _put_on_path(file)
    for name in frameworks(file, factory):
        # If it matters, the factory's own import will fail too, and say where.
        with suppress(Exception):
            parent, _, last = name.rpartition(".")
            if not (parent and hasattr(importlib.import_module(parent), last)):
                importlib.import_module(name)


def _put_on_path(file: Path) -> None:
    if str(file.parent) not in sys.path[:1]:
        sys.path.insert(0, str(file.parent))


@cache
def module_of(file: Path) -> Any:
    _put_on_path(file)
    # Under its own name where that is free, so that pickling and sibling imports find it.
    name = file.stem if file.stem not in sys.modules and "." not in file.stem else "__factory__"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec
    try:
        # Not through the loader: its bytecode cache misses an edit within the same second.
        code = compile(file.read_bytes(), str(file), "exec", dont_inherit=True)
    except SyntaxError as error:
        raise UsageError(f"{file.name}, line {error.lineno}: {error.msg}. Fix the file and run again.") from None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(code, vars(module))
    return module


def function_of(case: Case) -> Callable[..., Any]:
    file, name = split(case.model)
    seed_everything(case.seed or DEFAULT_SEED)
    module = module_of(file)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        own = [n for n, v in vars(module).items() if callable(v) and getattr(v, "__module__", "") == module.__name__]
        raise UsageError(f"{file.name} has no function {name}. {suggestion(name, own)}")
    return function


def _arguments(case: Case, function: Callable[..., Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What to call the factory with, and which case fields it then works with."""
    name = split(case.model)[1]
    named, takes_any = parameters_of(function)
    given = case.given()
    if (case.workload == "generate" or case.data) and "batch" not in named:  # it sizes inputs that are ours to make
        given.pop("batch", None)
    for key in case.params:
        if key in OFFERED:
            raise UsageError(f"--set {key} has an option of its own. Use {flag(key)}.")
        if key not in named and not takes_any:
            raise UsageError(f"{name} has no parameter {key} for --set. {suggestion(key, set(named) - set(OFFERED))}")
    for size in ("batch", "seq"):
        if size in given and size not in named and not takes_any:
            raise UsageError(f"{name} has no parameter {size}, so {flag(size)} would do nothing. Add one to it.")
    arguments = dict(case.params)
    arguments.update({key: given[key] for key in OFFERED if key in given and (key in named or takes_any)})
    for key, default in named.items():
        if key not in arguments and default is inspect.Parameter.empty:
            if key not in OFFERED:
                raise UsageError(f"{name} needs a value for {key}. Give it with --set {key}=VALUE.")
            arguments[key] = OFFERED[key]
    used = {key: arguments.get(key, named.get(key)) for key in OFFERED}
    return arguments, {key: value for key, value in used.items() if isinstance(value, type(OFFERED[key]))}


def check(case: Case) -> None:
    _arguments(case, function_of(case))


def load(case: Case) -> Loaded:
    """A factory gets the shape, so all its work is done here, anew in each process."""
    began = time.perf_counter()
    function = function_of(case)
    imported = time.perf_counter() - began
    arguments, facts = _arguments(case, function)
    seed_everything(facts.get("seed", case.seed or DEFAULT_SEED))
    start = time.perf_counter()
    made = function(**arguments)
    seconds = time.perf_counter() - start
    return Loaded(as_program(made, f"{split(case.model)[1]} returned", facts), seconds, import_seconds=imported)


def as_program(made: Any, origin: str, facts: dict[str, Any]) -> Program:
    function, inputs = made if isinstance(made, tuple) and len(made) == 2 else (made, ())
    if not callable(function):
        raise UsageError(
            f"{origin} {type(function).__name__}, which cannot be called. "
            "Return a callable without arguments, or (callable, inputs)."
        )
    if isinstance(inputs, Mapping):
        return Program(function, kwargs=dict(inputs), facts=facts)
    return Program(function, tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,), facts=facts)


def build(case: Case, loaded: Loaded) -> Program:
    program: Program = loaded.model
    return program
