"""PyTorch's operator_benchmark: what its log, its CSV and its JSON have in common."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from infermeter.core.analysis.matching import test_name
from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Error, Finding, Metric, Record, Result
from infermeter.core.text.spelling import operator_words
from infermeter.errors import UsageError
from infermeter.formats.reading.cases import Fields, with_unknown
from infermeter.formats.reading.figures import ONE_SAMPLE, timing
from infermeter.formats.reading.imported import Imported, as_list, as_object, blocks, dtype_named, known

FORMAT = "operator-benchmark"
MODES = {"torch": "Eager", "python": "Eager", "torch-jit": "JIT", "torch-compile": "Compile"}
_NOTHING = "operator-benchmark holds operators, and there is none here. Use infermeter ops."
_NONE = Metric(None, "")


def _inputs(text: str) -> dict[str, Any]:
    """Values are not quoted, so only a comma outside brackets that comes before a name begins another."""
    inputs: dict[str, Any] = {}
    depth, name = 0, None
    for piece in text.split(","):
        found = re.match(r"\s*([\w.]+):\s*", piece) if depth <= 0 else None
        if found:
            name, inputs[found[1]] = found[1], piece[found.end() :]
        elif name:
            inputs[name] += f",{piece}"
        depth += sum(map(piece.count, "([{")) - sum(map(piece.count, ")]}"))
    return {name: _typed(value.strip()) for name, value in inputs.items()}


def _typed(text: str) -> Any:
    if text in ("True", "False", "None"):
        return {"True": True, "False": False}.get(text)
    if len(text) < 200 and re.fullmatch(r"[-\d., ()\[\]e]+", text) and not re.search(r"e\d{3}|[(\[]{9}", text):
        with suppress(ValueError):
            return json.loads(re.sub(r",\s*\]", "]", text.replace("(", "[").replace(")", "]")))
    return text


def add(into: Imported, told: dict[str, Any], error: Error | None = None, rest: Any = None) -> None:
    """`told` is a case in the words of the file, under the keys that `words_of` gives, and is kept.

    `rest` is what else the file says of it.
    """
    name = str(told.get("name") or "").removesuffix("_BACKWARD")
    operator = str(told.get("operator") or name.partition("_")[0])
    params = _inputs(str(told.get("input") or ""))
    placed = re.search(r"_(cpu|cuda|mps|xpu)(?=_|$)", name)
    device, dtype = params.pop("device", placed and placed[1]), params.get("dtype")
    if which := re.search(r"_bwd(\d+)$", name):
        params["gradient"] = which[1]
    if told.get("input") is None:  # a name cannot be split safely
        params = {"case": re.sub(r"_(cpu|cuda|mps|xpu)(?=_|$)", "", name.removeprefix(operator), count=1).strip("_")}
    if is_dtype := isinstance(dtype, str) and bool(re.fullmatch(r"(torch\.)?b?float\d\d", dtype)):
        params.pop("dtype", None)
    mode = str(told.get("mode") or "")
    case = {
        "operator": operator,
        "runtime": next(
            (ours for ours, theirs in MODES.items() if theirs.lower() == mode.lower()), mode.lower() or None
        ),
        "device": device and str(device),
        "dtype": dtype_named(dtype) if is_dtype else None,
        "params": params,
        "direction": "backward" if told.get("backward") else "forward",
    }
    setup = {"test_name": name, **({"tags": [told["tag"]]} if told.get("tag") else {})}
    title = name or f"{operator} {operator_words(params)}"
    labels = {"tag": told.get("tag"), "name": name}
    fields = with_unknown(rest or {}, Fields({"framework": told.get("framework") or "PyTorch"}, labels))
    values = into.samples([into.number(each, "the time") or 0 for each in as_list(told.get("times"))], 1e-6)
    if error or not values:
        error = error or Error("unknown", "the file has no time for it")
        into.add("operator", title, case, told, fields, metrics=known({}), error=error, setup=setup)
        return
    findings: list[Finding] = []
    latency = timing(into, findings, "the time", 1.0, values)
    metrics = {
        "latency": Metric(latency.value, "s", latency.reason, "median", count=1) if len(values) == 1 else latency,
        "peak_device_memory": into.metric(told.get("memory"), "B", 1024, "the peak memory"),
        "bandwidth": into.metric(told.get("bandwidth"), "B/s", 1e9, "the bandwidth"),
    }
    findings += [ONE_SAMPLE] if len(values) == 1 else []
    into.add(
        "operator",
        title,
        case,
        told,
        fields,
        metrics=known(metrics),
        findings=findings,
        setup=setup,
        samples=blocks(values),
    )


def words_of(result: Result) -> dict[str, Any]:
    """A case as the tool tells it. Times are in microseconds, memory in KiB and bandwidth in GB/s."""
    if result.source and result.source.get("format") == FORMAT:
        return as_object(result.source.get("entry"))
    case, metrics = result.case, result.metrics
    inputs = {**as_object(case.get("params")), "device": str(case.get("device") or "").partition(":")[0] or None}
    inputs["dtype"] = None if case.get("dtype") in (None, "float32") else f"torch.{case['dtype']}"

    def spelt(value: Any) -> Any:
        return tuple(map(spelt, value)) if isinstance(value, list) else value

    def scaled(name: str, scale: float) -> float | None:
        return (value := metrics.get(name, _NONE).value) and value / scale

    return {
        "operator": case.get("operator") or result.name,
        "mode": MODES.get(str(case.get("runtime")), case.get("runtime") or "Eager"),
        "name": test_name(result) + re.sub(r"^(?=.)|\W+", "_", result.change or ""),
        "input": ", ".join(f"{name}: {spelt(value)}" for name, value in inputs.items() if value is not None),
        "tag": [*as_list((result.setup or {}).get("tags")), None][0],
        "backward": case.get("direction") == "backward",
        "times": list(filter(None, [scaled("latency", 1e-6)])),
        "memory": scaled("peak_device_memory", 1024),
        "bandwidth": scaled("bandwidth", 1e9),
    }


def timed(record: Record) -> list[Result]:
    if not any(result.kind == "operator" for result in record.results):
        raise UsageError(_NOTHING)
    return [
        result for result in record.results if result.kind == "operator" and result.metrics.get("latency", _NONE).value
    ]


def check(cases: list[Case]) -> None:
    if cases[0].workload != "op":
        raise UsageError(_NOTHING)


def losses(record: Record, name: str) -> list[str]:
    kept = {result.id for result in timed(record)}
    left = [result for result in record.results if result.id not in kept and result.status != "skipped"]
    told = [f"{each.name} is left out: {'it failed' if each.error else 'the format holds operators'}." for each in left]
    skipped = len(record.results) - len(kept) - len(left)
    return told + [f"{skipped} cases were skipped, and are left out."] * bool(skipped)
