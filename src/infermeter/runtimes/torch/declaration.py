"""Declares eager PyTorch, with its options and what `tune` may try on it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from infermeter.core.spec.candidates import Candidate, Situation
from infermeter.core.spec.options import (
    ADAPTED,
    HUB,
    PRETRAINED,
    QUESTION,
    RUN,
    WHOLE,
    choice,
    declared,
    option,
)
from infermeter.core.spec.parts import Runtime

_SPREAD: dict[str, Any] = {"sources": (*PRETRAINED, "factory"), "workloads": (*RUN, "generate")}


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


def _candidates(at: Situation) -> Iterator[Candidate]:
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


RUNTIME = Runtime(
    "torch",
    "infermeter.runtimes.torch.running",
    title="PyTorch",
    extra="torch",
    packages=("torch",),
    options=declared(TorchOptions),
    native=True,
    decoder="infermeter.runtimes.torch.decoding",
    layer_timing="infermeter.runtimes.torch.layer_timing",
    layer_tap="infermeter.runtimes.torch.layer_tap",
    saver="infermeter.shipping.torch",
    candidates=_candidates,
)
