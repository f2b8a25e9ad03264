"""The model source for an `.onnx` file. It needs no torch."""

from __future__ import annotations

import importlib.util
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import DEFAULT_SEED, Case
from infermeter.errors import UsageError, suggestion
from infermeter.sources.layer_names import kept_nodes
from infermeter.sources.onnx import graph as onnx_graph
from infermeter.sources.onnx import inputs, sizes
from infermeter.sources.onnx.links import without_links
from infermeter.sources.onnx.value_dependence import value_dependent_operator
from infermeter.sources.program import Loaded, Program


def preload(case: Case) -> None:
    """Import the onnx package, if it is installed."""
    if importlib.util.find_spec("onnx"):
        importlib.import_module("onnx")


def check(case: Case) -> None:
    """Raise `UsageError` if the file does not suit the case's options, or if its inputs cannot be made."""
    _shapes_and_facts(case, check_file(case))


def check_file(case: Case) -> Any:
    """Return the graph of a case's ONNX file, after checking that `--dtype` and `--keep-float` suit it."""
    path = Path(case.model)
    if not path.is_file():
        raise _missing_file_error(path)
    graph = onnx_graph.read_graph(path)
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
    """Return the path from which the runtime will read the file. Nothing is read into memory here."""
    path = Path(case.model).absolute()
    # Only ONNX Runtime itself follows the links in the Hub's cache.
    if case.is_quantized or case.runtime not in (None, "onnxruntime"):
        path = without_links(path)
    return Loaded(path, reason="the runtime reads an .onnx file as it compiles it: see compile")


def build(case: Case, loaded: Loaded) -> Program:
    """Return the ONNX file as a program, with seeded synthetic inputs of the case's sizes."""
    graph = onnx_graph.read_graph(loaded.model)
    shapes, facts = _shapes_and_facts(case, graph)
    seed = DEFAULT_SEED if case.seed is None else case.seed
    return Program(loaded.model, kwargs=inputs.synthetic_inputs(graph, shapes, seed), facts=facts)


def why_values_matter(model: Path) -> str | None:
    """Return how the inputs' values change the amount of work that an ONNX file does, or None if they do not."""
    operator = value_dependent_operator(onnx_graph.read_graph(model))
    if operator is None:
        return None
    return f"they reach the size or the condition of its {operator}"


def _shapes_and_facts(case: Case, graph: Any) -> tuple[dict[str, list[int]], dict[str, Any]]:
    """Return the shape of each of a graph's inputs for this case, and the sizes and dtypes to record."""
    graph_inputs = onnx_graph.fed_inputs(graph)
    for value in graph_inputs:
        inputs.check_can_be_made(value)
    shapes, facts = sizes.resolve(case, graph_inputs)
    dtype = onnx_graph.float_type(graph)
    if dtype:
        facts["dtype"] = dtype
    stored_dtype = onnx_graph.quantized_type(graph)
    if stored_dtype:
        facts["stored_dtype"] = stored_dtype
    return shapes, facts


def _missing_file_error(path: Path) -> UsageError:
    """Return the error for an `.onnx` file that does not exist, which suggests the ones in the same folder."""
    siblings = [str(other) for other in path.parent.glob("*.onnx") if other.is_file()]
    remedy = suggestion(str(path), siblings) if siblings else "Check the path."
    return UsageError(f"there is no file {path}. {remedy}")
