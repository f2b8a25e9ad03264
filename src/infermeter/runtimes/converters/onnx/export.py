"""A program as an ONNX file: the user's own, or a cached export of a torch module."""

from __future__ import annotations

import importlib.util
import re
import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache, Entry, versions
from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported, install_line
from infermeter.runtimes.converters.onnx import guards as onnx_guards
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.onnx import graph as onnx_graph
from infermeter.sources.program import Program, is_module

FILE = "model.onnx"
#: It goes up whenever we export the same module differently, so that older entries of the cache are passed over.
_FORM = 2


@dataclass(frozen=True)
class OnnxModel:
    path: Path
    #: The graph's name for each of the program's `tensor_inputs`, with its declared shape.
    inputs: dict[str, list[int | str | None]]
    #: None for a graph without floating-point numbers.
    dtype: str | None
    weight_bytes: int
    #: The cache entry that holds it. None for the user's own file.
    entry: str | None = None
    setup: Setup = field(default_factory=Setup)

    def key(self) -> str:
        """What identifies it, for the cache key of something made from it."""
        return self.entry or onnx_graph.content_digest(self.path)


def require(extra: str, *modules: str) -> None:
    for name in modules:
        if importlib.util.find_spec(name) is None:
            raise Unsupported(f"{name} is not installed: {install_line(extra)}")


def describe(path: Path) -> dict[str, Any]:
    """The fields of `OnnxModel` that the file itself decides, as plain data."""
    graph = onnx_graph.read_graph(path)
    return {
        "inputs": {value.name: onnx_graph.declared_shape(value) for value in onnx_graph.fed_inputs(graph)},
        "dtype": onnx_graph.float_type(graph),
        "weight_bytes": onnx_graph.weight_bytes(graph),
    }


def input_shapes(program: Program) -> list[list[int]]:
    return [list(value.shape) for value in tensor_inputs(program).values()]


def onnx_model(case: Case, program: Program, cache: Cache, extra: str, any_size: bool = False) -> OnnxModel:
    """The ONNX file that computes `program`. `extra` is what to install if the exporter is missing.

    With `any_size`, the caller vouches that one trace holds for all sizes of the dynamic axes.
    """
    if isinstance(program.function, Path):
        return OnnxModel(program.function, **describe(program.function))
    if not is_module(program.function):
        raise Unsupported(
            "only a torch.nn.Module can be exported to ONNX, and the factory returned a plain callable. "
            "Return (module, inputs), or leave --runtime out."
        )
    if not tensor_inputs(program):
        raise Unsupported(
            "this module takes no tensor, so its export would be folded to a constant. "
            "Return (module, inputs) with the data among the inputs."
        )
    require(extra, "onnx", "onnxscript")
    from infermeter.runtimes.converters.flat import program_key

    key = {**program_key(program), **versions("onnx", "onnxscript", "onnx-ir"), "form": _FORM}
    shapes = input_shapes(program)
    varies = len(program.shapes) > 1
    # Without an identity the key holds a trace for one shape, so no other shape would find the entry.
    entry = _export_for_any_shape(case, program, cache, key) if program.identity or any_size or varies else None
    if entry and (any_size or varies) and "failure" in entry.data:
        raise Unsupported(entry.data["failure"])
    for other in program.shapes if varies else ():
        if not (entry and onnx_guards.hold(entry.data["assumed"], other)):
            raise Unsupported(
                f"this module's export holds only for some sizes, and not for inputs of {list(map(list, other))}. "
                "Give inputs of one shape, or use --runtime torch."
            )
    if entry is None or "failure" in entry.data or not (any_size or onnx_guards.hold(entry.data["assumed"], shapes)):
        label = f"{case.model} as ONNX, for inputs of {shapes}"
        entry = cache.obtain("onnx", {**key, "shapes": shapes}, label, lambda to: _export(program, {}, to))
    if written := entry.data["written"]:
        raise Unsupported(
            f"the module changes {', '.join(written[:3])} in place. An ONNX graph keeps no state, so each of its calls "
            "would answer as the module's first does. Pass that state in and return it, or use --runtime torch."
        )
    setup = Setup(phases={"export": entry.data["seconds"]}, cached={"export": entry.hit})
    return OnnxModel(entry.folder / FILE, **entry.data["model"], entry=entry.folder.name, setup=setup)


def _export_for_any_shape(case: Case, program: Program, cache: Cache, key: dict[str, Any]) -> Entry | None:
    inputs = tensor_inputs(program)
    axes = {name: sorted(program.dynamic_axes[name]) for name in inputs if program.dynamic_axes.get(name)}
    if not axes:
        return None
    fixed = [
        [None if axis in axes.get(name, ()) else size for axis, size in enumerate(value.shape)]
        for name, value in inputs.items()
    ]

    def build(folder: Path) -> dict[str, Any]:
        try:
            return _export(program, axes, folder)
        except Unsupported as error:
            return {"failure": str(error)}

    return cache.obtain("onnx", {**key, "shapes": fixed}, f"{case.model} as ONNX, for any size", build)


def _export(program: Program, axes: dict[str, list[int]], folder: Path) -> dict[str, Any]:
    # Loading the exporter's code takes seconds, and is no part of an export.
    import onnxscript.optimizer  # noqa: F401
    import torch
    import torch._dynamo

    from infermeter.runtimes.converters.onnx.attention import TRANSLATIONS

    inputs = tensor_inputs(program)
    started = time.perf_counter()
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            exported = _trace(program, axes)
            # The exporter adds guards of its own on memory layout, which mean nothing in ONNX.
            assumed = onnx_guards.record(exported)
            outputs = [f"output.{i}" for i in range(len(exported.graph_signature.user_outputs))]
            if not outputs:
                raise ValueError("its output holds no tensor")
            converted = torch.onnx.export(
                exported,
                dynamo=True,
                input_names=list(inputs),
                output_names=outputs,
                verbose=False,
                custom_translation_table=TRANSLATIONS,
            )
    except Exception as error:
        cause = _root_cause(error)
        # These say nothing about the module, and must not be remembered as its failure.
        if isinstance(cause, (MemoryError, OSError)) or "can't allocate memory" in str(cause):
            raise cause from None
        raise Unsupported(f"cannot export to ONNX: {_one_line(cause)}. Use --runtime torch.") from error
    converted.save(folder / FILE, external_data=True)
    seconds = time.perf_counter() - started
    # Only the exporter's own form of the program tells what is written.
    written = [name.partition(".")[2] for name in converted.exported_program.graph_signature.buffers_to_mutate.values()]
    return {"seconds": seconds, "assumed": assumed, "written": written, "model": describe(folder / FILE)}


def _trace(program: Program, axes: dict[str, list[int]]) -> Any:
    """Traced here, because the exporter's own later attempts may fix a branch to the example's data."""
    import torch
    from torch.fx.experimental import _config

    from infermeter.runtimes.converters.flat import Flat

    inputs = tensor_inputs(program)
    if not axes:
        return torch.export.export(Flat(program), tuple(inputs.values()), strict=False)
    # An axis of size 1 would be taken for one that broadcasts.
    examples = tuple(
        value.repeat([2 if n == 1 and axis in axes.get(name, ()) else 1 for axis, n in enumerate(value.shape)])
        for name, value in inputs.items()
    )
    dynamic = tuple(dict.fromkeys(axes.get(name, ()), torch.export.Dim.AUTO) for name in inputs)
    # Otherwise torch assumes that no size is 1, and a branch on that leaves no guard.
    with _config.patch(backed_size_oblivious=True):
        return torch.export.export(Flat(program), examples, dynamic_shapes=(dynamic,), strict=False)


def _root_cause(error: BaseException) -> BaseException:
    while error.__cause__ is not None:
        error = error.__cause__
    return error


def _one_line(error: BaseException) -> str:
    line = str(error).strip().split("\n")[0] or type(error).__name__
    if missing := re.search(r"No ONNX function found for <\w+\(op='([^']+)'", line):
        return f"the exporter lacks the operator {missing[1]}"
    if "data-dependent" in line:
        return "the module branches on the values in a tensor"
    return line[:300].rstrip(". ")
