"""A quantised OpenVINO model, made by NNCF."""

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
from infermeter.runtimes.converters.onnx.export import OnnxModel, require
from infermeter.runtimes.onnxruntime.quantization import Calibration
from infermeter.runtimes.quantization import with_share

FILE = "model.xml"
_LEAST_WEIGHTS = 1024


def quantized(case: Case, model: OnnxModel, calls: Calibration, cache: Cache) -> OnnxModel:
    """Its path is then that of OpenVINO's own form."""
    require("openvino", "nncf")
    if model.dtype != "float32":
        raise Unsupported(f"--quantize starts from float32, and this model is {model.dtype}. Leave one out.")
    calibration = digest(chain.from_iterable(calls())) if case.quantize == "static-int8" else None
    key = {"model": model.key(), "scheme": case.quantize, "calibration": calibration, **versions("openvino", "nncf")}
    label = f"{case.model} as {case.quantize} for OpenVINO"
    entry = cache.obtain("nncf", key, label, lambda folder: _quantize(case, model, calls, folder / FILE))
    if not entry.data["share"]:
        raise Unsupported("NNCF quantised no weight: it takes products and convolutions with constant weights.")
    made = Setup({"quantize": case.quantize}, {"quantize": entry.data["seconds"]}, {"quantize": entry.hit})
    setup = model.setup.merged(made).merged(with_share(case, entry.data["share"]))
    stored = (entry.folder / FILE).with_suffix(".bin").stat().st_size
    return replace(model, path=entry.folder / FILE, weight_bytes=stored, entry=entry.folder.name, setup=setup)


def _quantize(case: Case, model: OnnxModel, calls: Calibration, target: Path) -> dict[str, Any]:
    import nncf
    import openvino

    started, graph = time.perf_counter(), openvino.Core().read_model(model.path)
    if case.quantize == "static-int8":
        taken = {name for port in graph.inputs for name in port.get_names()}
        feeds = [{name: each for name, each in zip(model.inputs, arrays) if name in taken} for arrays in calls()]
        attends = any(each.get_type_name() == "Softmax" for each in graph.get_ops())
        kind = nncf.ModelType.TRANSFORMER if attends else None
        graph = nncf.quantize(graph, nncf.Dataset(feeds), subset_size=len(feeds), model_type=kind)
    elif case.quantize == "weight-int4":
        graph = nncf.compress_weights(graph, mode=nncf.CompressWeightsMode.INT4_ASYM, group_size=32)
    else:
        graph = nncf.compress_weights(graph, mode=nncf.CompressWeightsMode.INT8_ASYM)
    openvino.save_model(graph, target, compress_to_fp16=False)
    constants = (each for each in graph.get_ops() if each.get_type_name() == "Constant")
    weights = [(math.prod(each.shape), each.get_element_type()) for each in constants]
    if case.quantize == "weight-int4" and not any(kind.bitwidth == 4 for _, kind in weights):
        raise Unsupported(
            "NNCF keeps embeddings and the last layer in int8, which left none for int4. Use weight-int8."
        )
    counts = [(count, kind.is_real()) for count, kind in weights if count >= _LEAST_WEIGHTS and kind.bitwidth <= 32]
    share = sum(count for count, is_real in counts if not is_real) / (sum(count for count, _ in counts) or 1)
    return {"seconds": time.perf_counter() - started, "share": round(share, 4)}
