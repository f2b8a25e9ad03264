"""A program is something to call, with its inputs. Every source of models makes one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from infermeter.errors import UsageError

#: The positional and the keyword arguments of one call.
Inputs = tuple[tuple[Any, ...], dict[str, Any]]
#: The shape of each tensor among one call's inputs, in order.
Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Loaded:
    """A loaded model without inputs, which cases of all shapes can share."""

    model: Any
    #: How long a real, cold load took, not counting the download. If it is None, `reason` says why.
    seconds: float | None = None
    reason: str = ""
    #: How long the user's own code took to import, if the model comes from such code.
    import_seconds: float | None = None
    #: The names of the weights that the checkpoint lacks, and that were drawn at random in their place.
    drawn_weights: tuple[str, ...] = ()


@dataclass(frozen=True)
class Program:
    """A model with its inputs. `function(*args, **kwargs)` is one inference."""

    #: A `torch.nn.Module`, any other callable, or the `Path` of an ONNX file.
    function: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    #: The values that case fields really took, such as the task and the sizes.
    facts: dict[str, Any] = field(default_factory=dict)
    #: Maps a keyword input to {axis: name}, for the axes whose sizes differ between the cases of one model.
    dynamic_axes: dict[str, dict[int, str]] = field(default_factory=dict)
    #: Stands for everything but weights and inputs that decides what is computed, if the source can vouch for that.
    #: Without it, a cache key needs a trace of the function.
    identity: str | None = None
    #: A pipeline appends to this list the time at which each step of a call ends. Other programs have None.
    marks: list[float] | None = None
    #: The inputs of the timed calls, if those differ from call to call.
    sequence: Sequence[Inputs] = ()
    #: Maps each set of shapes that the real inputs' `tensor_inputs` have to a function that returns such inputs.
    shapes: Mapping[Shapes, Callable[[], Inputs]] = field(default_factory=dict)
    #: Real inputs that calibrate a quantisation. They are never used to judge quality.
    calibration: Sequence[Inputs] = ()
    #: The name of the method of `function` that is called in its place.
    method: str | None = None

    def bound(self, inputs: Inputs | None = None) -> Callable[[], Any]:
        """Return a call without arguments, on `inputs` or else the program's own. It adds no Python frame."""
        args, kwargs = inputs or (self.args, self.kwargs)
        function: Callable[..., Any] = self.function
        return partial(function, *args, **kwargs) if args or kwargs else function


def is_module(value: object) -> bool:
    """Return whether a value is a `torch.nn.Module`, without importing torch."""
    return any(base.__module__ == "torch.nn.modules.module" for base in type(value).__mro__)


def module_weights(module: Any) -> Iterable[Any]:
    """Return a torch module's parameters and buffers. Tied ones are listed once."""
    return [*module.parameters(), *module.buffers()]


def as_program(model: Any, origin: str, facts: dict[str, Any], method: str | None = None) -> Program:
    """Make a program of what the user gave: a callable, or a pair of a callable and its inputs.

    `origin` begins the error message for something that cannot be called, as in `build returned`.
    """
    if isinstance(model, tuple) and len(model) == 2:
        function, inputs = model
    else:
        function, inputs = model, ()
    if not callable(function) and not method:
        raise UsageError(
            f"{origin} {type(function).__name__}, which cannot be called. "
            "Return a callable without arguments, or (callable, inputs)."
        )
    if isinstance(inputs, Mapping):
        return Program(function, kwargs=dict(inputs), facts=facts, method=method)
    receiver = getattr(function, method or "forward", function)
    # A list is one argument, unless the function can take its items as its arguments.
    if isinstance(inputs, tuple) or (isinstance(inputs, list) and _accepts_arguments(receiver, inputs)):
        args = tuple(inputs)
    else:
        args = (inputs,)
    return Program(function, args, facts=facts, method=method)


def _accepts_arguments(function: Any, arguments: list[Any]) -> bool:
    """Return whether a function's signature allows these positional arguments. One without a signature is trusted."""
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # Some built-ins do not say what they take.
        pass
    return True
