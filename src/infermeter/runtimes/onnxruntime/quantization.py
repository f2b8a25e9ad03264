"""An int8 or int4 version of a float32 model, made by ONNX Runtime's own quantiser."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache, processor, versions
from infermeter.core.exchange.tensors import as_tensor, digest
from infermeter.core.spec.case import DTYPES, Case
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.runtimes.converters.onnx.export import FILE, OnnxModel
from infermeter.runtimes.quantization import all_kept, with_share
from infermeter.runtimes.runner import on_inputs, tensor_inputs
from infermeter.sources.layer_names import kept_nodes
from infermeter.sources.onnx import graph as onnx_graph
from infermeter.sources.program import Program

_PER_CHANNEL_FROM = 13  # the opset
_BITS: dict[str | None, int] = {"weight-int8": 8, "weight-int4": 4}
_BLOCK = 32
# The products run on activations that are rounded to int8, block by block.
_IN_INT8 = 4
#: Goes through the calls that calibrate, giving each one's arrays in the order of the graph's inputs.
Calibration = Callable[[], Iterator[list[Any]]]


def calibration_of(program: Program) -> Calibration:
    """Its real inputs for that; or else its one example."""

    def calls() -> Iterator[list[Any]]:
        for inputs in program.calibration or [(program.args, program.kwargs)]:
            yield [as_tensor(value).numpy() for value in tensor_inputs(on_inputs(program, inputs)).values()]

    return calls


def quantized(case: Case, model: OnnxModel, calls: Calibration, cache: Cache, symmetric: bool) -> OnnxModel:
    """`calls` calibrate static-int8. TensorRT takes only `symmetric` ranges."""
    if model.dtype != "float32":
        raise Unsupported(f"--quantize starts from float32, and this model is {model.dtype}. Leave one out.")
    static = case.quantize == "static-int8"
    kept = kept_nodes(case.keep_float, onnx_graph.read_graph(model.path), bool(model.entry)) if case.keep_float else []
    reduced = case.quantize not in _BITS and case.device in (None, "cpu") and saturates()
    key = {
        **({"kept": kept} if kept else {}),
        **({"weights": "7 bits"} if reduced else {}),
        "model": model.key(),
        "scheme": case.quantize,
        "calibration": [digest(chain.from_iterable(calls())), symmetric, _PER_CHANNEL_FROM] if static else None,
        **versions("onnx", "onnxruntime", "onnxruntime-gpu"),
    }
    calibration = _Reader(dict(zip(model.inputs, arrays)) for arrays in calls()) if static else None
    entry = cache.obtain(
        "int8",
        key,
        f"{case.model} as {case.quantize} ONNX",
        lambda folder: (
            _quantize_weights(model.path, folder / FILE, _BITS[case.quantize], kept)
            if case.quantize in _BITS
            else _quantize(model.path, folder / FILE, calibration, symmetric, kept, reduced)
        ),
    )
    if kept and not entry.data["share"]:
        raise all_kept(case)
    made = Setup({"quantize": case.quantize}, {"quantize": entry.data["seconds"]}, {"quantize": entry.hit})
    setup = model.setup.merged(made).merged(with_share(case, entry.data["share"]))
    return replace(
        model,
        path=entry.folder / FILE,
        weight_bytes=entry.data["bytes"],
        entry=entry.folder.name,
        setup=setup,
    )


def saturates() -> bool:
    """Without VNNI, an x86 processor adds pairs of products in 16 bits, which overflow unless the weights have 7."""
    return "avx2" in (features := processor()) and "vnni" not in features


class _Reader:
    """A calibration data reader."""

    def __init__(self, feeds: Iterator[dict[str, Any]]) -> None:
        self._feeds = feeds

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def _quantize(
    source: Path, target: Path, calibration: _Reader | None, symmetric: bool, kept: list[str], reduced: bool
) -> dict[str, Any]:
    import onnx
    from onnxruntime import quantization

    from infermeter.runtimes.onnxruntime.linear_layers import expose_weights

    started = time.perf_counter()
    # Given a path, the quantiser would write beside it: into a cache entry, or the user's folder.
    model = onnx.load(source)
    # It transposes some weights, and then trips over their recorded shapes.
    del model.graph.value_info[:]
    # These quantisers take a Gemm as it is. An output layer that shares the embedding table stays as it is, because
    # the table is quantised already, and a second copy would add its size.
    nodes = [node for part in onnx_graph.graphs(model.graph) for node in part.node]
    tables = [node.input[0] for node in nodes if node.op_type == "Gather"]
    expose_weights(model.graph, ["MatMul"], skipped={*kept, *tables})
    operators = Counter(node.op_type for part in onnx_graph.graphs(model.graph) for node in part.node)
    # ONNX cannot tell the types that follow a fused operator.
    is_fused = any(node.domain == "com.microsoft" for node in model.graph.node)
    untyped = {"DefaultTensorType": onnx.TensorProto.FLOAT} if is_fused else {}
    if calibration is None:
        quantization.quantize_dynamic(
            model,
            target,
            per_channel=True,
            reduce_range=reduced,
            # Before it looks at the names, it turns each Gemm into a MatMul.
            nodes_to_exclude=[*kept, *(f"{name}_MatMul" for name in kept)],
            use_external_data_format=True,
            extra_options={"EnableSubgraph": True, **untyped},
        )
    else:
        # A convolutional net stays in int8 from end to end. A transformer cannot: its masks are infinite.
        convolutional = operators["Conv"] > operators["MatMul"] + operators["Gemm"]
        opset = max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
        quantization.quantize_static(
            model,
            target,
            calibration,
            op_types_to_quantize=None if convolutional else ["MatMul", "Gemm", "Conv"],
            nodes_to_exclude=kept,
            reduce_range=reduced,
            # With batch normalisation folded in, its channels differ widely in size.
            per_channel=convolutional and opset >= _PER_CHANNEL_FROM,
            # On the CPU, signed activations that feed several products leave those in float32.
            activation_type=quantization.QuantType.QInt8 if symmetric else quantization.QuantType.QUInt8,
            use_external_data_format=True,
            extra_options={"ActivationSymmetric": symmetric, "QuantizeBias": not symmetric, **untyped},
        )
    seconds = time.perf_counter() - started
    graph = onnx_graph.read_graph(target)
    counts = onnx_graph.weight_counts(graph)
    integers = counts["int8"] + counts["uint8"]
    share = integers / (integers + sum(counts[name] for name in DTYPES)) if integers else 0.0
    return {"seconds": seconds, "share": round(share, 4), "bytes": onnx_graph.weight_bytes(graph)}


def _quantize_weights(source: Path, target: Path, bits: int, kept: list[str]) -> dict[str, Any]:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

    from infermeter.runtimes.onnxruntime.linear_layers import drop_spare_weights, expose_weights

    started, model = time.perf_counter(), onnx.load(source)
    expose_weights(model.graph, ["MatMul", "Gemm"], skipped=set(kept))
    config = DefaultWeightOnlyQuantConfig(block_size=_BLOCK, is_symmetric=True, accuracy_level=_IN_INT8, bits=bits)
    quantizer = MatMulNBitsQuantizer(model, nodes_to_exclude=kept, algo_config=config)
    quantizer.process()
    drop_spare_weights(quantizer.model.graph())  # It stores a shared weight once for each of its products.
    quantizer.model.save_model_to_file(str(target), use_external_data_format=True)
    graph = onnx_graph.read_graph(target)
    share = _packed_share(graph)
    if not share and not kept:
        raise Unsupported("No weight was quantised: the scheme takes linear layers. Try dynamic-int8 or static-int8.")
    return {"seconds": time.perf_counter() - started, "share": round(share, 4), "bytes": onnx_graph.weight_bytes(graph)}


def _packed_share(graph: Any) -> float:
    """Return the share of the weights that MatMulNBits nodes hold. Their scales do not count as weights."""
    packed, scales = {}, set()
    for part in onnx_graph.graphs(graph):
        for node in part.node:
            if node.op_type == "MatMulNBits":
                sizes = {attribute.name: attribute.i for attribute in node.attribute}
                packed[node.input[1]] = sizes["K"] * sizes["N"]
                scales.add(node.input[2])
    if not packed:
        return 0.0
    in_float = sum(
        math.prod(tensor.dims)
        for name, tensor in onnx_graph.constants(graph)
        if tensor.data_type == tensor.FLOAT and name not in scales
    )
    return float(sum(packed.values()) / (sum(packed.values()) + in_float))
