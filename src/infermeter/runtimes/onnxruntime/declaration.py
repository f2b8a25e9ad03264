"""Declares ONNX Runtime, with its options and what `tune` may try on it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from infermeter.core.spec.candidates import Candidate, Situation
from infermeter.core.spec.options import (
    MODULES,
    choice,
    declared,
    option,
)
from infermeter.core.spec.parts import Runtime

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

# onnxruntime-genai makes its sessions itself.
OWN_SESSION = (*MODULES, "torch_file", "onnx_file", "suite")
#: Such as CUDA's `enable_cuda_graph`, TensorRT's `trt_cuda_graph_enable` and DirectML's `enable_graph_capture`.
_GRAPH_CAPTURE = re.compile(r"(cuda|hip)_graph(_enable)?$|graph_?capture$", re.IGNORECASE)


@dataclass(frozen=True)
class OnnxRuntimeOptions:
    provider: str | None = option(
        "text", "Execution provider: cpu, cuda, tensorrt, or a full name. Default: by device.", "NAME",
        steers=("device",),
    )  # fmt: skip
    provider_option: dict[str, Any] = option("values", "An option of the provider.", "NAME=VALUE")
    optimization: str | None = choice(
        "Graph optimisation: none, basic, extended or all (default).", "LEVEL", "none basic extended all",
        sources=OWN_SESSION,
    )  # fmt: skip
    fusions: str | None = choice(
        "none (default), or transformer to fuse attention, normalisation and GELU.", "KIND", "none transformer",
        off="none", sources=OWN_SESSION, workloads=("call", "generate"),
    )  # fmt: skip
    session_option: dict[str, Any] = option(
        "values", "A SessionOptions attribute, or a dotted config entry.", "NAME=VALUE", sources=OWN_SESSION
    )
    io_binding: str | None = choice(
        "Bind inputs and outputs: on (default) or off.", "on|off", "on off", sources=OWN_SESSION
    )


def graph_capture_option(case: Case) -> str | None:
    """Return the name of the option that makes ONNX Runtime record and replay a graph, or None if none does."""
    for name, value in {**case.provider_option, **case.session_option}.items():
        if _GRAPH_CAPTURE.search(name) and str(value).lower() not in ("0", "false"):
            return name
    return None


def graph_capture_clash(case: Case, cause: str) -> str:
    """Return the message that refuses a recorded graph for this cause."""
    return f"{graph_capture_option(case)} replays one call on fixed buffers, and {cause}. Leave one of them out."


def _candidates(at: Situation) -> Iterator[Candidate]:
    if not (at.is_module or at.is_onnx):
        return
    yield Candidate(seconds=10)
    if at.on_gpu and at.is_module:
        yield Candidate({"dtype": "float16"}, 20)
    if not at.on_gpu:
        is_convolutional = at.has_convolutions and not at.has_attention
        if not is_convolutional:
            yield Candidate({"quantize": "dynamic-int8"}, 11)
        if at.has_data and not at.generates:
            yield Candidate({"quantize": "static-int8"}, 11 if is_convolutional else 22)
    # Smaller weights save time only where reading them is most of the work.
    for scheme in ("weight-int8", "weight-int4") if at.generates or at.goal == "memory" else ():
        yield Candidate({"quantize": scheme}, 12)
    if at.has_attention and not at.generates:
        yield Candidate({"fusions": "transformer"}, 10, is_setting=True)


RUNTIME = Runtime(
    "onnxruntime",
    "infermeter.runtimes.onnxruntime.running",
    title="ONNX Runtime",
    extra="onnx",
    packages=("onnxruntime", "onnxruntime-gpu"),
    options=declared(OnnxRuntimeOptions),
    converts=True,
    decoder="infermeter.runtimes.onnxruntime.decoding",
    layer_timing="infermeter.runtimes.onnxruntime.layer_timing",
    layer_tap="infermeter.runtimes.onnxruntime.layer_tap",
    saver="infermeter.shipping.onnxruntime",
    candidates=_candidates,
)
