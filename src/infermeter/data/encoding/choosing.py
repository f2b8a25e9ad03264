"""Which encoder suits a model and its data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from infermeter.core.exchange.tensors import leaves
from infermeter.core.spec.case import Case
from infermeter.data.encoding import Encoder
from infermeter.data.encoding.examples import ByExample
from infermeter.data.encoding.exports import ExportedText
from infermeter.sources.data.sample import Sample
from infermeter.sources.program import Program, is_module


def declared_inputs(case: Case) -> dict[str, list[Any]]:
    """Of an `.onnx` file."""
    from infermeter.sources.onnx import graph as onnx_graph

    inputs = onnx_graph.fed_inputs(onnx_graph.read_graph(Path(case.model)))
    return {value.name: onnx_graph.declared_shape(value) for value in inputs}


def _is_text(sample: Sample) -> bool:
    item = next(iter(sample)).item
    values = [value for name, value in item.items() if name != "label"] if isinstance(item, Mapping) else [item]
    return any(isinstance(each, str) for _, each in leaves(values)) and not (
        isinstance(item, Mapping) and "input_ids" in item
    )


def encoder_for(source: str, case: Case, sample: Sample, program: Callable[[], Program]) -> Encoder:
    """`program` is asked for only where the model's own example is needed."""
    generates = case.workload == "generate"
    if source == "hub":
        from infermeter.data.encoding import hub
        from infermeter.sources.hub.architecture import architecture_of

        return hub.encoder_for(case, architecture_of(case), sample.folder)
    if generates and source in ("onnx_file", "genai_folder"):
        return ExportedText(case, None, sample.folder)
    if generates:
        from infermeter.data.encoding import hub
        from infermeter.sources.hub.architecture import of_model

        model = program().function
        return hub.encoder_for(case, of_model(str(model.config.name_or_path), model), sample.folder)
    declared = declared_inputs(case) if source == "onnx_file" else {}
    if "input_ids" in declared and _is_text(sample):
        return ExportedText(case, declared, sample.folder)
    made = program()
    return ByExample((made.args, made.kwargs), case.column, declared, is_module(made.function))
