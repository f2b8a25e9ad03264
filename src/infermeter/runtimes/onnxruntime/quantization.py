"""Makes an int8 or int4 version of a float32 ONNX model, with ONNX Runtime's own quantisers."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache, processor_features, versions
from infermeter.core.exchange.tensors import digest
from infermeter.core.spec.case import DTYPES, Case
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.runtimes.converters.onnx.export import FILE, OnnxModel
from infermeter.runtimes.onnxruntime.options import CONTRIB_DOMAIN
from infermeter.runtimes.quantization import Calibration, nothing_left_to_quantize, report_quantized_share
from infermeter.sources.layer_names import kept_nodes
from infermeter.sources.onnx import graph as onnx_graph

_MIN_OPSET_FOR_PER_CHANNEL = 13
#: The bits of a weight, for each scheme that quantises only the weights.
_WEIGHT_ONLY_BITS: dict[str | None, int] = {"weight-int8": 8, "weight-int4": 4}
_WEIGHTS_PER_BLOCK = 32
#: At this accuracy level, the products run on activations that are rounded to int8, block by block.
_INT8_ACCURACY_LEVEL = 4


def quantize_model(case: Case, model: OnnxModel, calibration: Calibration, cache: Cache, symmetric: bool) -> OnnxModel:
    """Return the model quantised by the case's scheme, through the cache.

    Only static-int8 uses `calibration`. `symmetric` asks for ranges centred on zero, the only ones that TensorRT takes.
    """
    if model.dtype != "float32":
        raise Unsupported(f"--quantize starts from float32, and this model is {model.dtype}. Leave one out.")
    is_static = case.quantize == "static-int8"
    is_weight_only = case.quantize in _WEIGHT_ONLY_BITS
    float_nodes: list[str] = []
    if case.keep_float:
        float_nodes = kept_nodes(case.keep_float, onnx_graph.read_graph(model.path), bool(model.entry))
    reduce_range = not is_weight_only and case.device in (None, "cpu") and saturates()

    key: dict[str, Any] = {}
    if float_nodes:
        key["kept"] = float_nodes
    if reduce_range:
        key["weights"] = "7 bits"
    key.update(model=model.key(), scheme=case.quantize, calibration=None)
    if is_static:
        key["calibration"] = [digest(chain.from_iterable(calibration())), symmetric, _MIN_OPSET_FOR_PER_CHANNEL]
    key.update(versions("onnx", "onnxruntime", "onnxruntime-gpu"))

    def build(folder: Path) -> dict[str, Any]:
        """Write the quantised model into the cache entry's folder."""
        if is_weight_only:
            return _quantize_weights(model.path, folder / FILE, _WEIGHT_ONLY_BITS[case.quantize], float_nodes)
        reader = _CalibrationReader(list(model.inputs), calibration()) if is_static else None
        return _quantize_to_int8(model.path, folder / FILE, reader, symmetric, float_nodes, reduce_range)

    entry = cache.obtain("int8", key, f"{case.model} as {case.quantize} ONNX", build)
    if float_nodes and not entry.data["share"]:
        raise nothing_left_to_quantize(case)
    quantization = Setup(
        facts={"quantize": case.quantize}, phases={"quantize": entry.data["seconds"]}, cached={"quantize": entry.hit}
    )
    setup = model.setup.merged(quantization).merged(report_quantized_share(case, entry.data["share"]))
    return replace(
        model,
        path=entry.folder / FILE,
        weight_bytes=entry.data["bytes"],
        entry=entry.folder.name,
        setup=setup,
    )


def saturates() -> bool:
    """Return whether this processor's int8 products can overflow, so that weights must be limited to 7 bits.

    Without VNNI, an x86 processor adds pairs of products in 16 bits.
    """
    features = processor_features()
    return "avx2" in features and "vnni" not in features


class _CalibrationReader:
    """Feeds calibration inputs to ONNX Runtime's static quantiser, as its `CalibrationDataReader` does."""

    def __init__(self, input_names: list[str], calls: Iterator[list[Any]]) -> None:
        self._feeds = (dict(zip(input_names, arrays)) for arrays in calls)

    def get_next(self) -> dict[str, Any] | None:
        """Return the next calibration call's arrays by input name, or None after the last."""
        return next(self._feeds, None)


def _quantize_to_int8(
    source: Path,
    target: Path,
    calibration: _CalibrationReader | None,
    symmetric: bool,
    float_nodes: list[str],
    reduce_range: bool,
) -> dict[str, Any]:
    """Quantise weights and activations to int8: statically with a `calibration`, and dynamically without one.

    It writes `target`, and returns the `seconds` taken, the `share` of weights quantised and the weights' `bytes`.
    """
    # Importing the quantiser and the rewriter is no part of the time that is reported.
    import onnx
    import onnxruntime.quantization  # noqa: F401

    from infermeter.runtimes.onnxruntime.fused_attention import unpack_attention
    from infermeter.runtimes.onnxruntime.linear_layers import expose_weights

    started = time.perf_counter()
    # Given a path, the quantiser would write beside it: into a cache entry, or the user's folder.
    model = onnx.load(source)
    unpack_attention(model.graph)
    has_fused_operators = any(node.domain == CONTRIB_DOMAIN for node in model.graph.node)
    _forget_shapes(model.graph, keeps_types=has_fused_operators and calibration is not None)
    # These quantisers take a Gemm as it is. An output layer that shares the embedding table stays as it is, because
    # the table is quantised already, and a second copy would add its size.
    embedding_tables = [node.input[0] for node in _all_nodes(model.graph) if node.op_type == "Gather"]
    expose_weights(model.graph, ["MatMul"], skipped={*float_nodes, *embedding_tables})
    extra_options = {}
    if has_fused_operators:
        # ONNX cannot infer the types that follow a fused operator.
        extra_options["DefaultTensorType"] = onnx.TensorProto.FLOAT
    if calibration is None:
        _quantize_dynamic(model, target, float_nodes, reduce_range, extra_options)
    else:
        _quantize_static(model, target, calibration, symmetric, float_nodes, reduce_range, extra_options)
    seconds = time.perf_counter() - started
    graph = onnx_graph.read_graph(target)
    return {"seconds": seconds, "share": round(_int8_share(graph), 4), "bytes": onnx_graph.weight_bytes(graph)}


def _forget_shapes(graph: Any, keeps_types: bool) -> None:
    """Remove the recorded shapes of a graph's values, as the quantiser transposes weights and then trips over those.

    It calibrates only values of a known type, which after a fused operator must be the recorded one.
    """
    if not keeps_types:
        del graph.value_info[:]
    for value in graph.value_info:
        value.type.tensor_type.ClearField("shape")


def _quantize_dynamic(
    model: Any, target: Path, float_nodes: list[str], reduce_range: bool, extra_options: dict[str, Any]
) -> None:
    """Write the model with int8 weights, and with activations whose ranges are found in each call."""
    from onnxruntime import quantization

    quantization.quantize_dynamic(
        model,
        target,
        per_channel=True,
        reduce_range=reduce_range,
        # Before it looks at the names, it turns each Gemm into a MatMul.
        nodes_to_exclude=[*float_nodes, *(f"{name}_MatMul" for name in float_nodes)],
        use_external_data_format=True,
        extra_options={"EnableSubgraph": True, **extra_options},
    )


def _quantize_static(
    model: Any,
    target: Path,
    calibration: _CalibrationReader,
    symmetric: bool,
    float_nodes: list[str],
    reduce_range: bool,
    extra_options: dict[str, Any],
) -> None:
    """Write the model with int8 weights, and with activations whose ranges are fixed by the calibration inputs."""
    from onnxruntime import quantization

    operator_counts = Counter(node.op_type for node in _all_nodes(model.graph))
    # A convolutional net stays in int8 from end to end. A transformer cannot: its masks are infinite.
    is_convolutional = operator_counts["Conv"] > operator_counts["MatMul"] + operator_counts["Gemm"]
    opset_version = max(opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx"))
    quantization.quantize_static(
        model,
        target,
        calibration,
        op_types_to_quantize=None if is_convolutional else ["MatMul", "Gemm", "Conv"],
        nodes_to_exclude=float_nodes,
        reduce_range=reduce_range,
        # With batch normalisation folded in, its channels differ widely in size.
        per_channel=is_convolutional and opset_version >= _MIN_OPSET_FOR_PER_CHANNEL,
        # On the CPU, signed activations that feed several products leave those in float32.
        activation_type=quantization.QuantType.QInt8 if symmetric else quantization.QuantType.QUInt8,
        use_external_data_format=True,
        extra_options={"ActivationSymmetric": symmetric, "QuantizeBias": not symmetric, **extra_options},
    )


def _quantize_weights(source: Path, target: Path, bits: int, float_nodes: list[str]) -> dict[str, Any]:
    """Quantise only the weights of the linear layers, in blocks, to so many bits.

    It writes `target`, and returns the `seconds` taken, the `share` of weights quantised and the weights' `bytes`.
    """
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

    from infermeter.runtimes.onnxruntime.fused_attention import unpack_attention
    from infermeter.runtimes.onnxruntime.linear_layers import drop_spare_weights, expose_weights

    started = time.perf_counter()
    model = onnx.load(source)
    unpack_attention(model.graph)
    expose_weights(model.graph, ["MatMul", "Gemm"], skipped=set(float_nodes))
    config = DefaultWeightOnlyQuantConfig(
        block_size=_WEIGHTS_PER_BLOCK, is_symmetric=True, accuracy_level=_INT8_ACCURACY_LEVEL, bits=bits
    )
    quantizer = MatMulNBitsQuantizer(model, nodes_to_exclude=float_nodes, algo_config=config)
    quantizer.process()
    drop_spare_weights(quantizer.model.graph())  # It stores a shared weight once for each of its products.
    quantizer.model.save_model_to_file(str(target), use_external_data_format=True)
    graph = onnx_graph.read_graph(target)
    share = _packed_share(graph)
    if not share and not float_nodes:
        raise Unsupported("No weight was quantised: the scheme takes linear layers. Try dynamic-int8 or static-int8.")
    return {"seconds": time.perf_counter() - started, "share": round(share, 4), "bytes": onnx_graph.weight_bytes(graph)}


def _all_nodes(graph: Any) -> list[Any]:
    """Return the nodes of a graph and of all its subgraphs."""
    return [node for subgraph in onnx_graph.graphs(graph) for node in subgraph.node]


def _int8_share(graph: Any) -> float:
    """Return the share of a graph's weights that are stored as 8-bit integers and not in floating point."""
    counts = onnx_graph.weight_counts(graph)
    integer_count = counts["int8"] + counts["uint8"]
    if not integer_count:
        return 0.0
    float_count = sum(counts[dtype] for dtype in DTYPES)
    return integer_count / (integer_count + float_count)


def _packed_share(graph: Any) -> float:
    """Return the share of the weights that MatMulNBits nodes hold. Their scales do not count as weights."""
    packed_counts = {}
    scale_names = set()
    for node in _all_nodes(graph):
        if node.op_type == "MatMulNBits":
            attributes = {attribute.name: attribute.i for attribute in node.attribute}
            packed_counts[node.input[1]] = attributes["K"] * attributes["N"]
            scale_names.add(node.input[2])
    if not packed_counts:
        return 0.0
    packed_count = sum(packed_counts.values())
    float_count = sum(
        math.prod(tensor.dims)
        for name, tensor in onnx_graph.constants(graph)
        if tensor.data_type == tensor.FLOAT and name not in scale_names
    )
    return float(packed_count / (packed_count + float_count))
