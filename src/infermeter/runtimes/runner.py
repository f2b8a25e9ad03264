"""A runner: a program that is ready on a runtime. `interface.py` has the functions that make one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from infermeter.core.exchange.tensors import is_tensor, leaves
from infermeter.core.spec.messages import Profiled
from infermeter.core.spec.setup import Setup
from infermeter.devices.device import HOST, Device
from infermeter.sources.program import Inputs, Program


def _unchanged(result: Any) -> Any:
    return result


@dataclass(frozen=True)
class Runner:
    #: One inference on inputs that are on the device already. It returns when the device has finished,
    #: and leaves the outputs there. It is what gets timed, so it does nothing else.
    call: Callable[[], Any]
    setup: Setup = field(default_factory=Setup)
    #: Copy what `call` returned to the host, as arrays in any nesting.
    to_host: Callable[[Any], Any] = _unchanged
    #: What is known only after some calls. It is asked after the first call, after warm-up and after
    #: timing, with that phase's name: `first_call`, `warmup`, `timed`.
    review: Callable[[str], Setup] = lambda phase: Setup()
    #: The device that the call runs on.
    device: Device = HOST
    #: Entered around each block of calls, for settings that the runtime keeps globally.
    context: Callable[[], AbstractContextManager[Any]] = nullcontext
    #: An untimed call, made once for a case, that tells whether an option took effect.
    audit: Callable[[], Setup] = Setup
    #: Puts other inputs on the device, and gives the call on them. Their shapes may differ.
    #: After `load`, they are NumPy arrays by name, as its own `inputs` are.
    call_on: Callable[[Inputs], Callable[[], Any]] | None = None
    #: Where a new shape can make it compile: a count that grows with each compilation.
    compilations: Callable[[], int] | None = None
    #: For `--explain`: given the call, how often to make it and its usual seconds, it tells where those go.
    profile: Callable[[Callable[[], Any], int, float], Profiled] | None = None

    @property
    def transfers(self) -> bool:
        """Whether outputs have any way to go to reach the host."""
        return self.to_host is not _unchanged


def size_ranges(program: Program) -> list[list[tuple[int, int]]]:
    """For each axis of each of its `tensor_inputs`, the least and the greatest size that it is called with."""
    shapes = [[tuple(value.shape) for value in tensor_inputs(program).values()], *program.shapes]
    return [[(min(sizes), max(sizes)) for sizes in zip(*own)] for own in zip(*shapes)]


def on_inputs(program: Program, inputs: Inputs) -> Program:
    return replace(program, args=inputs[0], kwargs=inputs[1])


def tensor_inputs(program: Program) -> dict[str, Any]:
    """A program's array inputs by name: positional ones as `arg0`, `arg1`, nested ones as `name.0`."""
    named = {**{f"arg{i}": value for i, value in enumerate(program.args)}, **program.kwargs}
    return {name: value for name, value in leaves(named) if is_tensor(value)}
