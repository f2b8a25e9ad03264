"""The names of a program's inputs and outputs, and the axes of its inputs that may have any size."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from infermeter.core.building.program import Built
from infermeter.core.exchange.tensors import is_torch_tensor, leaves
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.onnx import graph as onnx_graph
from infermeter.sources.program import Program


def input_names(program: Program) -> list[str]:
    """Return the script's name for each of `tensor_inputs`. Positional ones are named as `forward` names them."""
    own = list(tensor_inputs(program))
    if isinstance(program.function, Path):
        return own
    try:
        parameters = inspect.signature(program.function.forward).parameters.values()
    except ValueError:  # a scripted module
        return own
    positional = (each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD))
    known = {f"arg{place}": name for place, name in zip(range(len(program.args)), positional)}
    named = [known.get(stem, stem) + dot + rest for stem, dot, rest in (name.partition(".") for name in own)]
    return named if len(set(named)) == len(own) else own


def output_names(built: Built) -> list[str]:
    """Return a name for each tensor in a model's output, in order. It calls the module once."""
    program = built.program
    if isinstance(program.function, Path):
        return [value.name for value in onnx_graph.read_graph(program.function).output]
    from infermeter.runtimes.torch import running as eager

    runner = eager.start(replace(built.case, device=None), program)
    with runner.context():
        paths = [path for path, value in leaves(runner.call()) if is_torch_tensor(value)]
    taken = input_names(program)
    return [f"output_{path}".rstrip("_") if not path[:1].isalpha() or path in taken else path for path in paths]


def widest_first(program: Program) -> Iterator[Program]:
    """Yield the program with all axes free, then with only the first, then with none."""
    shapes = {name: value.shape for name, value in tensor_inputs(program).items()}
    # Any other axis of size 1 is more likely a channel than a length.
    every = {name: [axis for axis, size in enumerate(shape) if size > 1 or not axis] for name, shape in shapes.items()}
    first = {name: axes[:1] for name, axes in every.items()}
    for free in (every, *([first] if first != every else []), {}):
        yield replace(program, dynamic_axes={name: dict.fromkeys(axes, "") for name, axes in free.items() if axes})


def fixed_batch(shapes: list[list[object]]) -> dict[str, bool]:
    """Return the script's constant for a fixed batch size. `shapes` have a number where an axis is fixed."""
    return {"FIXED_BATCH": any(isinstance(size, int) for shape in shapes[:1] for size in shape[:1])}
