"""An `.onnx` file as a model. It needs no torch."""

from __future__ import annotations

import importlib.util
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import DEFAULT_SEED, Case
from infermeter.errors import UsageError, suggestion
from infermeter.sources.layer_names import kept_nodes
from infermeter.sources.onnx import graph as onnx_graph
from infermeter.sources.onnx import inputs as onnx_inputs
from infermeter.sources.onnx import sizes as onnx_sizes
from infermeter.sources.onnx.links import without_links
from infermeter.sources.program import Loaded, Program


def preload(case: Case) -> None:
    if importlib.util.find_spec("onnx"):
        importlib.import_module("onnx")


def check(case: Case) -> None:
    _plan(case, check_file(case))


def check_file(case: Case) -> Any:
    """The file's graph, if the case's options suit it."""
    if not Path(case.model).is_file():
        raise _missing(Path(case.model))
    graph = onnx_graph.read_graph(Path(case.model))
    dtype = onnx_graph.float_type(graph)
    if case.dtype and case.dtype != dtype:
        raise UsageError(
            f"--dtype {case.dtype} does not fit {case.model}, which holds {dtype or 'only integers'}. "
            "Leave it out, or export the model again in that type."
        )
    if case.keep_float:
        kept_nodes(case.keep_float, graph, wrapped=False)
    return graph


def load(case: Case) -> Loaded:
    path = Path(case.model).absolute()
    if case.is_quantized or case.runtime not in (None, "onnxruntime"):  # ONNX Runtime itself follows the Hub's links
        path = without_links(path)
    return Loaded(path, reason="the runtime reads an .onnx file as it compiles it: see compile")


def build(case: Case, loaded: Loaded) -> Program:
    graph = onnx_graph.read_graph(loaded.model)
    shapes, facts = _plan(case, graph)
    seed = DEFAULT_SEED if case.seed is None else case.seed
    return Program(loaded.model, kwargs=onnx_inputs.make(graph, shapes, seed), facts=facts)


def _plan(case: Case, graph: Any) -> tuple[dict[str, list[int]], dict[str, Any]]:
    dtype = onnx_graph.float_type(graph)
    inputs = onnx_graph.fed_inputs(graph)
    for value in inputs:
        onnx_inputs.check(value)
    shapes, facts = onnx_sizes.resolve(case, inputs)
    types = {"dtype": dtype, "stored_dtype": onnx_graph.quantized_type(graph)}
    return shapes, {**facts, **{name: kind for name, kind in types.items() if kind}}


def _missing(path: Path) -> UsageError:
    near = [str(other) for other in path.parent.glob("*.onnx") if other.is_file()]
    return UsageError(f"there is no file {path}. {suggestion(str(path), near) if near else 'Check the path.'}")
