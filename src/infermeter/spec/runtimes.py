"""The built-in runtimes, with the options that are theirs alone."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from infermeter.spec import candidates
from infermeter.spec.options import ADAPTED, HUB, MODULES, PRETRAINED, QUESTION, RUN, WHOLE, choice, declared, option
from infermeter.spec.parts import Runtime

if TYPE_CHECKING:
    from infermeter.spec.case import Case

_SPREAD: dict[str, Any] = {"sources": (*PRETRAINED, "factory"), "workloads": (*RUN, "generate")}
# onnxruntime-genai makes its sessions itself.
OWN_SESSION = (*MODULES, "torch_file", "onnx_file", "suite")
#: Such as CUDA's `enable_cuda_graph`, TensorRT's `trt_cuda_graph_enable` and DirectML's `enable_graph_capture`.
_GRAPH_CAPTURE = re.compile(r"(cuda|hip)_graph(_enable)?$|graph_?capture$", re.IGNORECASE)


@dataclass(frozen=True)
class TorchOptions:
    autocast: str | None = option(
        "dtype", "Run under autocast to bfloat16 or float16; or none.", "DTYPE",
        choices=("none", "bfloat16", "float16"), off="none", precision=str,
    )  # fmt: skip
    memory_format: str | None = choice(
        "contiguous (default), or channels-last for convolutions.", "LAYOUT", "contiguous channels-last",
        off="contiguous", workloads=WHOLE, needs_module=True,
    )  # fmt: skip
    train_mode: bool = option(
        "flag", "Leave eval mode off, so that dropout runs.", workloads=ADAPTED, needs_module=True, changes=QUESTION
    )
    device_map: str | None = option(
        "text", "Spread over devices: auto, balanced, sequential or JSON.", "MAP",
        workloads=("call", "generate"), needs_module=True,
    )  # fmt: skip
    quantization_config: dict[str, Any] = option(
        "values", "transformers' quantisation at loading, with a quant_method.", "NAME=VALUE",
        sources=HUB, workloads=ADAPTED, changes=("loading",), loads_with=("device",), precision=lambda _: "int8",
    )  # fmt: skip
    ranks: int | None = option(
        "count", "Run on N processes, through torchrun.", "N", steers=("threads", "device"), **_SPREAD
    )
    parallel: str | None = choice(
        "With --ranks: data (default), tensor or deepspeed.", "KIND", "data tensor deepspeed", needs="ranks", **_SPREAD
    )
    deepspeed_option: dict[str, Any] = option(
        "values", "A setting of DeepSpeed inference.", "NAME=VALUE",
        workloads=("call", "generate"), needs="parallel=deepspeed",
    )  # fmt: skip


@dataclass(frozen=True)
class CompileOptions:
    compile_target: str | None = choice(
        "model (default), forward, or each of the repeated blocks.", "WHAT", "model forward blocks", workloads=RUN
    )
    compile_option: dict[str, Any] = option("values", "fullgraph, dynamic, or an option of the backend.", "NAME=VALUE")
    compile_mode: str | None = choice(
        "default, reduce-overhead, max-autotune or max-autotune-no-cudagraphs.", "MODE",
        "default reduce-overhead max-autotune max-autotune-no-cudagraphs",
    )  # fmt: skip
    compile_backend: str | None = option("text", "Backend (default inductor).", "NAME")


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


@dataclass(frozen=True)
class OpenVinoOptions:
    streams: int | None = option(
        "count", "Split each batch over N streams, which share the threads.", "N", workloads=("call",)
    )


def _runtime(name: str, module: str, extra: str, *packages: str, decoder: str = "", **details: Any) -> Runtime:
    decoder = decoder and f"infermeter.runtimes.decoders.{decoder}"
    return Runtime(name, f"infermeter.runtimes.{module}", extra, packages=packages, decoder=decoder, **details)


_EAGER, _COMPILED = declared(TorchOptions), {**declared(TorchOptions), **declared(CompileOptions)}
#: The runtime whose options apply while a model's own is not known.
USUAL = "torch"
RUNTIMES = (
    _runtime("python", "python", "", native=True, candidates=lambda at: ()),
    _runtime(
        "torch", "torch", "torch", "torch", native=True, decoder="torch", layer_timing="in place", options=_EAGER,
        layer_tap="infermeter.workloads.layers.torch_tap", saver="infermeter.shipping.torch",
        title="PyTorch", candidates=candidates.for_torch,
    ),
    _runtime(
        "torch-compile", "torch.compiled", "torch", "torch", native=True, decoder="torch", options=_COMPILED,
        saver="infermeter.shipping.torch", title="torch.compile", candidates=candidates.for_torch_compile,
    ),
    _runtime(
        "onnxruntime", "onnxruntime", "onnx", "onnxruntime", "onnxruntime-gpu",
        converts=True, decoder="onnxruntime", layer_timing="profiler", options=declared(OnnxRuntimeOptions),
        layer_tap="infermeter.workloads.layers.onnx_tap", saver="infermeter.shipping.onnxruntime",
        title="ONNX Runtime", candidates=candidates.for_onnxruntime,
    ),
    _runtime(
        "jax", "jax", "jax", "jax", converts=True, decoder="jax", shapes="few",
        title="JAX", candidates=candidates.for_xla,
    ),
    _runtime(
        "openvino", "openvino", "openvino", "openvino", converts=True, layer_timing="counters",
        options={**declared(OpenVinoOptions), "autocast": _EAGER["autocast"]}, saver="infermeter.shipping.openvino",
        title="OpenVINO", candidates=candidates.for_openvino,
    ),
    _runtime(
        "iree", "iree", "iree", "iree-base-runtime", converts=True, shapes="one",
        title="IREE", candidates=lambda at: () if at.generates else candidates.for_xla(at),
    ),
)  # fmt: skip
