"""What `tune` may try on each built-in runtime. A plug-in's runtime declares its own in the same way."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Situation:
    """What is known of the model and the machine."""

    #: `latency`, `throughput` or `memory`.
    goal: str = "latency"
    on_gpu: bool = False
    #: Whether the processor or the GPU has instructions for it.
    has_bfloat16: bool = False
    cores: int = 1
    has_data: bool = False
    #: Whether the model is a torch module, or an ONNX file. A plain callable is neither.
    is_module: bool = False
    is_onnx: bool = False
    generates: bool = False
    has_attention: bool = False
    has_convolutions: bool = False
    #: Whether `--attention` reaches it.
    is_transformers: bool = False


@dataclass(frozen=True)
class Candidate:
    #: Case options, as Python takes them. The runtime is added.
    change: Mapping[str, Any] = field(default_factory=dict)
    #: About the seconds to build it, for a model of 250 MB. Cheaper ones are tried first.
    seconds: float = 5.0
    #: The most times faster that it may well be than the fastest full-precision candidate. If that cannot win, it is
    #: not built.
    most_gain: float = math.inf
    #: Whether it only adjusts another candidate, and so is tried on the best ones of its runtime.
    is_setting: bool = False
    #: A package that it needs beside its runtime's, and the extra that has it.
    package: str = ""
    extra: str = ""


def plain(at: Situation) -> Iterator[Candidate]:
    if at.is_module:
        yield Candidate(seconds=60)


def for_torch(at: Situation) -> Iterator[Candidate]:
    if not at.is_module:
        return
    yield Candidate(seconds=0)
    for dtype in ["bfloat16"] * (at.has_bfloat16 or at.goal == "memory") + ["float16"] * at.on_gpu:
        yield Candidate({"dtype": dtype}, 1)
        yield Candidate({"autocast": dtype}, 2)
    if at.on_gpu:
        yield Candidate({"matmul_precision": "high"}, 1)
    if at.goal == "memory":
        yield Candidate({"quantize": "weight-int8"}, 10, package="torchao", extra="optimize")
    if at.is_transformers and at.has_attention:
        yield Candidate({"attention": "eager"}, 1, is_setting=True)
    if at.has_convolutions and not at.generates:
        yield Candidate({"memory_format": "channels-last"}, 1, is_setting=at.has_attention)


def for_torch_compile(at: Situation) -> Iterator[Candidate]:
    if not at.is_module or at.goal == "memory":
        return
    gain = math.inf if at.on_gpu else 1.5
    yield Candidate(seconds=70, most_gain=gain)
    if at.has_bfloat16:
        yield Candidate({"dtype": "bfloat16"}, 75)
    yield Candidate({"quantize": "dynamic-int8"}, 100, 1.4 * gain, package="torchao", extra="optimize")
    if at.on_gpu:
        yield Candidate({"compile_mode": "reduce-overhead"}, 70, is_setting=True)


def for_onnxruntime(at: Situation) -> Iterator[Candidate]:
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


def for_openvino(at: Situation) -> Iterator[Candidate]:
    if at.on_gpu or at.generates or not (at.is_module or at.is_onnx):
        return
    yield Candidate(seconds=13)
    if at.has_bfloat16:
        yield Candidate({"autocast": "bfloat16"}, 14)
    if at.has_data:
        yield Candidate({"quantize": "static-int8"}, 35, 4.0, package="nncf", extra="openvino")
    if at.goal == "throughput" and at.cores > 1:
        yield Candidate({"streams": min(at.cores, 8)}, 5, is_setting=True)


def for_xla(at: Situation) -> Iterator[Candidate]:
    """JAX and IREE, which compile for each shape."""
    if at.is_module and at.goal != "memory":
        yield Candidate(seconds=80, most_gain=math.inf if at.on_gpu else 1.3)
