"""Small hand-made ONNX files, and a way to run any program on a converting runtime."""

import json
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from infermeter.core.exchange.cache import Cache
from infermeter.core.exchange.tensors import as_tensor
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.onnx import file as onnx_file

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
TABLE = np.random.default_rng(0).standard_normal((11, 32), np.float32)
WEIGHT = np.random.default_rng(1).standard_normal((32, 24), np.float32)


def save(path, nodes, inputs, outputs, weights=None, external=False):
    """`inputs` maps a name to its type and shape, `outputs` a name to its type."""
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info(name, *declared) for name, declared in inputs.items()],
        [helper.make_tensor_value_info(name, kind, None) for name, kind in outputs.items()],
        [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("custom", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    onnx.save(model, path, save_as_external_data=external, location="weights.bin", size_threshold=0)
    return str(path)


def encoder(folder, shape=("batch_size", "sequence_length"), external=False):
    """`TABLE[input_ids] @ WEIGHT`, with the other inputs of a BERT left unused."""
    nodes = [
        helper.make_node("Identity", ["input_ids"], ["ids"]),
        helper.make_node("Gather", ["table", "ids"], ["embedded"]),
        helper.make_node("MatMul", ["embedded", "weight"], ["y"]),
    ]
    inputs = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids", "position_ids"), (INT64, shape))
    weights = {"table": TABLE, "weight": WEIGHT}
    return save(folder / "encoder.onnx", nodes, inputs, {"y": FLOAT}, weights, external)


def linear(folder, dtype=np.float32):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [helper.make_node("MatMul", ["x", "weight"], ["y"])]
    return save(folder / "linear.onnx", nodes, {"x": (kind, ["N", 32])}, {"y": kind}, {"weight": WEIGHT.astype(dtype)})


def unary(folder, shape, operator="Identity", kind=FLOAT, name="x", domain=""):
    nodes = [helper.make_node(operator, [name], ["y"], domain=domain)]
    return save(folder / "unary.onnx", nodes, {name: (kind, shape)}, {"y": kind})


def program_of(case):
    onnx_file.check(case)
    return onnx_file.build(case, onnx_file.load(case))


def cache_in(folder):
    return Cache(folder / "cache", folder / "staging")


def start(runtime, case, folder, program=None):
    """The runner, and the setup of both steps together."""
    case = replace(case, threads=case.threads or 1)
    program = program or program_of(case)
    artifact = runtime.convert(case, program, cache_in(folder))
    inputs = {name: as_tensor(value).numpy() for name, value in tensor_inputs(program).items()}
    runner = runtime.load(case, replace(artifact, data=json.loads(json.dumps(artifact.data))), inputs)
    return runner, artifact.setup.merged(runner.setup)


def outputs(runner):
    return runner.to_host(runner.call())
