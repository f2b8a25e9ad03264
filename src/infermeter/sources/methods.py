"""Lets a program call one of its model's methods, in place of the model itself."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from infermeter.errors import UsageError, suggestion
from infermeter.sources.program import Program, is_module

#: Matches the names of methods that need gradients, which inference mode would take away.
_TRAINING_METHOD = re.compile("train|backward|fit")


def _find_method(model: Any, name: str) -> Callable[..., Any]:
    """Return a model's method with this name. If it has none, raise `UsageError` and suggest its own methods."""
    method: Callable[..., Any] | None = getattr(model, name, None)
    if callable(method):
        return method
    method_names = []
    for base in type(model).__mro__:
        if not base.__module__.startswith(("torch.nn.modules.module", "builtins")):
            method_names += [key for key, value in vars(base).items() if callable(value) and not key.startswith("_")]
    raise UsageError(f"{type(model).__name__} has no method {name}. {suggestion(name, method_names)}")


def entry_point(program: Program) -> Callable[..., Any]:
    """Return what receives a program's inputs: its named method, a module's `forward`, or the function itself."""
    if program.method:
        return _find_method(program.function, program.method)
    if is_module(program.function):
        return _find_method(program.function, "forward")
    function: Callable[..., Any] = program.function
    return function


def unbind_method(program: Program) -> Program:
    """Turn a program that calls a torch module's bound method into one of that module, with the method's name.

    It is then cast, moved and exported as any module is. Other programs, and training methods, are left as they are.
    """
    function = program.function
    args = program.args
    kwargs = program.kwargs
    if isinstance(function, partial):
        args = (*function.args, *args)
        kwargs = {**function.keywords, **kwargs}
        function = function.func
    if not (inspect.ismethod(function) and is_module(function.__self__)):
        return program
    module = function.__self__
    name = function.__name__
    if _TRAINING_METHOD.search(name) or getattr(module, name, None) != function:
        return program
    return replace(program, function=module, args=args, kwargs=kwargs, method=name)


def as_module(function: Callable[..., Any], owner: Any = None) -> Any:
    """Return a torch module whose forward pass is this function, and whose weights are those of `owner`."""
    import torch

    class Calling(torch.nn.Module):  # type: ignore[misc]
        """A module that calls a function. Reports and messages show this class's name."""

        def __init__(self) -> None:
            super().__init__()
            self.model = owner
            self.training = getattr(owner, "training", False)

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            """Call the wrapped function."""
            return function(*args, **kwargs)

    return Calling()


def bind_method(program: Program, wrap_in_module: bool) -> Program:
    """Return a program whose function is the model's named method, so that no method is left to apply."""
    if not program.method:
        return program
    function = entry_point(program)
    if wrap_in_module:
        function = as_module(function, owner=program.function)
    return replace(program, function=function, method=None, facts={**program.facts, "method": program.method})
