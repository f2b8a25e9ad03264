"""Turns an ONNX file into MLIR for IREE's compiler, with the shapes of one case."""

from __future__ import annotations

import io
import time
from typing import Any

import onnx
from iree.compiler.extras import onnx_importer
from iree.compiler.ir import Context

from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.onnx import graph as onnx_graph
from infermeter.sources.program import Program

# IREE's guide asks for this operator set or a later one.
_MIN_OPSET = 17


def import_onnx_file(program: Program) -> tuple[bytes, dict[str, Any], Setup]:
    """Return an ONNX file as MLIR bytecode with its weights inside, the data that `load` needs, and a report."""
    started = time.perf_counter()
    # Shapes are inferred before the weights are read, as that step cannot take more than 2 GB.
    model = onnx.load(program.function, load_external_data=False)
    model.graph.name = "main"
    input_names = _fix_input_shapes(model.graph, tensor_inputs(program))
    dtype = onnx_graph.float_type(model.graph)
    try:
        if any(opset.domain in ("", "ai.onnx") and opset.version < _MIN_OPSET for opset in model.opset_import):
            model = onnx.version_converter.convert_version(model, _MIN_OPSET)
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        onnx.load_external_data_for_model(model, str(program.function.parent))
        model_info = onnx_importer.ModelInfo(model)
        module = model_info.create_module(context=Context()).operation
        onnx_importer.NodeImporter.define_function(model_info.main_graph, module).import_all()
    except (onnx_importer.OnnxImportError, onnx.version_converter.ConvertError, RuntimeError) as error:
        cause = str(error).strip().split("\n")[0]
        raise Unsupported(f"IREE cannot import this file: {cause} Use --runtime onnxruntime.") from error
    bytecode = io.BytesIO()
    module.write_bytecode(bytecode)
    data = {
        "function": "main",
        "tensors": [],
        "parameters": [],
        "arguments": [],
        "inputs": input_names,
        "outputs": [onnx_graph.numpy_dtype(output.type.tensor_type.elem_type).name for output in model.graph.output],
    }
    setup = Setup(
        facts={"dtype": dtype} if dtype else {},
        phases={"lower": time.perf_counter() - started},
        weight_bytes=onnx_graph.weight_bytes(model.graph),
    )
    return bytecode.getvalue(), data, setup


def _fix_input_shapes(graph: Any, inputs: dict[str, Any]) -> list[str]:
    """Set the declared shape of each input of an ONNX graph to that of its array, and return the inputs' names."""
    graph_inputs = onnx_graph.fed_inputs(graph)
    for graph_input in graph_inputs:
        for axis, size in zip(graph_input.type.tensor_type.shape.dim, inputs[graph_input.name].shape):
            axis.dim_value = size
    return [graph_input.name for graph_input in graph_inputs]
