"""The model source of kernels: imports a reference or a candidate with its constants replaced, and builds it."""

from __future__ import annotations

import ast
import inspect
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from infermeter.core.spec.case import DEFAULT_SEED, Case
from infermeter.errors import UsageError
from infermeter.sources import factory, importing
from infermeter.sources.declarations import is_dotted
from infermeter.sources.program import Program, as_program, is_module
from infermeter.sources.seeding import seed_everything
from infermeter.workloads.check.source_code import (
    TRITON_INTERPRETER,
    assigned_names,
    interprets_triton,
    name_in,
    preloaded_frameworks,
    source_code_of,
)
from infermeter.workloads.check.worker.arrays import JAX, NUMPY, TORCH
from infermeter.workloads.op.decorator import parameters_of

#: Is given a constant's name and the value that its file assigns, and returns the value that it gets instead.
ReplaceConstant = Callable[[str, Any], Any]
_HOOK_NAME = "__replace_constant__"


def preload(case: Case) -> None:
    """Import the frameworks that the kernel will import, and the code that checks it."""
    names = preloaded_frameworks(case)
    if TRITON_INTERPRETER in names:
        _use_triton_interpreter()
    for name in names:
        if name != TRITON_INTERPRETER:
            importing.import_ahead(name)
    for name in ("reference", "candidate", "timing", *(["torch_modes"] if "torch" in sys.modules else [])):
        import_module(f"{__package__}.{name}")


def _use_triton_interpreter() -> None:
    """Have Triton run kernels on the CPU. It reads this as it is imported."""
    os.environ.setdefault("TRITON_INTERPRET", "1")


def import_kernel(case: Case, replace_constant: ReplaceConstant) -> Any:
    """Import the file or the module of a case, and return it. Each constant that `--set` names can be replaced."""
    if interprets_triton(case):
        _use_triton_interpreter()
    seed_everything(case.seed or DEFAULT_SEED)
    if is_dotted(case.model):
        return importing.module_named(case.model.rpartition(":")[0])
    file, _ = importing.split(case.model)
    tree = importing.parse_file(file)
    body = []
    for statement in tree.body:
        body.append(statement)
        # Constants that are derived from this one come later, and so follow it.
        body += [_replacing(name, statement) for name in assigned_names(statement) if name in case.params]
    tree.body = body
    importing.import_file(file, tree, {_HOOK_NAME: replace_constant})
    return importing.module_of(file)


def _replacing(name: str, assignment: ast.stmt) -> ast.stmt:
    """Return the statement that passes a constant through the hook, on the line of its assignment."""
    call = ast.Call(ast.Name(_HOOK_NAME, ast.Load()), [ast.Constant(name), ast.Name(name, ast.Load())], [])
    statement = ast.Assign([ast.Name(name, ast.Store())], call)
    return ast.fix_missing_locations(ast.copy_location(statement, assignment))


def as_type_of(original: Any, value: Any) -> Any:
    """Return a value of `--set` as a tuple if it replaces one, since JSON has only lists."""
    return tuple(value) if isinstance(original, tuple) and isinstance(value, list) else value


def is_factory(target: Any, case: Case) -> bool:
    """Return whether a function makes the kernel, as opposed to being it. A kernel needs arguments that we lack."""
    if not inspect.isfunction(target):
        return False
    parameters = inspect.signature(target).parameters.values()
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return False
    defaults, _ = parameters_of(target)
    required = {name for name, default in defaults.items() if default is inspect.Parameter.empty}
    return required <= {*case.params, *factory.OFFERED}


def keywords_for(target: Any, case: Case, seed: int) -> dict[str, Any]:
    """Return the values of `--set` that a class or a factory names, and the device, dtype and seed if it needs them."""
    try:
        defaults, _ = parameters_of(target)
    except ValueError:  # compiled code has no signature
        return {}
    given = {"device": case.device, "dtype": case.dtype, "seed": seed} if not inspect.isclass(target) else {}
    keywords = {}
    for name, default in defaults.items():
        if name in case.params:
            keywords[name] = as_type_of(default, case.params[name])
        elif given.get(name) is not None:
            keywords[name] = given[name]
        elif default is inspect.Parameter.empty and name in factory.OFFERED:
            keywords[name] = factory.OFFERED[name]
    return keywords


def build_kernel(case: Case, init_inputs: list[Any] | None, seed: int) -> Program:
    """Return the kernel that an imported case names, with any inputs that its factory makes.

    `init_inputs` are a class's arguments in KernelBench's layout. Elsewhere they are None, and `--set` gives them.
    """
    target = factory.function_of(case)
    name = case.model.rpartition(":")[2]
    seed_everything(seed)
    if inspect.isclass(target):
        instance = target(**keywords_for(target, case, seed)) if init_inputs is None else target(*init_inputs)
        if not callable(instance):
            raise UsageError(f"A {name} cannot be called. Derive it from torch.nn.Module, or give it a __call__.")
        return Program(instance)
    if is_factory(target, case):
        return as_program(target(**keywords_for(target, case, seed)), f"{name} returned", {})
    return Program(target)


def library_used_by(case: Case, function: Any, default: str) -> str:
    """Return the library whose arrays a kernel takes, going by the packages that its code uses."""
    if is_module(function):
        return TORCH
    code = source_code_of(case.model)
    packages = code.packages_used_by(name_in(case.model)) if code else {case.model.partition(":")[0].partition(".")[0]}
    if "triton" in packages:
        packages.add(TORCH)
    used = [library for library in (TORCH, JAX, NUMPY) if library in packages]
    uses_only_numpy_of_several = default == NUMPY and len(used) > 1
    if not used or (default in used and not uses_only_numpy_of_several):
        return default
    return used[0]
