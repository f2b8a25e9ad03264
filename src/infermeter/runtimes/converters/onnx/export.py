"""Provides a program as an ONNX file: the user's own, or a cached export of a torch module."""

from __future__ import annotations

import importlib.util
import re
import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache, Entry, versions
from infermeter.core.exchange.tensors import map_tensors
from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported, install_line
from infermeter.runtimes.converters.onnx import guards
from infermeter.runtimes.runner import on_inputs, tensor_inputs
from infermeter.sources.onnx import graph as onnx_graph
from infermeter.sources.program import Program, is_module

#: The name of the ONNX file in a cache entry.
FILE = "model.onnx"
#: This goes up whenever we export the same module differently, so that older entries of the cache are passed over.
_EXPORT_VERSION = 2
_MAX_LISTED_BUFFERS = 3
_MAX_CAUSE_CHARACTERS = 300


@dataclass(frozen=True)
class OnnxModel:
    """An ONNX file that computes a program, with what runtimes need to know about it."""

    path: Path
    #: The graph's name for each of the program's `tensor_inputs`, with its declared shape.
    inputs: dict[str, list[int | str | None]]
    #: The graph's main floating-point type. It is None for a graph without floating-point numbers.
    dtype: str | None
    weight_bytes: int
    #: The name of the cache entry that holds the file. It is None for the user's own file.
    entry: str | None = None
    #: The report of the steps that made the file, such as the export.
    setup: Setup = field(default_factory=Setup)

    def key(self) -> str:
        """Return what identifies this model, for the cache key of something that is made from it."""
        return self.entry or onnx_graph.content_digest(self.path)


def require_modules(*modules: str, extra: str) -> None:
    """Raise `Unsupported` if one of these modules is not installed, naming the extra that installs it."""
    for name in modules:
        if importlib.util.find_spec(name) is None:
            raise Unsupported(f"{name} is not installed: {install_line(extra)}")


def describe(path: Path) -> dict[str, Any]:
    """Return an ONNX file's `inputs`, `dtype` and `weight_bytes`, as plain data for the fields of `OnnxModel`."""
    graph = onnx_graph.read_graph(path)
    return {
        "inputs": {value.name: onnx_graph.declared_shape(value) for value in onnx_graph.fed_inputs(graph)},
        "dtype": onnx_graph.float_type(graph),
        "weight_bytes": onnx_graph.weight_bytes(graph),
    }


def input_shapes(program: Program) -> list[list[int]]:
    """Return the shape of each of the program's tensor inputs."""
    return [list(tensor.shape) for tensor in tensor_inputs(program).values()]


def onnx_model(case: Case, program: Program, cache: Cache, extra: str, any_size: bool = False) -> OnnxModel:
    """Return the ONNX file that computes `program`, exporting a torch module through the cache.

    `extra` is what to install if the exporter is missing. With `any_size`, the caller vouches that one trace holds for
    all sizes of the dynamic axes.
    """
    if isinstance(program.function, Path):
        return OnnxModel(program.function, **describe(program.function))
    _check_exportable(program)
    require_modules("onnx", "onnxscript", extra=extra)
    from infermeter.runtimes.converters.flat import program_key

    key = {**program_key(program), **versions("onnx", "onnxscript", "onnx-ir"), "form": _EXPORT_VERSION}
    entry = _usable_dynamic_export(case, program, cache, key, any_size)
    if entry is None:
        shapes = input_shapes(program)
        label = f"{case.model} as ONNX, for inputs of {shapes}"
        entry = cache.obtain("onnx", {**key, "shapes": shapes}, label, lambda folder: _export(program, {}, folder))
    mutated_buffers = entry.data["written"]
    if mutated_buffers:
        names = ", ".join(mutated_buffers[:_MAX_LISTED_BUFFERS])
        raise Unsupported(
            f"the module changes {names} in place. An ONNX graph keeps no state, so each of its calls "
            "would answer as the module's first does. Pass that state in and return it, or use --runtime torch."
        )
    setup = Setup(phases={"export": entry.data["seconds"]}, cached={"export": entry.hit})
    return OnnxModel(entry.folder / FILE, **entry.data["model"], entry=entry.folder.name, setup=setup)


def _check_exportable(program: Program) -> None:
    """Raise `Unsupported` unless the program is a torch module that takes at least one tensor."""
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


def _usable_dynamic_export(
    case: Case, program: Program, cache: Cache, key: dict[str, Any], any_size: bool
) -> Entry | None:
    """Return the cache entry of an export with dynamic axes that holds for the program's inputs, or None.

    Raise `Unsupported` where an export for one fixed shape could not stand in for it.
    """
    shapes_vary = len(program.shapes) > 1
    needs_dynamic_axes = any_size or shapes_vary
    # Without an identity the key holds a trace for one shape, so no other shape would find the entry.
    if not program.identity and not needs_dynamic_axes:
        return None
    entry = _export_with_dynamic_axes(case, program, cache, key)
    if entry is not None and "failure" in entry.data:
        if needs_dynamic_axes:
            raise Unsupported(entry.data["failure"])
        return None
    if shapes_vary:
        for shapes in program.shapes:
            if entry is None or not guards.assumptions_hold(entry.data["assumed"], shapes):
                raise Unsupported(
                    "this module's export holds only for some sizes, and not for inputs of "
                    f"{list(map(list, shapes))}. Give inputs of one shape, or use --runtime torch."
                )
    if entry is None:
        return None
    if any_size or guards.assumptions_hold(entry.data["assumed"], input_shapes(program)):
        return entry
    return None


def _export_with_dynamic_axes(case: Case, program: Program, cache: Cache, key: dict[str, Any]) -> Entry | None:
    """Export the program with its dynamic axes left free, and return the cache entry, or None if it has no such axes.

    A failed export is cached too, with its message under `failure` in the entry's data.
    """
    inputs = tensor_inputs(program)
    dynamic_axes = {name: sorted(program.dynamic_axes[name]) for name in inputs if program.dynamic_axes.get(name)}
    if not dynamic_axes:
        return None
    fixed_sizes = []
    for name, tensor in inputs.items():
        free_axes = dynamic_axes.get(name, ())
        fixed_sizes.append([None if axis in free_axes else size for axis, size in enumerate(tensor.shape)])

    def build(folder: Path) -> dict[str, Any]:
        try:
            data = _export(program, dynamic_axes, folder)
            shorter = _shortened_where_fixed(program, data)
            return _export(shorter, dynamic_axes, folder) if shorter else data
        except Unsupported as error:
            return {"failure": str(error)}

    return cache.obtain("onnx", {**key, "shapes": fixed_sizes}, f"{case.model} as ONNX, for any size", build)


def _shortened_where_fixed(program: Program, data: dict[str, Any]) -> Program | None:
    """Return the program with one entry less on each axis that the trace left free and the export fixed, if any.

    That happens at a model's greatest length, where the exporter takes a slice of the positions for all of them.
    """
    tensors = list(tensor_inputs(program).values())
    shortened = []
    for tensor, traced, declared in zip(tensors, data["assumed"]["shapes"], data["model"]["inputs"].values()):
        for axis, (symbol, size) in enumerate(zip(traced, declared)):
            if isinstance(symbol, str) and str(size).isdecimal() and tensor.shape[axis] > 2:
                tensor = tensor.narrow(axis, 0, tensor.shape[axis] - 1).contiguous()
        shortened.append(tensor)
    if all(new is old for new, old in zip(shortened, tensors)):
        return None
    in_order = iter(shortened)
    return on_inputs(program, map_tensors((program.args, program.kwargs), lambda _: next(in_order)))


def _export(program: Program, dynamic_axes: dict[str, list[int]], folder: Path) -> dict[str, Any]:
    """Export a torch program to an ONNX file in `folder`, and return the data of its cache entry.

    That holds the `seconds` taken, the shapes that the trace has `assumed`, the buffers that the module has `written`
    to, and a description of the `model`.
    """
    # Loading the exporter's code takes seconds, and is no part of an export.
    import onnxscript.optimizer  # noqa: F401
    import torch
    import torch._dynamo

    from infermeter.runtimes.converters.onnx.attention import TRANSLATIONS

    input_names = list(tensor_inputs(program))
    started = time.perf_counter()
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            exported = _trace(program, dynamic_axes)
            # The guards are read now, as the exporter adds its own on memory layout, which mean nothing in ONNX.
            assumed = guards.shape_assumptions(exported)
            output_count = len(exported.graph_signature.user_outputs)
            if not output_count:
                raise ValueError("its output holds no tensor")
            converted = torch.onnx.export(
                exported,
                dynamo=True,
                input_names=input_names,
                output_names=[f"output.{position}" for position in range(output_count)],
                verbose=False,
                custom_translation_table=TRANSLATIONS,
            )
    except Exception as error:
        cause = _root_cause(error)
        # These say nothing about the module, and must not be remembered as its failure.
        if isinstance(cause, (MemoryError, OSError)) or "can't allocate memory" in str(cause):
            raise cause from None
        raise Unsupported(f"cannot export to ONNX: {_summarize_error(cause)}. Use --runtime torch.") from error
    converted.save(folder / FILE, external_data=True)
    seconds = time.perf_counter() - started
    # Only the exporter's own form of the program shows which buffers are written. Their names start with the wrapper's.
    buffer_paths = converted.exported_program.graph_signature.buffers_to_mutate.values()
    mutated_buffers = [path.partition(".")[2] for path in buffer_paths]
    return {"seconds": seconds, "assumed": assumed, "written": mutated_buffers, "model": describe(folder / FILE)}


def _trace(program: Program, dynamic_axes: dict[str, list[int]]) -> Any:
    """Trace a program with `torch.export`, leaving these axes of its inputs free, and return the `ExportedProgram`.

    We trace it ourselves, because the ONNX exporter's own later attempts may fix a branch to the example's data.
    """
    import torch
    from torch.fx.experimental import _config

    from infermeter.runtimes.converters.flat import FlatModule

    inputs = tensor_inputs(program)
    if not dynamic_axes:
        return torch.export.export(FlatModule(program), tuple(inputs.values()), strict=False)
    examples = []
    dynamic_shapes = []
    for name, tensor in inputs.items():
        free_axes = dynamic_axes.get(name, ())
        # A free axis of size 1 would be taken for one that broadcasts, so it is doubled.
        repeats = [2 if size == 1 and axis in free_axes else 1 for axis, size in enumerate(tensor.shape)]
        examples.append(tensor.repeat(repeats))
        dynamic_shapes.append(dict.fromkeys(free_axes, torch.export.Dim.AUTO))
    # Otherwise torch assumes that no size is 1, and a branch on that leaves no guard.
    with _config.patch(backed_size_oblivious=True):
        return torch.export.export(
            FlatModule(program), tuple(examples), dynamic_shapes=(tuple(dynamic_shapes),), strict=False
        )


def _root_cause(error: BaseException) -> BaseException:
    """Return the first exception in the chain of causes that led to this one."""
    while error.__cause__ is not None:
        error = error.__cause__
    return error


def _summarize_error(error: BaseException) -> str:
    """Return one short line that says why an export failed, in plain words for the common causes."""
    first_line = str(error).strip().split("\n")[0] or type(error).__name__
    missing_operator = re.search(r"No ONNX function found for <\w+\(op='([^']+)'", first_line)
    if missing_operator:
        return f"the exporter lacks the operator {missing_operator[1]}"
    if "data-dependent" in first_line:
        return "the module branches on the values in a tensor"
    return first_line[:_MAX_CAUSE_CHARACTERS].rstrip(". ")
