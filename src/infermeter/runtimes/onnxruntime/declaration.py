"""Declares ONNX Runtime, with its options and what `tune` may try on it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from infermeter.core.spec.candidates import Candidate, Situation
from infermeter.core.spec.options import MODULE_SOURCES, choice, declared, option
from infermeter.core.spec.parts import Runtime

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

#: The sources whose session infermeter makes. onnxruntime-genai makes its sessions itself.
_SESSION_SOURCES = (*MODULE_SOURCES, "torch_file", "onnx_file", "suite")
#: Matches options such as CUDA's `enable_cuda_graph`, TensorRT's `trt_cuda_graph_enable` and DirectML's
#: `enable_graph_capture`.
_GRAPH_CAPTURE = re.compile(r"(cuda|hip)_graph(_enable)?$|graph_?capture$", re.IGNORECASE)
_WITHOUT_SKIP_NORM_FUSION = "optimization.disable_specified_optimizers=SkipLayerNormFusion"


@dataclass(frozen=True)
class OnnxRuntimeOptions:
    """The case options of ONNX Runtime."""

    provider: str | None = option(
        "text",
        "Execution provider: cpu, cuda, tensorrt, or a full name. Default: by device.",
        "NAME",
        steers=("device",),
    )
    provider_option: dict[str, Any] = option("values", "An option of the provider.", "NAME=VALUE")
    optimization: str | None = choice(
        "Graph optimisation: none, basic, extended or all (default).",
        "LEVEL",
        "none basic extended all",
        sources=_SESSION_SOURCES,
    )
    fusions: str | None = choice(
        "none (default), or transformer to fuse attention, normalisation and GELU.",
        "KIND",
        "none transformer",
        off="none",
        sources=_SESSION_SOURCES,
        workloads=("call", "generate"),
    )
    session_option: dict[str, Any] = option(
        "values", "A SessionOptions attribute, or a dotted config entry.", "NAME=VALUE", sources=_SESSION_SOURCES
    )
    io_binding: str | None = choice(
        "Bind inputs and outputs: on (default) or off.", "on|off", "on off", sources=_SESSION_SOURCES
    )


def graph_capture_option(case: Case) -> str | None:
    """Return the name of the option that makes ONNX Runtime record and replay a graph, or None if none does."""
    for name, value in {**case.provider_option, **case.session_option}.items():
        if _GRAPH_CAPTURE.search(name) and str(value).lower() not in ("0", "false"):
            return name
    return None


def graph_capture_clash(case: Case, cause: str) -> str:
    """Return the message that refuses a case's graph capture option, which cannot work because of `cause`."""
    return f"{graph_capture_option(case)} replays one call on fixed buffers, and {cause}. Leave one of them out."


def _tune_candidates(situation: Situation) -> Iterator[Candidate]:
    """Yield the configurations of ONNX Runtime that `tune` may try for this model, machine and goal."""
    if not (situation.is_module or situation.is_onnx):
        return
    yield Candidate(seconds=10)
    if situation.on_gpu and situation.is_module:
        yield Candidate({"dtype": "float16"}, seconds=20)
    if not situation.on_gpu:
        is_convolutional = situation.has_convolutions and not situation.has_attention
        if not is_convolutional:
            yield Candidate({"quantize": "dynamic-int8"}, seconds=11)
        if situation.has_data and not situation.generates:
            yield Candidate({"quantize": "static-int8"}, seconds=11 if is_convolutional else 22)
    # Smaller weights save time only where reading them is most of the work.
    if situation.generates or situation.goal == "memory":
        yield Candidate({"quantize": "weight-int8"}, seconds=12)
        yield Candidate({"quantize": "weight-int4"}, seconds=12)
    if situation.has_attention and not situation.generates:
        yield Candidate({"fusions": "transformer"}, seconds=10, is_setting=True)
        if not situation.on_gpu:  # there, the fused addition and normalisation can be slower than the two apart
            yield Candidate({"session_option": _WITHOUT_SKIP_NORM_FUSION}, seconds=1, is_setting=True)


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
    candidates=_tune_candidates,
)
