"""Converting between our results and operator_benchmark's entries, which the package's docstring describes."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from infermeter.core.analysis.matching import test_name
from infermeter.core.spec.record import Error, Finding, Metric, Result
from infermeter.core.text.operator_params import operator_words
from infermeter.formats.operator_benchmark import FORMAT, MODE_BY_RUNTIME
from infermeter.formats.reading.cases import ExtraFields, with_custom_fields
from infermeter.formats.reading.figures import SINGLE_SAMPLE, timing_metric
from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.record_parts import stated_metrics, timed_blocks
from infermeter.formats.reading.values import as_list, as_object, first_item, parse_dtype
from infermeter.report.columns import metric_of

_DEVICE_IN_NAME = re.compile(r"_(cpu|cuda|mps|xpu)(?=_|$)")
_FLOAT_DTYPE = re.compile(r"(torch\.)?b?float\d\d")
_CONSTANTS = {"True": True, "False": False, "None": None}
_NUMBER_OR_SHAPE = re.compile(r"[-\d., ()\[\]e]{1,199}")
_HUGE_OR_DEEP = re.compile(r"e\d{3}|[(\[]{9}")


def add_entry(
    entry: dict[str, Any], importer: Importer, error: Error | None = None, custom_fields: dict[str, Any] | None = None
) -> None:
    """Add the result of an entry. `custom_fields` are whatever else the file says of it, such as a user's columns."""
    name = str(entry.get("name") or "").removesuffix("_BACKWARD")
    case = _case(entry, name)
    title = name or f"{case['operator']} {operator_words(case['params'])}"
    setup: dict[str, Any] = {"test_name": name}
    if entry.get("tag"):
        setup["tags"] = [entry["tag"]]
    settings = {"framework": entry.get("framework") or "PyTorch"}
    labels = {"tag": entry.get("tag"), "name": name}
    extra_fields = with_custom_fields(custom_fields or {}, ExtraFields(settings, labels))
    microseconds = [importer.parse_number(time, "the time") or 0 for time in as_list(entry.get("times"))]
    samples = importer.parse_samples(microseconds, 1e-6)
    if error or not samples:
        error = error or Error("unknown", "the file has no time for it")
        importer.add_result(
            "operator", title, case, entry, extra_fields, metrics=stated_metrics({}), error=error, setup=setup
        )
        return
    findings: list[Finding] = []
    latency = timing_metric(importer, findings, "the time", 1.0, samples)
    if len(samples) == 1:
        latency = Metric(latency.value, "s", latency.reason, "median", count=1)
        findings.append(SINGLE_SAMPLE)
    metrics = {
        "latency": latency,
        "peak_device_memory": importer.parse_metric(entry.get("memory"), "B", 1024, "the peak memory"),
        "bandwidth": importer.parse_metric(entry.get("bandwidth"), "B/s", 1e9, "the bandwidth"),
    }
    importer.add_result(
        "operator",
        title,
        case,
        entry,
        extra_fields,
        metrics=stated_metrics(metrics),
        findings=findings,
        setup=setup,
        samples=timed_blocks(samples),
    )


def _case(entry: dict[str, Any], name: str) -> dict[str, Any]:
    """Return an entry's case. The device and a floating-point dtype are options, and its other inputs are params."""
    operator = str(entry.get("operator") or name.partition("_")[0])
    params = _parse_inputs(str(entry.get("input") or ""))
    device_in_name = _DEVICE_IN_NAME.search(name)
    device = params.pop("device", device_in_name[1] if device_in_name else None)
    dtype = None
    if isinstance(params.get("dtype"), str) and _FLOAT_DTYPE.fullmatch(params["dtype"]):
        dtype = parse_dtype(params.pop("dtype"))
    if gradient := re.search(r"_bwd(\d+)$", name):
        params["gradient"] = gradient[1]
    if entry.get("input") is None:  # a name cannot be split into inputs safely
        params = {"case": _DEVICE_IN_NAME.sub("", name.removeprefix(operator), count=1).strip("_")}
    return {
        "operator": operator,
        "runtime": _runtime(str(entry.get("mode") or "")),
        "device": str(device) if device else device,
        "dtype": dtype,
        "params": params,
        "direction": "backward" if entry.get("backward") else "forward",
    }


def _runtime(mode: str) -> str | None:
    """Return our runtime for one of the tool's modes. An unknown mode keeps its name."""
    for runtime, known_mode in MODE_BY_RUNTIME.items():
        if known_mode.lower() == mode.lower():
            return runtime
    return mode.lower() or None


def _parse_inputs(text: str) -> dict[str, Any]:
    """Parse a line such as `M: 8, shape: (2, 3), device: cpu` into values by name.

    Values are not quoted, so a comma begins another input only if it is outside brackets and before a name.
    """
    inputs: dict[str, str] = {}
    depth = 0
    name = None
    for piece in text.split(","):
        label = re.match(r"\s*([\w.]+):\s*", piece) if depth <= 0 else None
        if label:
            name = label[1]
            inputs[name] = piece[label.end() :]
        elif name:
            inputs[name] += f",{piece}"
        depth += sum(map(piece.count, "([{")) - sum(map(piece.count, ")]}"))
    return {name: _parse_value(value.strip()) for name, value in inputs.items()}


def _parse_value(text: str) -> Any:
    """Return a Python constant, number or shape as its value, with tuples as lists. Anything else stays text."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if _NUMBER_OR_SHAPE.fullmatch(text) and not _HUGE_OR_DEEP.search(text):
        with_lists = text.replace("(", "[").replace(")", "]")
        with suppress(ValueError):
            return json.loads(re.sub(r",\s*\]", "]", with_lists))
    return text


def to_entry(result: Result) -> dict[str, Any]:
    """Return the entry that a result was read from, or else build one for it."""
    if result.source and result.source.get("format") == FORMAT:
        return as_object(result.source.get("entry"))
    case = result.case

    def scaled(name: str, divisor: float) -> float | None:
        value = metric_of(result, name).value
        return value / divisor if value else value

    microseconds = scaled("latency", 1e-6)
    change_suffix = re.sub(r"^(?=.)|\W+", "_", result.change or "")
    return {
        "operator": case.get("operator") or result.name,
        "mode": MODE_BY_RUNTIME.get(str(case.get("runtime")), case.get("runtime") or "Eager"),
        "name": test_name(result) + change_suffix,
        "input": _format_inputs(case),
        "tag": first_item((result.setup or {}).get("tags")),
        "backward": case.get("direction") == "backward",
        "times": [microseconds] if microseconds else [],
        "memory": scaled("peak_device_memory", 1024),
        "bandwidth": scaled("bandwidth", 1e9),
    }


def _format_inputs(case: dict[str, Any]) -> str:
    """Return a case's params, its device and any dtype but float32, as the tool prints its inputs."""
    inputs = {
        **as_object(case.get("params")),
        "device": str(case.get("device") or "").partition(":")[0] or None,
        "dtype": None if case.get("dtype") in (None, "float32") else f"torch.{case['dtype']}",
    }
    return ", ".join(f"{name}: {_with_tuples(value)}" for name, value in inputs.items() if value is not None)


def _with_tuples(value: Any) -> Any:
    """Return the value with each list in it turned into a tuple."""
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
