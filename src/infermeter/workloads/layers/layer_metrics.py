"""The metrics of one layer other than its time: its size, its work, and its error against the baseline."""

from __future__ import annotations

import math
from dataclasses import replace
from statistics import fmean
from typing import Any

from infermeter.core.analysis.roofline import Work, why_flops_are_unknown
from infermeter.core.spec import registry
from infermeter.core.spec.record import Metric, Result
from infermeter.core.stats.describe import deviation
from infermeter.core.stats.student import critical_t
from infermeter.workloads.layers.rows import NOT_FINITE_REASON

_SIZE_METRIC_UNITS = {"calls": "calls", "parameters": "", "activation_bytes": "B", "flops": "FLOP", "bytes_moved": "B"}


def was_surveyed(layer: dict[str, Any]) -> bool:
    """Return whether a layer's calls and work were counted in torch. Those of an `.onnx` file's layers are not."""
    return "calls" in layer


def size_metrics(layer: dict[str, Any], model: Result) -> dict[str, Metric]:
    """Return a layer's calls, parameters, output bytes, FLOPs and bytes moved, or why each is not known."""
    if not was_surveyed(layer):
        reason = "an .onnx file does not show its modules"
        return {name: Metric(None, unit, reason) for name, unit in _SIZE_METRIC_UNITS.items()}
    why_no_flops = why_flops_are_unknown(layer.get("uncounted"))
    why_no_bytes = _why_no_bytes(model)
    return {
        "calls": Metric(layer["calls"], "calls"),
        "parameters": Metric(layer["parameters"], ""),
        "activation_bytes": Metric(layer["output_bytes"], "B"),
        "flops": Metric(None if why_no_flops else layer["flops"], "FLOP", why_no_flops),
        "bytes_moved": Metric(None if why_no_bytes else sum(_bytes_moved(layer)), "B", why_no_bytes),
    }


def work_of(layer: dict[str, Any], model: Result, is_eager: bool) -> Work:
    """Return the arithmetic and the memory traffic of a surveyed layer, to compare with the machine's ceilings."""
    why_no_flops = why_flops_are_unknown(layer.get("uncounted"))
    why_no_bytes = _why_no_bytes(model)
    streams = []
    if not why_no_bytes:
        weight_bytes, activation_bytes = _bytes_moved(layer)
        # By the time that a layer runs again, all the other weights have passed through the caches.
        model_weight_bytes = int(model.metrics["weight_memory"].value or weight_bytes)
        streams = [(weight_bytes, model_weight_bytes), (activation_bytes, activation_bytes // layer["calls"])]
    flops = None if why_no_flops else layer["flops"]
    operators = layer["operators"] if is_eager else layer["calls"]
    return Work(flops, streams, operators, why_no_flops or why_no_bytes)


def _why_no_bytes(model: Result) -> str | None:
    """Return why the layers' bytes are not known, if so. They are counted in torch, before an export is quantised."""
    if "quantized_share" in model.metrics and not registry.runtime(model.case["runtime"]).native:
        return "the bytes of the quantised export are not known"
    return None


def _bytes_moved(layer: dict[str, Any]) -> tuple[int, int]:
    """Return the bytes of weights and of activations that a layer moves."""
    if not layer["kernels"]:  # It only passes on its input, or a view of it.
        return 0, 0
    return layer["weight_bytes"], layer["input_bytes"] + layer["output_bytes"]


def error_metrics(layer_errors: dict[str, Any] | None, path: str, confidence: float) -> dict[str, Metric]:
    """Return a layer's own and accumulated error from a side's `LayerErrors`, or nothing if it has none."""
    if not layer_errors:
        return {}
    why_missing = layer_errors["reasons"].get(path, "the baseline has no floating-point output of this layer")
    return {
        "own_error": _mean_error(layer_errors["own"].get(path, []), why_missing, confidence),
        "accumulated_error": _mean_error(layer_errors["accumulated"].get(path, []), why_missing, confidence),
    }


def _mean_error(errors: list[float], why_missing: str, confidence: float) -> Metric:
    """Return the mean of a layer's errors over the inputs, with Student's interval if there are two or more."""
    if not errors:
        return Metric(None, "", why_missing)
    if math.inf in errors:
        return Metric(None, "", NOT_FINITE_REASON)
    mean = fmean(errors)
    count = len(errors)
    metric = Metric(mean, "", statistic="mean", count=count, values=errors)
    if count < 2:
        return metric
    margin = critical_t(1 - confidence, count - 1) * deviation(errors) / math.sqrt(count)
    return replace(metric, low=max(0.0, mean - margin), high=mean + margin, confidence=confidence)
