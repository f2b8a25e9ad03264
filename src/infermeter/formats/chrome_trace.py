"""Writes layers in the Trace Event Format, which Perfetto and Chrome open. Each case shows its median pass."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Record, Result, rows_by_parent
from infermeter.errors import UsageError
from infermeter.workloads.layers.folding import label_of, seconds_of, type_of

_NO_LAYERS_MESSAGE = "chrome-trace holds layers, and there are none here. Use infermeter layers."

#: A span is a row, and the seconds of one uninterrupted stretch of it.
_Span = tuple[Result, float]
_Event = dict[str, Any]


def check(cases: list[Case]) -> None:
    """Raise `UsageError` before anything is measured, unless the cases time layers."""
    if cases[0].workload != "layers":
        raise UsageError(_NO_LAYERS_MESSAGE)


def write(record: Record) -> str:
    """Return the trace as JSON, with a process for each model that has layers. Without any, only a failure is valid."""
    rows_by_model = rows_by_parent(record)
    models = [result for result in record.results if result.id in rows_by_model]
    if not models and not any(result.error for result in record.results):
        raise UsageError(_NO_LAYERS_MESSAGE)
    events: list[_Event] = []
    for process_id, model in enumerate(models, 1):
        events += _model_events(model, rows_by_model[model.id], process_id)
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}) + "\n"


def losses(record: Record, name: str) -> list[str]:
    """Return a warning for each top-level result that the trace leaves out because it has no layers."""
    rows_by_model = rows_by_parent(record)
    return [
        f"{result.name} has no layers, and is left out."
        for result in record.results
        if not result.parent and result.id not in rows_by_model
    ]


def _model_events(model: Result, rows: list[Result], process_id: int) -> Iterator[_Event]:
    """Yield the trace events of one model: a named process, with a thread for each direction that has timed rows."""
    yield {"ph": "M", "name": "process_name", "pid": process_id, "args": {"name": model.name}}
    for thread_id, direction in enumerate(("forward", "backward", "both"), 1):
        direction_rows = [row for row in rows if row.case.get("direction", "forward") == direction]
        spans = _median_pass_spans(model, direction_rows) if direction == "forward" else None
        thread_name = f"{direction}: the middle pass"
        if not spans:
            if direction == "backward":
                direction_rows.reverse()
            spans = [(row, seconds_of(row)) for row in direction_rows if seconds_of(row)]
            thread_name = f"{direction}: medians, end to end"
        if spans:
            thread = {"pid": process_id, "tid": thread_id}
            yield {"ph": "M", "name": "thread_name", **thread, "args": {"name": thread_name}}
            yield from _span_events(spans, thread)


def _span_events(spans: list[_Span], thread: dict[str, int]) -> Iterator[_Event]:
    """Yield an event for each span, laid end to end on one thread, with its row's type and metrics as arguments."""
    start_ns = 0  # Whole nanoseconds add up exactly, so no span overlaps the next.
    for row, seconds in spans:
        duration_ns = round(seconds * 1e9)
        metrics = {name: metric.value for name, metric in row.metrics.items() if metric.value is not None}
        yield {
            "ph": "X",
            "name": label_of(row),
            "cat": row.kind,
            **thread,
            "ts": start_ns / 1e3,
            "dur": duration_ns / 1e3,
            "args": {"type": type_of(row), **metrics},
        }
        start_ns += duration_ns


def _median_pass_spans(model: Result, rows: list[Result]) -> list[_Span] | None:
    """Return the spans of the real pass with the median time, as they ran. Return None unless all are known."""
    setup = model.setup or {}
    layer_order = setup.get("order")
    passes = list(zip(*map(_durations_by_pass, rows)))
    if not passes or not isinstance(layer_order, list) or setup.get("layer_method") != "in place":
        return None
    passes.sort(key=lambda durations_by_row: sum(map(sum, durations_by_row)))
    median_pass = passes[len(passes) // 2]
    unused_durations = {row.id: list(durations) for row, durations in zip(rows, median_pass)}

    layers = [row for row in rows if row.kind == "layer"]
    gap = rows[-1]  # The last row holds the time before, between and after the layers.
    try:
        rows_in_order = [gap]
        for layer_index in layer_order:
            rows_in_order += [layers[layer_index], gap]
        spans = [(row, unused_durations[row.id].pop(0)) for row in rows_in_order]
    except (IndexError, TypeError):
        return None
    return None if any(unused_durations.values()) else spans


def _durations_by_pass(row: Result) -> list[list[float]]:
    """Return, for each pass through the model, the seconds of a row's spans. A plain sample counts as one span."""
    passes = []
    for block in row.samples:
        passes += (block.parts or {}).get("spans") or [[seconds] for seconds in block.values]
    return passes
