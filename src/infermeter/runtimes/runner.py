"""A runner: a program that is ready on a runtime. `interface.py` has the functions that make one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from infermeter.core.exchange.tensors import is_tensor, leaves
from infermeter.core.spec.messages import Profiled
from infermeter.core.spec.setup import Setup
from infermeter.devices.device import HOST, Device
from infermeter.sources.program import Inputs, Program


def _unchanged(result: Any) -> Any:
    """Return the result as it is. This is the `to_host` of a runner whose outputs are on the host already."""
    return result


@dataclass(frozen=True)
class Runner:
    """A program that is ready on a runtime: the call to time, and the means to set it up and inspect it."""

    #: Runs one inference on inputs that are on the device already. It returns when the device has finished,
    #: and leaves the outputs there. It is what gets timed, so it does nothing else.
    call: Callable[[], Any]
    #: What the runtime reported while it made the program ready.
    setup: Setup = field(default_factory=Setup)
    #: Copies what `call` returned to the host, as arrays in any nesting.
    to_host: Callable[[Any], Any] = _unchanged
    #: Whether a part of an output can be read from the device, without `to_host` first copying the whole.
    can_read_on_device: bool = False
    #: Reports what is known only after some calls. It is called after the first call, after warm-up and after
    #: timing, with that phase's name: `first_call`, `warmup`, `timed`.
    review: Callable[[str], Setup] = lambda phase: Setup()
    #: The device that the call runs on.
    device: Device = HOST
    #: Returns the context to enter around each block of calls, for settings that the runtime keeps globally.
    context: Callable[[], AbstractContextManager[Any]] = nullcontext
    #: Makes an untimed call, once for a case, and reports whether an option took effect.
    audit: Callable[[], Setup] = Setup
    #: Puts other inputs on the device, and returns the call on them. Their shapes may differ.
    #: For a runner that `load` made, they are NumPy arrays by name, like the `inputs` of `load`.
    call_on: Callable[[Inputs], Callable[[], Any]] | None = None
    #: Makes an untimed call on each of these inputs whose shapes are new, and returns the places of those among them.
    warm_shapes: Callable[[Iterable[Inputs]], list[int]] | None = None
    #: Returns a count that grows with each compilation. It is set where a new shape can make the runtime compile.
    compilations: Callable[[], int] | None = None
    #: Whether its first call on each new shape is much slower, as it makes kernels for that shape.
    plans_shapes: bool = False
    #: Reports where a call's time goes, for `--explain`. It takes the call, how often to make it and its usual seconds.
    profile: Callable[[Callable[[], Any], int, float], Profiled] | None = None

    @property
    def transfers(self) -> bool:
        """Return whether the outputs must be copied or converted to reach the host."""
        return self.to_host is not _unchanged


def size_ranges(program: Program) -> list[list[tuple[int, int]]]:
    """Return the smallest and largest size that the program is called with, for each axis of each tensor input."""
    example_shapes = [tuple(tensor.shape) for tensor in tensor_inputs(program).values()]
    ranges = []
    for shapes_of_input in zip(example_shapes, *program.shapes):
        sizes_by_axis = zip(*shapes_of_input)
        ranges.append([(min(sizes), max(sizes)) for sizes in sizes_by_axis])
    return ranges


def on_inputs(program: Program, inputs: Inputs) -> Program:
    """Return a copy of the program that takes `inputs` in place of its own arguments."""
    return replace(program, args=inputs[0], kwargs=inputs[1])


def tensor_inputs(program: Program) -> dict[str, Any]:
    """Return a program's array inputs by name: positional ones as `arg0`, `arg1`, nested ones as `name.0`."""
    arguments = {f"arg{position}": value for position, value in enumerate(program.args)}
    arguments.update(program.kwargs)
    return {name: value for name, value in leaves(arguments) if is_tensor(value)}
