"""A program: something to call, with its inputs. Every source of models makes one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from infermeter.errors import UsageError

#: The positional and the named arguments of one call.
Inputs = tuple[tuple[Any, ...], dict[str, Any]]
Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Loaded:
    """The part of a model that all its shapes share."""

    model: Any
    #: How long a real, cold load took, download apart. Without one, `reason` says why.
    seconds: float | None = None
    reason: str = ""
    #: Of the user's own code: how long its import took.
    import_seconds: float | None = None


@dataclass(frozen=True)
class Program:
    """`function(*args, **kwargs)` is one inference."""

    #: A `torch.nn.Module`, any other callable, or the `Path` of an ONNX file.
    function: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    #: Case fields as really used, such as the task and the sizes.
    facts: dict[str, Any] = field(default_factory=dict)
    #: Keyword input to {axis: name}, for the axes that differ between the cases of one model.
    dynamic_axes: dict[str, dict[int, str]] = field(default_factory=dict)
    #: Everything but weights and inputs that decides what is computed, where the source can vouch
    #: for it. Without it, a cache key needs a trace of the function.
    identity: str | None = None
    #: Of a pipeline: a list to which each call adds the time at the end of each of its steps.
    marks: list[float] | None = None
    #: Where timed calls take their inputs from, if those differ from call to call.
    sequence: Sequence[Inputs] = ()
    #: Of real inputs: each set of shapes that their `tensor_inputs` have, and what gives such inputs.
    shapes: Mapping[Shapes, Callable[[], Inputs]] = field(default_factory=dict)
    #: Real inputs for calibrating, which are never judged.
    calibration: Sequence[Inputs] = ()
    #: The method of `function` that is called in its place.
    method: str | None = None

    def bound(self, inputs: Inputs | None = None) -> Callable[[], Any]:
        """As a call without arguments, with no Python frame between. `inputs` stand in for its own."""
        args, kwargs = inputs or (self.args, self.kwargs)
        function: Callable[..., Any] = self.function
        return partial(function, *args, **kwargs) if args or kwargs else function


def is_module(value: object) -> bool:
    """Whether this is a `torch.nn.Module`, asked without importing torch."""
    return any(base.__module__ == "torch.nn.modules.module" for base in type(value).__mro__)


def module_weights(module: Any) -> Iterable[Any]:
    """A module's parameters and buffers, tied ones once."""
    return [*module.parameters(), *module.buffers()]


def as_program(made: Any, origin: str, facts: dict[str, Any], method: str | None = None) -> Program:
    function, inputs = made if isinstance(made, tuple) and len(made) == 2 else (made, ())
    if not callable(function) and not method:
        raise UsageError(
            f"{origin} {type(function).__name__}, which cannot be called. "
            "Return a callable without arguments, or (callable, inputs)."
        )
    if isinstance(inputs, Mapping):
        return Program(function, kwargs=dict(inputs), facts=facts, method=method)
    target = getattr(function, method or "forward", function)
    is_spread = isinstance(inputs, tuple) or (isinstance(inputs, list) and _takes_each(target, inputs))
    return Program(function, tuple(inputs) if is_spread else (inputs,), facts=facts, method=method)


def _takes_each(function: Any, inputs: list[Any]) -> bool:
    """A list is one value, unless the function can take its items as arguments."""
    try:
        inspect.signature(function).bind(*inputs)
    except TypeError:
        return False
    except ValueError:  # a built-in that does not say what it takes
        pass
    return True
