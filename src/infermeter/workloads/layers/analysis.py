"""Turns one side's timed passes into a result for each layer, and for the time that belongs to none."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.metrics import timing_metric
from infermeter.core.analysis.roofline import against_ceilings
from infermeter.core.analysis.series import series_of
from infermeter.core.analysis.workload import Analysis
from infermeter.core.spec.record import Block, Finding, Metric, Result
from infermeter.core.text.digits import rough_percent
from infermeter.workloads.layers.layer_metrics import error_metrics, size_metrics, was_surveyed, work_of
from infermeter.workloads.layers.rows import (
    ERRORS_FACT,
    FUSED_SEPARATOR,
    LAYERS_FACT,
    METHOD_FACT,
    TIMED_ALONE,
    TIMED_BY_COUNTERS,
    TIMED_BY_PROFILER,
    TIMED_IN_PLACE,
    is_row,
    row_name,
    split_row,
)

#: It is a finding when the rows' sum differs from the untouched model's time by more than this share.
_MAX_SUM_DIFFERENCE_SHARE = 0.05
#: The parts of a layer's description that go into the setup of its result.
_SETUP_KEYS = ("type", "arguments", "input_shapes", "output_shapes")
_SUM_METRICS = {"forward": "layer_sum", "backward": "backward_sum"}
_METHOD_CAVEATS = {
    TIMED_BY_PROFILER: Finding(
        "profiled",
        "Layer times are from ONNX Runtime's profiler, in whole microseconds, and most of its own cost is in the time "
        "between layers. For an exact total read the untouched model's.",
    ),
    TIMED_BY_COUNTERS: Finding(
        "averaged_layers",
        "OpenVINO's counters give one mean for each process, so the layers have no percentiles, and the time between "
        "them is not known. Use --runtime onnxruntime for samples.",
    ),
    TIMED_ALONE: Finding(
        "compiled_alone",
        "Each layer was compiled alone, so nothing is fused across layers, each pays for a call of its own, and the "
        "time between them is not known. Read the rows as shares, and the untouched model's total as the latency.",
    ),
}
_WHY_LAYER_HAS_NO_TIME = {
    "forward": "the runtime ran no node of its own for it: it was fused or folded away",
    "backward": "no gradient passes through it",
}


class LayersAnalysis(Analysis):
    """Turns timed passes into a result for each layer."""

    def describe(self, side: Measured, context: Context) -> Measured:
        """Return the side with a result for each row, which takes its samples out of the untouched model's result."""
        table = _LayerTable(side, context.rules.confidence)
        rows = {name: table.row_result(name) for name in table.row_names()}
        return replace(side, result=table.model_result(len(rows)), rows=rows)


class _LayerTable:
    """The times of one side's rows, from which it builds their results and that of the whole model."""

    def __init__(self, side: Measured, confidence: float) -> None:
        self._model = side.result
        self._facts = side.trace.facts
        self._confidence = confidence
        self._method: str = self._facts[METHOD_FACT]
        self._layers_by_path = {layer["path"]: layer for layer in self._facts[LAYERS_FACT]}
        self._directions = ["forward", "backward"] if self._model.case.get("backward") else ["forward"]
        self._blocks_by_row = {name: blocks for name, blocks in series_of(side.trace.blocks).items() if is_row(name)}
        self._latencies = {name: self._latency(blocks) for name, blocks in self._blocks_by_row.items()}
        self._sums = {direction: self._sum_of_rows(direction) for direction in self._directions}

        #: The rows of fused layers, under the direction and the path of the first layer in each.
        self._fused_rows: dict[tuple[str, str], list[str]] = {}
        #: The paths of all the layers that have a part of their time in such a row.
        self._fused_paths: set[str] = set()
        for name in self._blocks_by_row:
            direction, kind, joined_paths = split_row(name)
            if kind == "unmapped" and joined_paths:
                paths = joined_paths.split(FUSED_SEPARATOR)
                self._fused_rows.setdefault((direction, paths[0]), []).append(name)
                self._fused_paths.update(paths)

    def row_names(self) -> list[str]:
        """Return the rows in order. A direction has the layers as they ran, each before its fusions; then the rest."""
        names = []
        for direction in self._directions:
            for path in self._layers_by_path:
                names.append(row_name(direction, "layer", path))
                names.extend(self._fused_rows.get((direction, path), ()))
            unmapped_row = row_name(direction, "unmapped")
            if unmapped_row in self._blocks_by_row:
                names.append(unmapped_row)
            names.append(row_name(direction, "gap"))
        return names

    def row_result(self, name: str) -> Result:
        """Return the result of one row. A row that has no time is skipped, and its metrics say why."""
        direction, kind, path = split_row(name)
        layer = self._layers_by_path[path] if kind == "layer" else None
        metrics = self._time_metrics(name, layer)
        seconds = metrics["latency"].value
        case = {**self._model.case, "direction": direction}
        setup: dict[str, Any] = {"method": self._method}
        if layer:
            case["layer"] = path
            setup.update({key: layer[key] for key in _SETUP_KEYS if key in layer})
        elif path:
            case["fused"] = path

        if layer and direction == "forward":
            metrics.update(size_metrics(layer, self._model))
            metrics.update(error_metrics(self._facts.get(ERRORS_FACT), path, self._confidence))
            # Part of a fused layer's work is in another row's time, so its rates would be wrong.
            if seconds and was_surveyed(layer) and path not in self._fused_paths:
                work = work_of(layer, self._model, is_eager=self._method == TIMED_IN_PLACE)
                rates, setup["bound"] = against_ceilings(work, seconds, self._facts.get("ceilings"))
                metrics.update(rates)
        return replace(
            self._model,
            id=os.urandom(8).hex(),
            kind=kind,  # type: ignore[arg-type]
            name=f"{self._model.name} {_row_label(name)}",
            case=case,
            status="ok" if seconds else "skipped",
            metrics=metrics,
            findings=[],
            setup=setup,
            environment=None,
            asked=None,
            samples=self._blocks_by_row.get(name, []),
            parent=self._model.id,
        )

    def model_result(self, row_count: int) -> Result:
        """Return the untouched model's result with the sums of its rows, and without what has moved into the rows."""
        metrics = dict(self._model.metrics)
        for direction, total in self._sums.items():
            if total.value:
                metrics[_SUM_METRICS[direction]] = total
        findings = list(self._model.findings)
        if self._method in _METHOD_CAVEATS:
            findings.append(_METHOD_CAVEATS[self._method])
        if self._method == TIMED_IN_PLACE:
            findings.extend(_sum_findings(self._sums["forward"], self._model.metrics["latency"]))
        setup = {
            key: value for key, value in (self._model.setup or {}).items() if key not in (LAYERS_FACT, ERRORS_FACT)
        }
        samples = [replace(block, parts=None) for block in self._model.samples]
        return replace(self._model, metrics=metrics, findings=findings, setup=setup, samples=samples, rows=row_count)

    def _latency(self, blocks: list[Block]) -> Metric:
        """Return a row's latency. Counters give only a mean for each process, so it then has no percentiles."""
        metric = timing_metric(blocks, self._confidence)
        if self._method == TIMED_BY_COUNTERS:
            return replace(metric, statistic="median of means", p90=None, p95=None, p99=None, unsupported=None)
        return metric

    def _sum_of_rows(self, direction: str) -> Metric:
        """Return the total time of all the rows in one direction."""
        latencies = [latency for name, latency in self._latencies.items() if name.startswith(direction)]
        sum_of_medians = sum(latency.value or 0 for latency in latencies)
        sum_of_means = sum(latency.mean or 0 for latency in latencies)
        return Metric(sum_of_medians, "s", statistic="sum of medians", mean=sum_of_means)

    def _time_metrics(self, name: str, layer: dict[str, Any] | None) -> dict[str, Metric]:
        """Return a row's latency, and its share of all the rows in its direction."""
        direction, _, _ = split_row(name)
        if layer:
            why_no_time = layer.get("reason", _WHY_LAYER_HAS_NO_TIME[direction])
        else:
            why_no_time = "this way of timing layers cannot see it"
        latency = self._latencies.get(name, Metric(None, "s", why_no_time))
        total_seconds = self._sums[direction].value
        if not latency.value or not total_seconds:
            return {"latency": latency, "share": Metric(None, "", why_no_time)}
        return {"latency": latency, "share": Metric(latency.value / total_seconds, "")}


def _row_label(name: str) -> str:
    """Return the words that follow the model's name in the name of a row's result."""
    direction, kind, path = split_row(name)
    if kind == "layer":
        label = path or "(the model itself)"
    elif kind == "gap":
        label = "(between layers)"
    elif path:
        label = f"(fused: {path})"
    else:
        label = "(unmapped)"
    return f"{label} backward" if direction == "backward" else label


def _sum_findings(sum_of_rows: Metric, model_latency: Metric) -> list[Finding]:
    """Return a finding if the rows do not add up to the time of the untouched model, or else nothing."""
    excess = (sum_of_rows.value or 0) / (model_latency.value or 1) - 1
    if abs(excess) <= _MAX_SUM_DIFFERENCE_SHARE:
        return []
    if excess > 0:
        difference = f"{rough_percent(excess)} more"
        remedy = "Timing many small layers costs time: lower --depth."
    else:
        difference = f"{rough_percent(-excess)} less"
        remedy = "Their medians miss the slow passes: give a longer --time."
    return [Finding("sum_differs", f"The rows add up to {difference} than the untouched model takes. {remedy}")]
