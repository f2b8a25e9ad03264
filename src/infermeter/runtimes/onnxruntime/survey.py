"""Finds where a session's nodes really run, and in which type.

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

#: Shape arithmetic is put on the CPU on purpose. It handles no tensor with more elements than this.
_MAX_SHAPE_TENSOR_ELEMENTS = 16
#: A fallback to the CPU is reported if it takes more than this share of the nodes, or of their time.
_MAX_HARMLESS_CPU_SHARE = 0.02
_MAX_LISTED_OPERATORS = 5
_PRODUCT_OPERATOR = re.compile("MatMul|Gemm|Conv|Attention|Einsum|LSTM|GRU")
_INTEGER_OPERATOR = re.compile("^Q|Integer|DynamicQuantize|NBits")
#: Our name for each floating-point type in a profile.
_FLOAT_DTYPES = {"float": "float32", "double": "float64", "float16": "float16", "bfloat16": "bfloat16"}

#: The nodes that share a `provider`, an `op` and a `dtype`, with their `count` and their `time` in microseconds.
NodeGroup = dict[str, Any]


def profile_session(
    case: Case, data: dict[str, Any], inputs: dict[str, Any], scratch: Path, calls: int = 1
) -> dict[str, Any]:
    """Create a session for an artifact's `data`, and profile some calls of it.

    The result is plain data: the `seconds` that creating it took, its `providers`, and its `groups` of nodes.
    """
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        started = time.perf_counter()
        inference_session = session.create(case, data, profile=Path(folder, "profile"))
        seconds = time.perf_counter() - started
        providers = inference_session.get_providers()
        feeds = dict(zip(data["inputs"], inputs.values()))
        gpu = session.gpu_index(inference_session, providers[0])
        call = binding.prepare(inference_session, feeds, gpu, use_binding=True).call
        for _ in range(1 + calls):  # the first also searches for algorithms
            call()
        events = json.loads(Path(inference_session.end_profiling()).read_text())
    return {"seconds": seconds, "providers": providers, "groups": group_nodes(events)}


def group_nodes(events: list[dict[str, Any]]) -> list[NodeGroup]:
    """Count and time the nodes of a profile that do real work, by provider, operator and type, the slowest first."""
    events_by_node: dict[str, list[dict[str, Any]]] = {}
    for event in events:
        if event["name"].endswith("_kernel_time"):
            events_by_node.setdefault(event["name"], []).append(event)
    counts: Counter[tuple[str, str, str]] = Counter()
    microseconds: Counter[tuple[str, str, str]] = Counter()
    for node_events in events_by_node.values():
        node = node_events[-1]["args"]
        if _is_bookkeeping(node):
            continue
        durations = [event["dur"] for event in node_events]
        warm_durations = durations[1:] or durations
        key = (node["provider"], node["op_name"], _float_dtype(node))
        counts[key] += 1
        microseconds[key] += median_low(warm_durations)
    groups = []
    for key, total in microseconds.most_common():
        provider, operator, dtype = key
        groups.append({"provider": provider, "op": operator, "dtype": dtype, "count": counts[key], "time": total})
    return groups


def _tensor_types_and_shapes(node: dict[str, Any]) -> list[tuple[str, list[int]]]:
    """Return the element type and the shape of each input of a profiled node, and then of each output."""
    tensors = (*node.get("input_type_shape", ()), *node.get("output_type_shape", ()))
    return [type_and_shape for tensor in tensors for type_and_shape in tensor.items()]


def _float_dtype(node: dict[str, Any]) -> str:
    """Return the dtype of a profiled node's first floating-point tensor, or an empty string if it has none."""
    for element_type, _ in _tensor_types_and_shapes(node):
        if element_type in _FLOAT_DTYPES:
            return _FLOAT_DTYPES[element_type]
    return ""


def _is_bookkeeping(node: dict[str, Any]) -> bool:
    """Return whether a profiled node only copies between devices or does shape arithmetic, and so no real work."""
    if node["op_name"].startswith(("Memcpy", "Shape")):
        return True
    if node["provider"] != options.CPU or _PRODUCT_OPERATOR.search(node["op_name"]):
        return False
    return all(math.prod(shape) <= _MAX_SHAPE_TENSOR_ELEMENTS for _, shape in _tensor_types_and_shapes(node))


def find_fallbacks(
    wanted_provider: str, started_providers: list[str], dtype: str | None, profile: dict[str, Any] | None
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the provider and dtype that a session really uses, as facts, and a finding for each silent fallback."""
    # The profile of a session with other providers says nothing about this one.
    groups = profile["groups"] if profile and profile["providers"] == started_providers else []
    busy_providers = {group["provider"] for group in groups}
    provider = next((name for name in started_providers if name in busy_providers), started_providers[0])
    facts: dict[str, Any] = {"provider": options.short_name(provider)}
    if dtype:
        facts["dtype"] = dtype
    findings = {}
    if provider != wanted_provider:
        code = "cpu_fallback" if provider == options.CPU else "provider_fallback"
        findings[code] = _provider_fallback_message(wanted_provider, provider, started_providers)

    cpu_groups = [group for group in groups if group["provider"] == options.CPU]
    if cpu_groups and provider != options.CPU:
        facts["cpu_nodes"] = f"{_node_count(cpu_groups)} of {_node_count(groups)}"
        if _is_notable_share(cpu_groups, groups):
            operators = list(dict.fromkeys(group["op"] for group in cpu_groups))[:_MAX_LISTED_OPERATORS]
            findings["cpu_fallback"] = (
                f"{facts['cpu_nodes']} nodes ran on the CPU, not on {provider}: {', '.join(operators)}. "
                "Try another dtype or provider, or replace those operators."
            )

    products = [group for group in groups if _PRODUCT_OPERATOR.search(group["op"])]
    integer_product_count = _node_count([group for group in products if _INTEGER_OPERATOR.search(group["op"])])
    if integer_product_count:
        facts["integer_products"] = f"{integer_product_count} of {_node_count(products)}"

    computing_groups = products or [group for group in groups if group["dtype"] and group["op"] != "Cast"]
    float32_groups = [group for group in computing_groups if group["dtype"] == "float32"]
    if dtype in ("float16", "bfloat16") and _node_count(float32_groups) > _node_count(computing_groups) / 2:
        facts["dtype"] = "float32"
        findings["dtype_fallback"] = (
            f"{provider} has no {dtype} kernel for {float32_groups[0]['op']}, so it casts and computes in float32. "
            f"This is not {dtype} speed: use a GPU, or float32."
        )
    return facts, findings


def _provider_fallback_message(wanted_provider: str, actual_provider: str, started_providers: list[str]) -> str:
    """Return the message that says why another provider than the wanted one did the work, and what to try."""
    if wanted_provider in started_providers:
        fault = "took none of the nodes"
        remedy = "Try another provider."
    else:
        fault = "did not start"
        remedy = "Check that its libraries can be loaded."
    return f"{wanted_provider} {fault}, so this was measured on {actual_provider}. {remedy}"


def _is_notable_share(cpu_groups: list[NodeGroup], all_groups: list[NodeGroup]) -> bool:
    """Return whether the nodes that fell back to the CPU are many enough, or slow enough, to be reported."""
    if _node_count(cpu_groups) > _MAX_HARMLESS_CPU_SHARE * _node_count(all_groups):
        return True
    cpu_time: int = sum(group["time"] for group in cpu_groups)
    total_time: int = sum(group["time"] for group in all_groups)
    return cpu_time > _MAX_HARMLESS_CPU_SHARE * total_time


def ran_only_floats(profile: dict[str, Any]) -> bool:
    """Return whether no product ran on integers. TensorRT's engines are opaque, and get the benefit of the doubt."""
    for group in profile["groups"]:
        if group["provider"] == options.TENSORRT:
            return False
        if _PRODUCT_OPERATOR.search(group["op"]) and _INTEGER_OPERATOR.search(group["op"]):
            return False
    return True


def _node_count(groups: list[NodeGroup]) -> int:
    """Return how many nodes these groups hold in all."""
    return sum(group["count"] for group in groups)
