"""The measured ONNX graph as a file to hand over: with named inputs, outputs and axes, and for any size."""

from __future__ import annotations

import itertools
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from infermeter.core.building.program import Built, on_host
from infermeter.errors import Unsupported
from infermeter.runtimes.converters.onnx import guards
from infermeter.runtimes.converters.onnx.export import FILE, OnnxModel, input_shapes, onnx_model
from infermeter.shipping.script import Snippet, literal
from infermeter.shipping.signature import fixed_batch, input_names, widest_first
from infermeter.sources import layer_names
from infermeter.sources.onnx import graph as onnx_graph
from infermeter.sources.program import Program
from infermeter.workloads.interface import Job

_TRIED_SIZES = (1, 2, 3, 8, 61, 1024, 100_003)
_INFIX = {
    "Add": "+", "Mul": "*", "Pow": "**", "PowByNatural": "**", "FloorDiv": "//", "CleanDiv": "//", "Mod": "%",
    "PythonMod": "%", "IntTrueDiv": "/", "FloatTrueDiv": "/", "Equality": "==", "Unequality": "!=", "LessThan": "<=",
    "StrictLessThan": "<", "GreaterThan": ">=", "StrictGreaterThan": ">", "And": "and", "Or": "or",
}  # fmt: skip
_CALLS = {
    "ToFloat": "float", "TruncToInt": "int", "FloorToInt": "np.floor", "CeilToInt": "np.ceil", "Max": "max",
    "Min": "min", "Not": "not ",
}  # fmt: skip
_CHECK = '''
def check_sizes(arrays):
    """At other sizes the model takes branches that its export does not have."""
{sizes}
    if not ({conditions}):
        shapes = {{name: array.shape for name, array in arrays.items()}}
        raise ValueError(f"The exported model does not hold for inputs of {{shapes}}. See check_sizes.")
'''


@dataclass(frozen=True)
class Exported:
    """The ONNX export that is saved."""

    #: With its free axes. If it has `any_size`, a runtime's `convert` must be told so to find the same export.
    program: Program
    any_size: bool
    model: OnnxModel
    #: What the trace assumes about sizes, as `guards.shape_assumptions` gives it. Empty for the user's own file.
    assumed: dict[str, Any]


def exported(job: Job, built: Built) -> Exported:
    """Return the export that was measured. If that was for one shape, the same module is exported for any."""
    program, cache = on_host(built.program), job.open_cache()

    def export(program: Program, any_size: bool) -> Exported:
        model = onnx_model(built.case, program, cache, "onnx", any_size)
        own = (each.data["assumed"] for each in cache.entries() if each.folder.name == model.entry)
        return Exported(program, any_size, model, next(own, {}))

    is_free = isinstance(program.function, Path) or program.dynamic_axes
    for wider in () if is_free else (each for each in widest_first(program) if each.dynamic_axes):
        with suppress(Unsupported):
            if guards.assumptions_hold((found := export(wider, True)).assumed, input_shapes(program)):
                return found
    return export(program, False)


def write(source: Path, folder: Path, export: Exported, outputs: list[str]) -> Snippet:
    """Write the graph at `source`, which is the export or was made of it. The snippet defines any `check_sizes`."""
    model, program = onnx.load(source, load_external_data=False), export.program
    graph, names = model.graph, input_names(program)
    stored = (entry for _, tensor in onnx_graph.constants(graph) for entry in tensor.external_data)
    for location in {entry.value for entry in stored if entry.key == "location"}:
        if not (folder / location).resolve().is_relative_to(folder.resolve()) or location == FILE:
            raise Unsupported(f"It keeps its weights in {location}. Save it again with its weights beside it.")
        (folder / location).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source.parent / location, folder / location)
    if not isinstance(program.function, Path):
        axes = _axis_names(export, names)
        _rename_tensors(
            graph, dict(zip([*export.model.inputs, *(each.name for each in graph.output)], names + outputs))
        )
        _rename_axes(graph, axes)
        _drop_notes(model)
    (folder / FILE).write_bytes(model.SerializeToString())
    shapes: list[Any] = [onnx_graph.declared_shape(value) for value in onnx_graph.fed_inputs(graph)]
    check, limits = _size_check(export, names)
    imports = ("import numpy as np",) if "np." in check else ()
    return Snippet(check, imports, constants=fixed_batch(shapes), notes=limits)


def _axis_names(export: Exported, names: list[str]) -> dict[str, str]:
    """Map the exporter's symbols, such as `s77`, to names. Two share one only if the model's source says so."""
    found: dict[str, str] = {}
    for name, (own, shape) in zip(names, export.model.inputs.items()):
        for axis, symbol in enumerate(shape):
            if isinstance(symbol, str) and symbol.isidentifier() and symbol not in found:
                ours = "batch" if not axis and "batch" not in found.values() else re.sub(r"\W", "_", f"{name}_{axis}")
                told = export.program.identity and export.program.dynamic_axes.get(own, {}).get(axis)
                found[symbol] = told or ours
    return found


def _rename_tensors(graph: Any, names: dict[str, str]) -> None:
    """Rename a graph's tensors. One inside the graph that has one of the new names gives it up."""
    names = {**{new: f"{new}/inner" for new in names.values()}, **names}
    for part in onnx_graph.graphs(graph):
        for value in (*part.input, *part.output, *part.value_info, *part.initializer):
            value.name = names.get(value.name, value.name)
        for node in part.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]


def _rename_axes(graph: Any, names: dict[str, str]) -> None:
    """Rename the symbols in the sizes of a graph's axes."""
    for part in onnx_graph.graphs(graph):
        for value in (*part.input, *part.output, *part.value_info):
            for axis in (axis for axis in value.type.tensor_type.shape.dim if axis.dim_param):
                axis.dim_param = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), axis.dim_param)


def _drop_notes(model: Any) -> None:
    """Remove the exporter's notes, which quote the model's source with its paths."""
    for part in onnx_graph.graphs(model.graph):
        for holder in (part, *part.node, *part.input, *part.output, *part.value_info, *part.initializer):
            holder.ClearField("doc_string")
            for place in reversed(range(len(holder.metadata_props))):
                if holder.metadata_props[place].key not in layer_names.NOTES:
                    del holder.metadata_props[place]


def _symbols(term: Any) -> Iterator[str]:
    """Yield the symbols in a guard or in a part of one."""
    if isinstance(term, list):
        yield from (symbol for part in term[1:] for symbol in _symbols(part))
    elif isinstance(term, str):
        yield term


def _can_fail(guard: Any) -> bool:
    """Return whether a guard fails at any of some usual sizes, or next to a number that it names."""
    symbols = sorted(set(_symbols(guard)))
    named = (int(each) + step for each in re.findall(r"(?<!\w)\d+", str(guard)) for step in (-1, 0, 1))
    sizes = {*_TRIED_SIZES, *(size for size in named if 0 < size < 2**31)}
    assumed = {"shapes": [symbols], "guards": [guard]}
    return len(symbols) > 3 or not all(
        guards.assumptions_hold(assumed, [s]) for s in itertools.product(sizes, repeat=len(symbols))
    )


def _simplified(guard: Any) -> Any:
    """Turn `size == min(size, limit)`, which a slice of a buffer gives, into `size <= limit`."""
    for size, least in itertools.permutations(guard[1:]) if guard[0] == "Equality" else ():
        if isinstance(least, list) and least[0] == "Min" and len(least) == 3 and size in least[1:]:
            return ["LessThan", size, least[2] if least[1] == size else least[1]]
    return guard


def _spelt(term: Any, names: dict[str, str]) -> str:
    """Return a guard as Python source, with these names for its symbols."""
    if not isinstance(term, list):
        return names[term] if isinstance(term, str) else repr(term)
    parts = [f"({_spelt(part, names)})" if isinstance(part, list) else _spelt(part, names) for part in term[1:]]
    return f" {_INFIX[term[0]]} ".join(parts) if term[0] in _INFIX else f"{_CALLS[term[0]]}({', '.join(parts)})"


def _size_check(export: Exported, names: list[str]) -> tuple[str, tuple[str, ...]]:
    """Return the source of `check_sizes` and a note. ONNX keeps no guards, so other sizes would go wrong silently."""
    if not (needed := sorted(map(_simplified, filter(_can_fail, export.assumed.get("guards", ()))), key=str)):
        return "", ()
    places: dict[str, tuple[str, int]] = {}
    for name, shape in zip(names, export.assumed["shapes"]):
        places.update({s: (name, axis) for axis, s in enumerate(shape) if isinstance(s, str) and s not in places})
    used = [symbol for symbol in places if any(symbol in _symbols(guard) for guard in needed)]
    variables = {symbol: f"size{number}" for number, symbol in enumerate(used, 1)}
    sizes = (f"    {variables[s]} = arrays[{literal(places[s][0])}].shape[{places[s][1]}]" for s in used)

    def conditions(words: dict[str, str]) -> str:
        return " and ".join(_spelt(["And", each] if each[0] == "Or" else each, words) for each in needed)

    told = conditions({symbol: f"{name}.shape[{axis}]" for symbol, (name, axis) in places.items()})
    source = _CHECK.format(sizes="\n".join(sizes), conditions=conditions(variables))
    return source, (f"It takes only sizes where {told}.",)
