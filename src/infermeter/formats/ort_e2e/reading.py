"""Reading the CSV of `benchmark_e2e.py`, and published Markdown tables with the same columns."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, NamedTuple

from infermeter.core.spec.record import Error, Finding, Metric
from infermeter.formats.ort_e2e import FORMAT, PHASES
from infermeter.formats.reading.cases import ExtraFields, with_custom_fields
from infermeter.formats.reading.flat import parse_cell
from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.record_parts import stated_metrics
from infermeter.formats.reading.tables import Table, normalise_name
from infermeter.formats.reading.values import parse_dtype

HEADER_PATTERN = re.compile(r"first (\d{1,9}) tokens generated", re.IGNORECASE)
#: A published table has a heading such as `LLaMA-2 7B FP16 CUDA (1 A100 80GB)`.
_HEADING = re.compile(
    r"(?P<model>.{1,200}?) (?P<dtype>FP\d\d|BF16|INT\d) (?P<device>\w+)\b(?P<hardware>.*)", re.IGNORECASE
)
_RUNTIME_BY_ENGINE = {"pytorch-eager": "torch", "pytorch-compile": "torch-compile", "ort": "onnxruntime"}
_CASE_COLUMNS = ("engine", "batch size", "prompt length")
_PHASE_BY_PREFIX = {"prompt": "prefill", "sampling": "sampling", "first token": "first_decode_step", "wall": "latency"}
_THROUGHPUT_BY_PHASE = {
    "prefill": "prefill_throughput",
    "decode_step": "decode_throughput",
    "latency": "total_throughput",
}
#: A throughput may differ by this share from what its time implies, because published tables round.
_THROUGHPUT_TOLERANCE = 0.02
_SINGLE_GENERATION = Finding(
    "single_sample",
    "All but the prefill is from one generation without warm-up. The file's first token is the first decode step, "
    "and its wall-clock throughput counts prompt tokens.",
)


class _Column(NamedTuple):
    """What a column holds."""

    #: One of `PHASES`, or empty.
    phase: str
    #: `latency` or `throughput`, or empty if the column holds no figure.
    quantity: str


def is_header(names: list[str]) -> bool:
    """Return whether a line that mentions the generated tokens is the tool's header."""
    return "batch size" in names


def read_table(table: Table, importer: Importer) -> None:
    """Import each row of the CSV, or of a published table whose heading names the model, precision and device."""
    names = list(map(normalise_name, table.header))
    token_counts = [int(match[1]) for match in map(HEADER_PATTERN.search, names) if match]
    if not token_counts or "batch size" not in names:  # an open quote has joined the names
        return
    new_tokens = max(token_counts)
    columns = {name: _classify_column(name, new_tokens) for name in names}
    custom_columns = [name for name, column in columns.items() if not column.quantity and name not in _CASE_COLUMNS]
    heading = _parse_heading(table.heading)
    importer.enter_run(FORMAT)
    for original_row, row in table.records(importer):
        case = {
            "model": heading.get("model"),
            "runtime": _RUNTIME_BY_ENGINE.get(row.get("engine", "").lower(), row.get("engine")),
            "device": heading.get("device"),
            "dtype": heading.get("dtype"),
            "batch": importer.parse_count(row["batch size"], "the batch size"),
            "prompt_tokens": importer.parse_count(row.get("prompt length"), "the prompt length"),
            "new_tokens": new_tokens,
        }
        words = (case["model"], case["runtime"], f"batch={case['batch']} prompt_tokens={case['prompt_tokens']}")
        name = " ".join(str(word) for word in words if word)
        custom = {column: parse_cell(column, row[column]) for column in custom_columns}
        extra_fields = with_custom_fields(custom, ExtraFields({"hardware": heading.get("hardware")}))
        if any(cell.upper() == "OOM" for cell in row.values()):
            error = Error("out_of_memory", "the table says OOM")
            importer.add_result("model", name, case, original_row, extra_fields, error=error)
            continue
        metrics = _metrics({columns[column]: cell for column, cell in row.items()}, importer)
        findings = [_SINGLE_GENERATION, *_throughput_findings(metrics, case)]
        importer.add_result(
            "model", name, case, original_row, extra_fields, metrics=stated_metrics(metrics), findings=findings
        )


def _parse_heading(heading: str) -> dict[str, str | None]:
    """Return the model, dtype, device and hardware that a heading names. Any other heading is the model's name."""
    match = _HEADING.fullmatch(heading)
    if not match:
        return {"model": heading or None}
    return {
        "model": match["model"],
        "dtype": parse_dtype(match["dtype"]),
        "device": match["device"].lower(),
        "hardware": match["hardware"].strip(" ()"),
    }


def _classify_column(name: str, new_tokens: int) -> _Column:
    """Return which phase a column is about, and whether it holds its latency or its throughput."""
    if match := re.search(r"first (\d{1,9}) tokens", name):
        phase = "decode_step" if int(match[1]) == new_tokens else "decode_step_first_half"
    else:
        phase = next((phase for prefix, phase in _PHASE_BY_PREFIX.items() if name.startswith(prefix)), "")
    for quantity in ("throughput", "latency"):
        if quantity in name:
            return _Column(phase, quantity)
    return _Column(phase, "")


def _metrics(cells: dict[_Column, str], importer: Importer) -> dict[str, Metric]:
    """Return a row's times and throughputs, and a time to first token that is estimated from them."""
    metrics = {}
    for phase in PHASES:
        is_wall_clock = phase == "latency"
        scale = 1.0 if is_wall_clock else 1e-3
        metric = importer.parse_metric(cells.get(_Column(phase, "latency")), "s", scale, phase, statistic="mean")
        metrics[phase] = replace(metric, mean=metric.value, count=1 if is_wall_clock and metric.value else None)
    for phase, name in _THROUGHPUT_BY_PHASE.items():
        cell = cells.get(_Column(phase, "throughput"))
        metrics[name] = importer.parse_metric(cell, "tokens/s", label=name, statistic="mean")
    prefill = metrics["prefill"].value
    sampling = metrics["sampling"].value
    if prefill and sampling:
        metrics["ttft"] = Metric(prefill + sampling, "s", statistic="mean", mean=prefill + sampling, basis="estimated")
    else:
        metrics["ttft"] = Metric(None, "s", "the file's first token is the first decode step, without the prompt")
    return metrics


def _throughput_findings(metrics: dict[str, Metric], case: dict[str, Any]) -> list[Finding]:
    """Return one finding if a throughput does not follow from its phase's time, and otherwise none."""
    batch = case["batch"] or 0
    prompt_tokens = case["prompt_tokens"] or 0
    tokens_by_phase = {
        "latency": batch * (prompt_tokens + case["new_tokens"]),
        "decode_step": batch,
        "prefill": batch * prompt_tokens,
    }
    for phase, tokens in tokens_by_phase.items():
        name = _THROUGHPUT_BY_PHASE[phase]
        rate = metrics[name].value
        seconds = metrics[phase].value
        if tokens and rate and seconds and abs(rate * seconds / tokens - 1) > _THROUGHPUT_TOLERANCE:
            return [Finding("disagrees", f"Its {name} does not follow from its time. One of them is miscopied.")]
    return []
