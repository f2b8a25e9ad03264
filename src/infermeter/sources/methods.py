"""A method in place of a model's own call."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from infermeter.errors import UsageError, suggestion
from infermeter.sources.program import Program, is_module

# These need gradients, which inference mode would take away.
_TRAINS = re.compile("train|backward|fit")


def method_of(model: Any, name: str) -> Callable[..., Any]:
    method: Callable[..., Any] | None = getattr(model, name, None)
    if not callable(method):
        kinds = (
            kind
            for kind in type(model).__mro__
            if not kind.__module__.startswith(("torch.nn.modules.module", "builtins"))
        )
        own = [each for kind in kinds for each, value in vars(kind).items() if callable(value) and each[0] != "_"]
        raise UsageError(f"{type(model).__name__} has no method {name}. {suggestion(name, own)}")
    return method


def called(program: Program) -> Callable[..., Any]:
    """What gets the program's inputs."""
    name = program.method or ("forward" if is_module(program.function) else None)
    return method_of(program.function, name) if name else program.function


def unbound(program: Program) -> Program:
    """A module's bound method as that module, so that it is treated like one."""
    function, args, kwargs = program.function, program.args, program.kwargs
    if isinstance(function, partial):
        args, kwargs = (*function.args, *args), {**function.keywords, **kwargs}
        function = function.func
    if not (inspect.ismethod(function) and is_module(owner := function.__self__)):
        return program
    name = function.__name__
    if _TRAINS.search(name) or getattr(owner, name, None) != function:
        return program
    return replace(program, function=owner, args=args, kwargs=kwargs, method=name)


def as_module(function: Callable[..., Any], owner: Any = None) -> Any:
    """A module whose forward pass is this function, and whose weights are its owner's."""
    import torch

    class Calling(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model, self.training = owner, getattr(owner, "training", False)

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

    return Calling()


def on_its_method(program: Program, as_a_module: bool) -> Program:
    """Without a method left to apply."""
    if not program.method:
        return program
    function = as_module(called(program), program.function) if as_a_module else called(program)
    return replace(program, function=function, method=None, facts={**program.facts, "method": program.method})
