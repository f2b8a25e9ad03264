"""One side's passes as a result for each layer, and for the time that belongs to none."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from statistics import fmean
from typing import Any

from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.metrics import timing
from infermeter.core.analysis.roofline import Work, against_ceilings, uncounted
from infermeter.core.analysis.series import series_of
from infermeter.core.analysis.workload import Analysis
from infermeter.core.spec import registry
from infermeter.core.spec.record import Block, Finding, Metric, Result
from infermeter.core.stats.describe import deviation
from infermeter.core.stats.student import critical_t
from infermeter.core.text.digits import rough_percent
from infermeter.workloads.layers.rows import (
    FUSED,
    LAYER_ERRORS,
    LAYER_METHOD,
    LAYERS,
    NOT_FINITE,
    is_row,
    row_name,
    split_row,
)

_SUM_SLACK = 0.05
_DESCRIBED = ("type", "arguments", "input_shapes", "output_shapes")
_NOTES = {
    "profiler": Finding(
        "profiled",
        "Layer times are from ONNX Runtime's profiler, in whole microseconds, and most of its own cost is in the time "
        "between layers. For an exact total read the untouched model's.",
    ),
    "counters": Finding(
        "averaged_layers",
        "OpenVINO's counters give one mean for each process, so the layers have no percentiles, and the time between "
        "them is not known. Use --runtime onnxruntime for samples.",
    ),
    "alone": Finding(
        "compiled_alone",
        "Each layer was compiled alone, so nothing is fused across layers, each pays for a call of its own, and the "
        "time between them is not known. Read the rows as shares, and the untouched model's total as the latency.",
    ),
}
_NO_TIME = {
    "forward": "the runtime ran no node of its own for it: it was fused or folded away",
    "backward": "no gradient passes through it",
}


def _order(names: list[str], layers: list[dict[str, Any]], directions: list[str]) -> list[str]:
    """In each direction the layers as they ran, each before what is fused with it; then the rest."""
    fused: dict[tuple[str, str], list[str]] = {}
    for name in names:
        direction, kind, path = split_row(name)
        fused.setdefault((direction, path.partition(FUSED)[0]), []).extend(
            [name] if kind == "unmapped" and path else []
        )
    ordered = []
    for direction in directions:
        for layer in layers:
            ordered += [row_name(direction, "layer", layer["path"]), *fused.get((direction, layer["path"]), ())]
        ordered += [name for name in [row_name(direction, "unmapped")] if name in names] + [row_name(direction, "gap")]
    return ordered


def _latency(blocks: list[Block], method: str, confidence: float) -> Metric:
    metric = timing(blocks, confidence)
    if method == "counters":
        return replace(metric, statistic="median of means", p90=None, p95=None, p99=None, unsupported=None)
    return metric


def _other_bytes(whole: Result) -> str | None:
    """Layers are surveyed in torch, which is before another runtime quantises them."""
    apart = "quantized_share" in whole.metrics and not registry.runtime(whole.case["runtime"]).native
    return "the bytes of the quantised export are not known" if apart else None


def _static(layer: dict[str, Any], whole: Result) -> dict[str, Metric]:
    if "calls" not in layer:
        units = {"calls": "calls", "parameters": "", "activation_bytes": "B", "flops": "FLOP", "bytes_moved": "B"}
        return {name: Metric(None, unit, "an .onnx file does not show its modules") for name, unit in units.items()}
    no_flops, no_bytes = uncounted(layer.get("uncounted")), _other_bytes(whole)
    return {
        "calls": Metric(layer["calls"], "calls"),
        "parameters": Metric(layer["parameters"], ""),
        "activation_bytes": Metric(layer["output_bytes"], "B"),
        "flops": Metric(None if no_flops else layer["flops"], "FLOP", no_flops),
        "bytes_moved": Metric(None if no_bytes else sum(_moved(layer)), "B", no_bytes),
    }


def _moved(layer: dict[str, Any]) -> tuple[int, int]:
    """Bytes of weights and of activations. A layer that only passes its input on, or a view of it, moves none."""
    return (layer["weight_bytes"], layer["input_bytes"] + layer["output_bytes"]) if layer["kernels"] else (0, 0)


def _work(layer: dict[str, Any], whole: Result, eager: bool) -> Work:
    """By the time that a layer runs again, all the other weights have passed through the caches."""
    own, activations = _moved(layer)
    streams = [(own, int(whole.metrics["weight_memory"].value or own)), (activations, activations // layer["calls"])]
    no_flops, no_bytes = uncounted(layer.get("uncounted")), _other_bytes(whole)
    operators = layer["operators"] if eager else layer["calls"]
    return Work(None if no_flops else layer["flops"], [] if no_bytes else streams, operators, no_flops or no_bytes)


def _error(values: list[float], reason: str, confidence: float) -> Metric:
    """The mean over the inputs, with Student's interval."""
    if not values or math.inf in values:
        return Metric(None, "", NOT_FINITE if values else reason)
    mean, count = fmean(values), len(values)
    metric = Metric(mean, "", statistic="mean", count=count, values=values)
    if count < 2:
        return metric
    reach = critical_t(1 - confidence, count - 1) * deviation(values) / math.sqrt(count)
    return replace(metric, low=max(0.0, mean - reach), high=mean + reach, confidence=confidence)


def _errors(found: dict[str, Any] | None, path: str, confidence: float) -> dict[str, Metric]:
    if not found:
        return {}
    reason = found["reasons"].get(path, "the baseline has no floating-point output of this layer")
    return {f"{kind}_error": _error(found[kind].get(path, []), reason, confidence) for kind in ("own", "accumulated")}


class LayersAnalysis(Analysis):
    """Turns timed passes into a result for each layer."""

    def describe(self, side: Measured, context: Context) -> Measured:
        """The untouched model's result, and the rows by name. Each takes its own samples with it."""
        whole, trace, confidence = side.result, side.trace, context.rules.confidence
        series = {name: blocks for name, blocks in series_of(trace.blocks).items() if is_row(name)}
        method, layers = trace.facts[LAYER_METHOD], {layer["path"]: layer for layer in trace.facts[LAYERS]}
        latencies = {name: _latency(blocks, method, confidence) for name, blocks in series.items()}
        directions = ["forward", "backward"] if whole.case.get("backward") else ["forward"]
        sums = {d: sum(m.value or 0 for name, m in latencies.items() if name.startswith(d)) for d in directions}
        means = {d: sum(m.mean or 0 for name, m in latencies.items() if name.startswith(d)) for d in directions}
        shared = {
            path for name in series if split_row(name)[1] == "unmapped" for path in split_row(name)[2].split(FUSED)
        }
        rows = {}
        for name in _order(list(series), list(layers.values()), directions):
            direction, kind, path = split_row(name)
            layer = layers[path] if kind == "layer" else {}
            reason = layer.get("reason", _NO_TIME[direction]) if layer else "this way of timing layers cannot see it"
            latency = latencies.get(name, Metric(None, "s", reason))
            share = Metric(latency.value / sums[direction], "") if latency.value else Metric(None, "", reason)
            metrics = {"latency": latency, "share": share}
            if layer and direction == "forward":
                metrics.update({**_static(layer, whole), **_errors(trace.facts.get(LAYER_ERRORS), path, confidence)})
            setup = {key: layer[key] for key in _DESCRIBED if key in layer}
            # Part of a fused layer's work is in another row's time.
            if latency.value and direction == "forward" and "calls" in layer and not (path and path in shared):
                work = _work(layer, whole, method == "in place")
                rates, setup["bound"] = against_ceilings(work, latency.value, trace.facts.get("ceilings"))
                metrics.update(rates)
            label = {"layer": path or "(the model itself)", "gap": "(between layers)"}.get(
                kind, f"(fused: {path})" if path else "(unmapped)"
            )
            where = {"layer": path} if layer else {"fused": path} if path else {}
            rows[name] = replace(
                whole,
                id=os.urandom(8).hex(),
                kind=kind,  # type: ignore[arg-type]
                name=f"{whole.name} {label}{' backward' if direction == 'backward' else ''}",
                case={**whole.case, "direction": direction, **where},
                status="ok" if latency.value else "skipped",
                metrics=metrics,
                findings=[],
                setup={"method": method, **setup},
                environment=None,
                asked=None,
                samples=series.get(name, []),
                parent=whole.id,
            )
        return replace(side, result=_with_sums(whole, sums, means, method, len(rows)), rows=rows)


def _with_sums(whole: Result, sums: dict[str, float], means: dict[str, float], method: str, rows: int) -> Result:
    findings = [*whole.findings, *([_NOTES[method]] if method in _NOTES else [])]
    excess = sums["forward"] / (whole.metrics["latency"].value or 1) - 1
    if abs(excess) > _SUM_SLACK and method == "in place":
        remedy = (
            "Timing many small layers costs time: lower --depth."
            if excess > 0
            else "Their medians miss the slow passes: give a longer --time."
        )
        off = f"{rough_percent(abs(excess))} {'more' if excess > 0 else 'less'}"
        findings.append(Finding("sum_differs", f"The rows add up to {off} than the untouched model takes. {remedy}"))
    names = {"forward": "layer_sum", "backward": "backward_sum"}
    return replace(
        whole,
        metrics={
            **whole.metrics,
            **{
                names[d]: Metric(total, "s", statistic="sum of medians", mean=means[d])
                for d, total in sums.items()
                if total
            },
        },
        findings=findings,
        setup={name: value for name, value in (whole.setup or {}).items() if name not in (LAYERS, LAYER_ERRORS)},
        samples=[replace(block, parts=None) for block in whole.samples],
        rows=rows,
    )
