"""Turn an ONNX file into MLIR for IREE's compiler, with the shapes of one case."""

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
_OLDEST_OPSET = 17


def import_file(program: Program) -> tuple[bytes, dict[str, Any], Setup]:
    """MLIR bytecode with the weights inside, what `iree.load` needs to know, and the facts."""
    begin = time.perf_counter()
    # Shapes are inferred before the weights are read, as that step cannot take more than 2 GB.
    model = onnx.load(program.function, load_external_data=False)
    model.graph.name = "main"
    inputs = tensor_inputs(program)
    fed = onnx_graph.fed_inputs(model.graph)
    for value in fed:
        for axis, size in zip(value.type.tensor_type.shape.dim, inputs[value.name].shape):
            axis.dim_value = size
    dtype = onnx_graph.float_type(model.graph)
    bytecode = io.BytesIO()
    try:
        if any(each.domain in ("", "ai.onnx") and each.version < _OLDEST_OPSET for each in model.opset_import):
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        onnx.load_external_data_for_model(model, str(program.function.parent))
        info = onnx_importer.ModelInfo(model)
        module = info.create_module(context=Context()).operation
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    except (onnx_importer.OnnxImportError, onnx.version_converter.ConvertError, RuntimeError) as error:
        cause = str(error).strip().split("\n")[0]
        raise Unsupported(f"IREE cannot import this file: {cause} Use --runtime onnxruntime.") from error
    module.write_bytecode(bytecode)
    data = {
        "function": "main",
        "tensors": [],
        "parameters": [],
        "arguments": [],
        "inputs": [value.name for value in fed],
        "outputs": [onnx_graph.numpy_dtype(out.type.tensor_type.elem_type).name for out in model.graph.output],
    }
    setup = Setup(
        facts={"dtype": dtype} if dtype else {},
        phases={"lower": time.perf_counter() - begin},
        weight_bytes=onnx_graph.weight_bytes(model.graph),
    )
    return bytecode.getvalue(), data, setup
