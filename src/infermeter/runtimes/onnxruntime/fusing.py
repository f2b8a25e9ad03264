"""Rewrites a transformer to use ONNX Runtime's own operators for attention, normalisation and GELU."""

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
from infermeter.runtimes.converters.onnx.export import FILE, OnnxModel, require_modules
from infermeter.runtimes.onnxruntime.options import CONTRIB_DOMAIN
from infermeter.sources import layer_names
from infermeter.sources.onnx import graph as onnx_graph


def fuse_operators(case: Case, model: OnnxModel, cache: Cache) -> OnnxModel:
    """Return the model after ONNX Runtime's transformer fusions, through the cache. Refuse it if none applies."""
    require_modules("onnxscript", extra="onnx")
    key = {"model": model.key(), **versions("onnx", "onnxscript", "onnxruntime", "onnxruntime-gpu")}
    label = f"{case.model} with fused operators"
    entry = cache.obtain("fused", key, label, lambda folder: _write_fused_model(model.path, folder / FILE))
    if not entry.data["fused"]:
        raise Unsupported("ONNX Runtime's transformer fusions match nothing in this model. Leave --fusions out.")
    export_seconds = model.setup.phases.get("export", 0.0) + entry.data["seconds"]
    fusion = Setup(
        facts={"fused": entry.data["fused"]}, phases={"export": export_seconds}, cached={"export": entry.hit}
    )
    return replace(model, path=entry.folder / FILE, entry=entry.folder.name, setup=model.setup.merged(fusion))


def _write_fused_model(source: Path, target: Path) -> dict[str, Any]:
    """Fuse the model in `source` and save it as `target`. Return the `seconds` taken and a count of new operators."""
    started = time.perf_counter()
    nodes = onnx_graph.read_graph(source).node
    # Each of the two optimisers knows the patterns of one of torch's two exporters.
    is_from_dynamo_exporter = any(note.key in layer_names.NOTES for node in nodes for note in node.metadata_props)
    if is_from_dynamo_exporter:
        from onnxscript import ir
        from onnxscript.rewriter.ort_fusions import optimize_for_ort

        fused_model = optimize_for_ort(ir.load(source))[0]
        ir.save(fused_model, target, external_data=f"{FILE}.data")
    else:
        from onnxruntime.transformers.optimizer import optimize_model

        fused_model = optimize_model(str(source), "bert", opt_level=0)
        fused_model.save_model_to_file(str(target), use_external_data_format=True)
    seconds = time.perf_counter() - started
    new_operators = _count_contrib_operators(target) - _count_contrib_operators(source)
    return {"seconds": seconds, "fused": dict(new_operators)}


def _count_contrib_operators(path: Path) -> Counter[str]:
    """Count the nodes of an ONNX file that use ONNX Runtime's own operators, by operator."""
    graph = onnx_graph.read_graph(path)
    return Counter(node.op_type for node in graph.node if node.domain == CONTRIB_DOMAIN)
