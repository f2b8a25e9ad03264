"""Where a session's nodes really run, and in which type.

ONNX Runtime hands to the CPU what a provider cannot run, and computes in float32 what has no float16
kernel, without saying so. A profile shows both. It is taken once, in a session that is never timed.
"""

from __future__ import annotations

import json
import math
import re
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median_low
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.runtimes.onnxruntime import binding, options, session

# Shape arithmetic is put on the CPU on purpose. It handles no tensor bigger than this.
_SHAPE_ELEMENTS = 16
# Of the nodes or of their time.
_REAL_SHARE = 0.02
_PRODUCT = re.compile("MatMul|Gemm|Conv|Attention|Einsum|LSTM|GRU")
_INTEGER = re.compile("^Q|Integer|DynamicQuantize|NBits")
_FLOATS = {"float": "float32", "double": "float64", "float16": "float16", "bfloat16": "bfloat16"}


def take(case: Case, data: dict[str, Any], inputs: dict[str, Any], scratch: Path, calls: int = 1) -> dict[str, Any]:
    """Profile a session. The result is plain data, with the `seconds` that creating it took."""
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        started = time.perf_counter()
        opened = session.create(case, data, profile=Path(folder, "profile"))
        seconds = time.perf_counter() - started
        providers = opened.get_providers()
        feeds = dict(zip(data["inputs"], inputs.values()))
        call = binding.prepare(opened, feeds, session.gpu_index(opened, providers[0]), bind=True).call
        for _ in range(1 + calls):  # the first also searches for algorithms
            call()
        events = json.loads(Path(opened.end_profiling()).read_text())
    return {"seconds": seconds, "providers": providers, "groups": summarize(events)}


def summarize(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The nodes that do real work, counted and timed by provider, operator and type."""
    last = {event["name"]: event for event in events if event["name"].endswith("_kernel_time")}
    spans: dict[str, list[int]] = {}
    for event in (each for each in events if each["name"] in last):
        spans.setdefault(event["name"], []).append(event["dur"])
    counts: Counter[tuple[str, str, str]] = Counter()
    times: Counter[tuple[str, str, str]] = Counter()
    for event in last.values():
        node = event["args"]
        edges = (*node.get("input_type_shape", ()), *node.get("output_type_shape", ()))
        tensors = [pair for edge in edges for pair in edge.items()]
        dtype = next((_FLOATS[kind] for kind, _ in tensors if kind in _FLOATS), "")
        small = all(math.prod(shape) <= _SHAPE_ELEMENTS for _, shape in tensors)
        bookkeeping = small and node["provider"] == options.CPU and not _PRODUCT.search(node["op_name"])
        if not bookkeeping and not node["op_name"].startswith(("Memcpy", "Shape")):
            group = (node["provider"], node["op_name"], dtype)
            counts[group] += 1
            times[group] += median_low(spans[event["name"]][1:] or spans[event["name"]])
    return [
        {"provider": group[0], "op": group[1], "dtype": group[2], "count": counts[group], "time": spent}
        for group, spent in times.most_common()
    ]


def judge(
    wanted: str, started: list[str], dtype: str | None, survey: dict[str, Any] | None
) -> tuple[dict[str, Any], dict[str, str]]:
    """Facts and findings for a session that asked for `wanted` and has the providers `started`."""
    # A survey of a session with other providers says nothing about this one.
    groups = survey["groups"] if survey and survey["providers"] == started else []
    busy = {group["provider"] for group in groups}
    used = next((provider for provider in started if provider in busy), started[0])
    facts: dict[str, Any] = {"provider": options.short_name(used), **({"dtype": dtype} if dtype else {})}
    findings = {}
    if used != wanted:
        fault = "took none of the nodes" if wanted in started else "did not start"
        remedy = "Try another provider." if wanted in started else "Check that its libraries can be loaded."
        code = "cpu_fallback" if used == options.CPU else "provider_fallback"
        findings[code] = f"{wanted} {fault}, so this was measured on {used}. {remedy}"

    on_cpu = [group for group in groups if group["provider"] == options.CPU]
    if on_cpu and used != options.CPU:
        facts["cpu_nodes"] = f"{_total(on_cpu)} of {_total(groups)}"
        if any(_total(on_cpu, by) > _REAL_SHARE * _total(groups, by) for by in ("count", "time")):
            operators = ", ".join(list(dict.fromkeys(group["op"] for group in on_cpu))[:5])
            findings["cpu_fallback"] = (
                f"{facts['cpu_nodes']} nodes ran on the CPU, not on {used}: {operators}. "
                "Try another dtype or provider, or replace those operators."
            )

    products = [group for group in groups if _PRODUCT.search(group["op"])]
    if on_integers := _total([group for group in products if _INTEGER.search(group["op"])]):
        facts["integer_products"] = f"{on_integers} of {_total(products)}"
    computing = products or [group for group in groups if group["dtype"] and group["op"] != "Cast"]
    widened = [group for group in computing if group["dtype"] == "float32"]
    if dtype in ("float16", "bfloat16") and _total(widened) > _total(computing) / 2:
        facts["dtype"] = "float32"
        findings["dtype_fallback"] = (
            f"{used} has no {dtype} kernel for {widened[0]['op']}, so it casts and computes in float32. "
            f"This is not {dtype} speed: use a GPU, or float32."
        )
    return facts, findings


def ran_only_floats(survey: dict[str, Any]) -> bool:
    """Whether no product ran on integers. TensorRT's engines are opaque, and get the benefit of the doubt."""
    return not any(
        group["provider"] == options.TENSORRT or (_PRODUCT.search(group["op"]) and _INTEGER.search(group["op"]))
        for group in survey["groups"]
    )


def _total(groups: list[dict[str, Any]], by: str = "count") -> int:
    return sum(group[by] for group in groups)
