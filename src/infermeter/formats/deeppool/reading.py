"""Importing a DeepPool profile. Each section becomes a whole model's result, and a result for each of its rows."""

from __future__ import annotations

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

from infermeter.core.spec.record import Error, Finding, Metric
from infermeter.core.text.digits import quantity
from infermeter.formats.deeppool import FORMAT, PASS_METRICS
from infermeter.formats.deeppool.sections import Row, Section, parse_sections
from infermeter.formats.reading.figures import order_findings
from infermeter.formats.reading.importer import Importer

_END_OF_KEY = re.compile(r"\}\[\d{1,9}\][\[\d]")
#: A key's parameters stay text if they have this many brackets of one kind, as they could nest too deeply.
_MAX_BRACKETS = 50
#: A total may differ from the sum of its rows by the rounding of both.
_TOTAL_ROUNDING_SECONDS = 1e-5
_ROW_ROUNDING_SECONDS = 5e-7
_INCLUDES_BACKWARD = Finding(
    "includes_backward", "DeepPool times a training step: each time is forward plus backward, and not a latency."
)
_NOT_PERCENTILES = Finding(
    "not_percentiles",
    "Its percentiles are differences of those of running totals, so only the mean belongs to the layer.",
)
_REPLAYED_ALONE = Finding(
    "single_sample", "Each layer's graph was replayed alone, so there is no spread and no launch cost."
)


def read_text(text: str, importer: Importer) -> set[int]:
    """Import each section in a text, and return the numbers of the lines that they account for."""
    if not _END_OF_KEY.search(text):
        return set()
    all_sections, lines_read = parse_sections(text, importer)
    last = all_sections[-1]
    envelope = {"below": last.lines_above} if last.lines_above and not last.rows else None
    sections = [section for section in all_sections if section.rows]
    for section, model in zip(sections, _model_names(sections)):
        importer.enter_run(FORMAT, envelope=envelope)
        _add_section(section, model, importer)
    return lines_read


def _model_names(sections: list[Section]) -> list[str | None]:
    """Return a name such as `model 2` for each section, or None for each if they are all of one model.

    Sections are of one model if their keys differ only in the batch. The same layers on a larger image are another.
    """
    layer_lists = [tuple((row.layer_type, row.params, row.dims) for row in section.rows) for section in sections]
    number_by_layers: dict[tuple[tuple[str, str, str], ...], int] = {}
    for section, layers in zip(sections, layer_lists):
        full_layers = layers
        if not section.total:  # it may be the start of an earlier model, cut short
            full_layers = next((known for known in number_by_layers if known[: len(layers)] == layers), layers)
        number_by_layers[layers] = number_by_layers.setdefault(full_layers, len(number_by_layers) + 1)
    if len(set(number_by_layers.values())) <= 1:
        return [None] * len(sections)
    return [f"model {number_by_layers[layers]}" for layers in layer_lists]


def _is_written_by_us(section: Section) -> bool:
    """Return whether a comment above a section states its direction, which DeepPool itself never writes."""
    return any("forward" in line for line in section.lines_above)


def _add_section(section: Section, model: str | None, importer: Importer) -> None:
    """Add the result of a section's whole model, and then that of each of its rows."""
    layout = section.layout
    is_ours = _is_written_by_us(section)
    batch = int(section.rows[0].batch)
    case = {"model": model, "batch": batch, "direction": section.direction}
    name = f"{model or 'profile'} batch={batch}"
    findings = [_INCLUDES_BACKWARD] if section.direction == "both" else []
    if not is_ours:
        findings.append(_NOT_PERCENTILES if layout == "A" else _REPLAYED_ALONE)
    importer.line = section.rows[-1].line
    rows_seconds = sum(float(row.figures[0]) for row in section.rows) / 1e3
    total = _total_metric(section, rows_seconds, findings, importer)
    entry = {"layout": layout, "above": section.lines_above, "total": section.total}
    parent = importer.add_result(
        "model", name, case, entry, metrics={"latency": total}, findings=findings, rows=len(section.rows)
    )
    calls_by_type: Counter[str] = Counter()
    for row in section.rows:
        importer.line = row.line
        calls_by_type[row.layer_type] += 1
        path = f"{row.layer_type}#{calls_by_type[row.layer_type]}"
        metrics, row_findings = _row_metrics(row, layout, is_ours, importer)
        share = float(row.figures[0]) / 1e3 / rows_seconds if rows_seconds > 0 else None
        metrics["share"] = importer.parse_metric(share, "")
        outcome: dict[str, Any] = {"metrics": metrics, "findings": row_findings}
        if metrics["latency"].value is None:  # too short for three decimals, which is no failure
            outcome.update(status="skipped", error=Error("unsupported", f"The file gives {row.figures[0]} ms for it."))
        importer.add_result(
            "layer",
            f"{name} {path}",
            {**case, "layer": path},
            {"key": row.key, "figures": row.figures},
            setup=_row_setup(row),
            parent=parent.id,
            **outcome,
        )


def _total_metric(section: Section, rows_seconds: float, findings: list[Finding], importer: Importer) -> Metric:
    """Return a section's total as a metric. Warn if it has none, and append a finding if its rows contradict it."""
    if not section.total:
        batch = int(section.rows[0].batch)
        importer.warn("truncated", f"the section of batch {batch} has no total, so rows may be missing. Restore them.")
        return Metric(None, "s", "the section has no total")
    total = importer.parse_metric(section.total[1], "s", 1e-3, "the total", statistic="sum of means")
    tolerance = _TOTAL_ROUNDING_SECONDS + _ROW_ROUNDING_SECONDS * len(section.rows)
    if total.value and abs(total.value - rows_seconds) > tolerance:
        message = (
            f"The total is {quantity(total.value, 's', 5)}, but the rows add up to {quantity(rows_seconds, 's', 5)}. "
            "Check for rows that were lost or edited."
        )
        findings.append(Finding("disagrees", message))
    return total


def _row_setup(row: Row) -> dict[str, Any]:
    """Return a row's type of layer, and its input shape and arguments as far as its key is valid JSON."""
    setup: dict[str, Any] = {"type": row.layer_type}
    with suppress(ValueError, RecursionError):
        dims = json.loads(row.dims)
        if not isinstance(dims, list):
            dims = [dims]
        setup["input_shapes"] = [[int(row.batch), *dims]]
        is_shallow = max(row.params.count("["), row.params.count("{")) < _MAX_BRACKETS
        setup["arguments"] = json.loads(row.params, parse_constant=str) if is_shallow else row.params
    return setup


def _row_metrics(row: Row, layout: str, is_ours: bool, importer: Importer) -> tuple[dict[str, Metric], list[Finding]]:
    """Return a row's figures as metrics, and any findings. Only in a file that we wrote are its percentiles true."""
    mean, *other_figures = row.figures
    latency = importer.parse_metric(mean, "s", 1e-3, statistic="mean")
    latency = replace(latency, mean=latency.value)
    if layout == "A":
        p50, p90, p99 = (float(figure) / 1e3 for figure in other_figures)
        latency = replace(latency, p50=p50, p90=p90, p99=p99, unsupported=None if is_ours else ["p50", "p90", "p99"])
        return {"latency": latency}, order_findings({"p90": p90, "p99": p99}, "a layer")
    metrics = {"latency": latency}
    if layout == "D":
        for name, microseconds in zip(PASS_METRICS, other_figures):
            metrics[name] = importer.parse_metric(microseconds, "s", 1e-6, statistic="mean")
    return metrics, []
