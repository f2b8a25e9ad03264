"""Writing a DeepPool profile, with a section for each case.

What was read from such a file is written back as it was, unless another layout is asked for.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Record, Result, rows_by_parent
from infermeter.core.spec.settings import View
from infermeter.core.stats.describe import percentile
from infermeter.core.text.digits import rough_percent
from infermeter.errors import UsageError
from infermeter.formats.deeppool import FORMAT, PASS_METRICS, is_header
from infermeter.formats.deeppool.keys import layer_key
from infermeter.formats.reading.record_parts import source_entry
from infermeter.formats.reading.values import as_list, as_object
from infermeter.report.columns import metric_of
from infermeter.workloads.layers.folding import seconds_of

_NO_LAYERS_MESSAGE = "deeppool holds layers, and there are none here. Use infermeter layers."
_HEADER = f"{'#config':>110}  avg(ms)    p50     p90     p99"
# DeepPool's planner takes any line of four or five words for a row, so no comment has that many.
_FORWARD_ONLY_COMMENT = "# forward only: the times below have no backward pass in them"
_BOTH_PASSES_COMMENT = "# forward and backward: the times below have both passes in them"


class _Times(NamedTuple):
    """The times of one call of a layer, in seconds."""

    mean: float
    #: The 50th, 90th and 99th percentiles, with None for each that is unknown.
    percentiles: list[float | None]
    #: The means of the forward and the backward pass. It is empty if they are not known apart.
    passes: list[float]


def check_cases(cases: list[Case]) -> None:
    """Raise `UsageError` unless the cases measure layers."""
    if cases[0].workload != "layers":
        raise UsageError(_NO_LAYERS_MESSAGE)


def with_backward_pass(case: Case) -> Case:
    """Return the case with the backward pass turned on where it can run, because DeepPool's times include it."""
    if case.workload == "layers" and case.runtime in (None, "torch"):
        return replace(case, backward=True)
    return case


def losses(record: Record, name: str) -> list[str]:
    """Return a warning for each result that has no layers, or that has time outside them."""
    rows_of = rows_by_parent(record)
    messages = []
    for result in record.results:
        if result.parent:
            continue
        rows = rows_of.get(result.id, [])
        seconds_outside = sum(seconds_of(row) for row in rows if row.kind != "layer")
        if not rows:
            messages.append(f"{result.name} has no layers, and is left out.")
        elif seconds_outside:
            share = rough_percent(seconds_outside / sum(map(seconds_of, rows)))
            messages.append(f"The format has no row for time outside the layers, which is {share} of {result.name}.")
    return messages


def write(record: Record, view: View, layout: str | None) -> str:
    """Return the record as a profile in one layout. With None, each section gets its default layout."""
    rows_of = rows_by_parent(record)
    models = [result for result in record.results if result.id in rows_of]
    if not models and not any(result.error for result in record.results):
        raise UsageError(_NO_LAYERS_MESSAGE)
    label_by_run = {run.id: run.label for run in record.runs}
    lines = []
    current_label = None
    current_comment = _BOTH_PASSES_COMMENT  # a file without a comment holds both passes
    for model in models:
        label = label_by_run.get(model.run or "")
        if label not in (None, current_label):
            lines.append(f"# {label}")
            current_label = label
        if original := as_object(source_entry(model, FORMAT)):
            lines += [line for line in map(str, as_list(original.get("above"))) if not is_header(line)]
        else:
            comment = _BOTH_PASSES_COMMENT if model.case.get("backward") else _FORWARD_ONLY_COMMENT
            if comment != current_comment:
                lines.append(comment)
                current_comment = comment
        lines += _section_lines(model, rows_of[model.id], layout or _default_layout(model), view)
    if record.runs:
        envelope = as_object((record.runs[-1].source or {}).get("envelope"))
        lines += map(str, as_list(envelope.get("below")))
    return "".join(" ".join(line.splitlines()) + "\n" for line in lines)


def _default_layout(model: Result) -> str:
    """Return the layout that a model was read in. For one of ours it is A, or B if there are no samples."""
    if layout := as_object(source_entry(model, FORMAT)).get("layout"):
        return str(layout)
    return "B" if (model.setup or {}).get("layer_method") == "counters" else "A"


def _section_lines(model: Result, rows: list[Result], layout: str, view: View) -> list[str]:
    """Return one model's header, rows and total."""
    calls = list(_layer_calls(model, rows, layout, view))
    lines = [_HEADER] if layout == "A" else []
    for key, figures in calls:
        lines.append(f"{key:>110}" + "".join(f"  {figure:>6}" for figure in figures))
    if original := as_object(source_entry(model, FORMAT)):
        total_words = list(map(str, as_list(original.get("total"))))
    else:
        total_ms = sum(float(figures[0]) for _, figures in calls)
        total_words = ["sum:" if layout == "B" else "SUM(avg)", f"{total_ms:.3f}"]
    if total_words:
        lines.append("  ".join([f"{total_words[0]:>100}", *total_words[1:]]))
    return lines


def _layer_calls(model: Result, rows: list[Result], layout: str, view: View) -> Iterator[tuple[str, list[str]]]:
    """Yield the key and the figures of each call of a layer, in the order of the calls where that was recorded."""
    layers = [row for row in rows if row.kind == "layer" and row.case.get("direction") != "backward"]
    backward_by_path = {row.case.get("layer"): row for row in rows if row.case.get("direction") == "backward"}
    order = [index for index in as_list((model.setup or {}).get("order")) if index in range(len(layers))]
    if order:
        layers = [layers[index] for index in order]
    keeps_layout = as_object(source_entry(model, FORMAT)).get("layout") == layout
    for row in layers:
        original = as_object(source_entry(row, FORMAT))
        key = str(original.get("key")) if original and not view.rename else layer_key(row, layout, dict(view.rename))
        if keeps_layout:
            yield key, list(map(str, as_list(original.get("figures"))))
        elif seconds_of(row) and row.source:
            yield key, _format_figures(_imported_times(row), layout, row.name)
        elif seconds_of(row) and row.samples:
            call_count = int(metric_of(row, "calls").value or 1) if order else 1
            times = _measured_times(row, backward_by_path.get(row.case["layer"]), call_count)
            yield key, _format_figures(times, layout, row.name)


def _imported_times(row: Result) -> _Times:
    """Return the times of a layer that was read from a file, and so has only statistics."""
    latency = row.metrics["latency"]
    passes = [row.metrics[name].value or 0.0 for name in PASS_METRICS if name in row.metrics]
    return _Times(latency.value or 0.0, [latency.p50, latency.p90, latency.p99], passes)


def _measured_times(row: Result, backward_row: Result | None, call_count: int) -> _Times:
    """Return the times of one call of a layer. The percentiles are of forward plus backward in the same sample."""
    forward = _samples(row)
    backward = _samples(backward_row) if backward_row else []
    if not backward:
        backward = [0.0] * len(forward)
    totals = sorted((first + second) / call_count for first, second in zip(forward, backward))
    has_percentiles = bool(row.metrics["latency"].p90)
    percentiles = [percentile(totals, rank) if has_percentiles else None for rank in (50, 90, 99)]
    return _Times(fmean(totals), percentiles, [fmean(forward) / call_count, fmean(backward) / call_count])


def _samples(row: Result) -> list[float]:
    """Return all the samples of a layer, in seconds."""
    return [value for block in row.samples for value in block.values]


def _format_figures(times: _Times, layout: str, layer_name: str) -> list[str]:
    """Return a row's figures in a layout. Raise `UsageError` if the layout needs one that is unknown."""
    mean = _milliseconds(times.mean)
    if layout == "A":
        if None in times.percentiles:
            raise UsageError(f"Layout A needs percentiles, which {layer_name} lacks. Use --format deeppool-c.")
        return [mean, *(_milliseconds(seconds or 0.0) for seconds in times.percentiles)]
    if layout == "B":
        return [mean] * 4
    if layout == "D":
        if not times.passes:
            raise UsageError(
                f"Layout D needs forward and backward apart, which {layer_name} lacks. Use --format deeppool-c."
            )
        return [mean, *(str(round(seconds * 1e6)) for seconds in times.passes)]
    return [mean]


def _milliseconds(seconds: float) -> str:
    """Format a time in milliseconds, with three decimal places."""
    return f"{seconds * 1e3:.3f}"
