"""Runtimes: each turns a program into a call that waits for its result.

`spec.runtimes` declares them. A runtime's code is a module with `IMPORTS` and one or both of:

- `start(case, program) -> Runner`, which runs a program in the process that built it;
- `convert(case, program, cache) -> Artifact | None` and `load(case, artifact, inputs) -> Runner`.
  `convert` runs once for a case, in a process of its own that has torch, on a program that is on the
  host and has the case's dtype. `load` then runs in each timed worker, which never sees torch or the
  exporter; `inputs` are the program's tensor inputs as NumPy arrays, named and ordered as by
  `tensor_inputs`. Where `convert` gives None, the program is native to the runtime and goes to
  `start`, with the cache as a third argument.

It may also have `check(case)`, which raises `UsageError` before any measuring, and `prepare(case)`, for
settings that must be made before a factory runs.

`IMPORTS` names the modules that a timed worker needs. They are imported before a fork, so importing
them must start no thread. `case.threads` is always set.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from infermeter.exchange.tensors import is_tensor, leaves
from infermeter.models import Inputs, Program
from infermeter.spec.messages import Artifact, Parts, Profiled, Samples, Setup, Wanted

__all__ = [
    "Artifact",
    "Runner",
    "Samples",
    "Setup",
    "Wanted",
    "on_inputs",
    "sample_each",
    "size_ranges",
    "tensor_inputs",
]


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
    #: The device allocator's high-water marks in bytes, as `allocated` and `reserved`, where it has them.
    device_peaks: Callable[[], dict[str, int]] = dict
    #: The bytes that the device allocator has handed out at present, where it tells.
    device_memory: Callable[[], int] | None = None
    #: The UUID of the GPU, as NVML spells it. CUDA and NVML number devices differently.
    device_uuid: str | None = None
    #: Entered around each block of calls, for settings that the runtime keeps globally.
    context: Callable[[], AbstractContextManager[Any]] = nullcontext
    #: Takes a block, where that is more than to time `call` from outside.
    sample: Callable[[Wanted], Samples] | None = None
    #: Of a generation: one sample, which can be held after each step. The argument asks to keep `evidence` on the way.
    steps: Callable[[bool], Generator[None, None, Samples]] | None = None
    #: Of a generation: a call that ends after a few steps, if all would take over this many seconds. It gives its
    #: result and, where it did end early, about the seconds of a whole one.
    brief: Callable[[float], tuple[Any, float | None]] | None = None
    #: Gives the parts of each timed block, where they can be had only once, at the end.
    late_parts: Callable[[], list[Parts]] = list
    #: An untimed call that gives what to compare between sides, where the result of `call` will not do.
    evidence: Callable[[], Any] | None = None
    #: An untimed call, made once for a case, that tells whether an option took effect.
    audit: Callable[[], Setup] | None = None
    #: Untimed work that must come before each call.
    before: Callable[[], Any] | None = None
    #: The peak memory of a call, where that is not the worker's. It may make a call of its own to find it.
    peak: Callable[[], int] | None = None
    #: The process that does the work, where that is a child of the worker.
    child: int | None = None
    #: Puts other inputs on the device, and gives the call on them. Their shapes may differ.
    #: After `load`, they are NumPy arrays by name, as its own `inputs` are.
    call_on: Callable[[Inputs], Callable[[], Any]] | None = None
    #: Where a new shape can make it compile: a count that grows with each compilation.
    compilations: Callable[[], int] | None = None
    #: In place of `call_on`, for one with a `sample`: the runner on other inputs.
    runner_on: Callable[[Inputs], Runner] | None = None
    #: For `--explain`: given the call, how often to make it and its usual seconds, it tells where those go.
    profile: Callable[[Callable[[], Any], int, float], Profiled] | None = None

    @property
    def transfers(self) -> bool:
        """Whether outputs have any way to go to reach the host."""
        return self.to_host is not _unchanged


def sample_each(runners: Iterable[Runner], wanted: Wanted) -> Samples:
    """One sample of each, as one block."""
    taken = [each.sample(replace(wanted, most=1, seconds=None, inputs=None)) for each in runners if each.sample]
    values = [value for each in taken for value in each.values]
    parts = {name: [own for each in taken for own in each.parts[name]] for name in taken[0].parts}
    return Samples(values, parts, sum(values), sum(values) / len(values))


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
