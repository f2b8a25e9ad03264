"""A transformer with ONNX Runtime's own operators for attention, normalisation and GELU."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache, versions
from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.runtimes.converters.onnx.export import FILE, OnnxModel, require
from infermeter.sources import layer_names
from infermeter.sources.onnx import graph as onnx_graph


def fused(case: Case, model: OnnxModel, cache: Cache) -> OnnxModel:
    require("onnx", "onnxscript")
    key = {"model": model.key(), **versions("onnx", "onnxscript", "onnxruntime", "onnxruntime-gpu")}
    entry = cache.obtain("fused", key, f"{case.model} with fused operators", lambda to: _fuse(model.path, to / FILE))
    if not entry.data["fused"]:
        raise Unsupported("ONNX Runtime's transformer fusions match nothing in this model. Leave --fusions out.")
    exported = model.setup.phases.get("export", 0.0) + entry.data["seconds"]
    made = Setup({"fused": entry.data["fused"]}, {"export": exported}, {"export": entry.hit})
    return replace(model, path=entry.folder / FILE, entry=entry.folder.name, setup=model.setup.merged(made))


def _runtimes_own(path: Path) -> Counter[str]:
    graph = onnx_graph.read_graph(path)
    return Counter(node.op_type for node in graph.node if node.domain == "com.microsoft")


def _fuse(source: Path, target: Path) -> dict[str, Any]:
    """Each of the two optimisers knows the patterns of one of torch's two exporters."""
    started, nodes = time.perf_counter(), onnx_graph.read_graph(source).node
    if any(note.key in layer_names.NOTES for node in nodes for note in node.metadata_props):
        from onnxscript import ir
        from onnxscript.rewriter.ort_fusions import optimize_for_ort

        ir.save(optimize_for_ort(ir.load(source))[0], target, external_data=f"{FILE}.data")
    else:
        from onnxruntime.transformers.optimizer import optimize_model

        optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(target), use_external_data_format=True)
    return {"seconds": time.perf_counter() - started, "fused": dict(_runtimes_own(target) - _runtimes_own(source))}
