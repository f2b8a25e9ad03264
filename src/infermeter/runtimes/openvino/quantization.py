"""Quantises a model for OpenVINO, with NNCF."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache, versions
from infermeter.core.exchange.tensors import digest
from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.runtimes.converters.onnx.export import OnnxModel, require_modules
from infermeter.runtimes.quantization import Calibration, report_quantized_share

_MODEL_FILE = "model.xml"
_INT4_GROUP_SIZE = 32
# A constant that is smaller or wider than this does not count as a weight.
_MIN_WEIGHT_ELEMENTS = 1024
_MAX_WEIGHT_BITS = 32


def quantize_model(case: Case, model: OnnxModel, calibration: Calibration, cache: Cache) -> OnnxModel:
    """Return the model quantised by the case's scheme, through the cache. Its file is in OpenVINO's own format."""
    require_modules("nncf", extra="openvino")
    if model.dtype != "float32":
        raise Unsupported(f"--quantize starts from float32, and this model is {model.dtype}. Leave one out.")
    calibration_digest = digest(chain.from_iterable(calibration())) if case.quantize == "static-int8" else None
    key = {
        "model": model.key(),
        "scheme": case.quantize,
        "calibration": calibration_digest,
        **versions("openvino", "nncf"),
    }
    label = f"{case.model} as {case.quantize} for OpenVINO"
    entry = cache.obtain("nncf", key, label, lambda folder: _run_nncf(case, model, calibration, folder / _MODEL_FILE))
    if not entry.data["share"]:
        raise Unsupported("NNCF quantised no weight: it takes products and convolutions with constant weights.")
    quantization = Setup(
        facts={"quantize": case.quantize}, phases={"quantize": entry.data["seconds"]}, cached={"quantize": entry.hit}
    )
    setup = model.setup.merged(quantization).merged(report_quantized_share(case, entry.data["share"]))
    path = entry.folder / _MODEL_FILE
    weight_bytes = path.with_suffix(".bin").stat().st_size
    return replace(model, path=path, weight_bytes=weight_bytes, entry=entry.folder.name, setup=setup)


def _run_nncf(case: Case, model: OnnxModel, calibration: Calibration, target: Path) -> dict[str, Any]:
    """Quantise the model and save it as `target`. Return the `seconds` taken and the `share` of weights quantised."""
    import nncf
    import openvino

    started = time.perf_counter()
    graph = openvino.Core().read_model(model.path)
    if case.quantize == "static-int8":
        graph = _quantize_static(graph, list(model.inputs), calibration)
    elif case.quantize == "weight-int4":
        graph = nncf.compress_weights(graph, mode=nncf.CompressWeightsMode.INT4_ASYM, group_size=_INT4_GROUP_SIZE)
    else:
        graph = nncf.compress_weights(graph, mode=nncf.CompressWeightsMode.INT8_ASYM)
    openvino.save_model(graph, target, compress_to_fp16=False)
    constants = [node for node in graph.get_ops() if node.get_type_name() == "Constant"]
    if case.quantize == "weight-int4" and not any(node.get_element_type().bitwidth == 4 for node in constants):
        raise Unsupported(
            "NNCF keeps embeddings and the last layer in int8, which left none for int4. Use weight-int8."
        )
    share = _integer_share(constants)
    return {"seconds": time.perf_counter() - started, "share": round(share, 4)}


def _quantize_static(graph: Any, input_names: list[str], calibration: Calibration) -> Any:
    """Return an OpenVINO model with int8 weights and activations, whose ranges come from the calibration inputs."""
    import nncf

    used_names = {name for port in graph.inputs for name in port.get_names()}
    feeds = []
    for arrays in calibration():
        feeds.append({name: array for name, array in zip(input_names, arrays) if name in used_names})
    has_attention = any(node.get_type_name() == "Softmax" for node in graph.get_ops())
    model_type = nncf.ModelType.TRANSFORMER if has_attention else None
    return nncf.quantize(graph, nncf.Dataset(feeds), subset_size=len(feeds), model_type=model_type)


def _integer_share(constants: list[Any]) -> float:
    """Return the share of the weights in these Constant nodes that are stored as integers."""
    weight_count = 0
    integer_count = 0
    for node in constants:
        elements = math.prod(node.shape)
        element_type = node.get_element_type()
        if elements < _MIN_WEIGHT_ELEMENTS or element_type.bitwidth > _MAX_WEIGHT_BITS:
            continue
        weight_count += elements
        if not element_type.is_real():
            integer_count += elements
    return integer_count / weight_count if weight_count else 0.0
