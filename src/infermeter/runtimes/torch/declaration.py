"""Declares eager PyTorch, with its options and what `tune` may try on it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from infermeter.core.spec.candidates import Candidate, Situation
from infermeter.core.spec.options import (
    CHANGES_QUESTION,
    HUB_SOURCES,
    PRETRAINED_SOURCES,
    RUN_WORKLOADS,
    WHOLE_CALL_WORKLOADS,
    WHOLE_MODEL_WORKLOADS,
    choice,
    declared,
    option,
)
from infermeter.core.spec.parts import Runtime

#: Where a model can be spread over several processes.
_MULTI_RANK_SCOPE: dict[str, Any] = {
    "sources": (*PRETRAINED_SOURCES, "factory"),
    "workloads": (*RUN_WORKLOADS, "generate"),
}


@dataclass(frozen=True)
class TorchOptions:
    """The case options of PyTorch, whether eager or compiled."""

    autocast: str | None = option(
        "dtype",
        "Run under autocast to bfloat16 or float16; or none.",
        "DTYPE",
        choices=("none", "bfloat16", "float16"),
        off="none",
        precision=str,
    )
    memory_format: str | None = choice(
        "contiguous (default), or channels-last for convolutions.",
        "LAYOUT",
        "contiguous channels-last",
        off="contiguous",
        workloads=WHOLE_CALL_WORKLOADS,
        needs_module=True,
    )
    train_mode: bool = option(
        "flag",
        "Leave eval mode off, so that dropout runs.",
        workloads=WHOLE_MODEL_WORKLOADS,
        needs_module=True,
        changes=CHANGES_QUESTION,
    )
    device_map: str | None = option(
        "text",
        "Spread over devices: auto, balanced, sequential or JSON.",
        "MAP",
        workloads=("call", "generate"),
        needs_module=True,
    )
    quantization_config: dict[str, Any] = option(
        "values",
        "transformers' quantisation at loading, with a quant_method.",
        "NAME=VALUE",
        sources=HUB_SOURCES,
        workloads=WHOLE_MODEL_WORKLOADS,
        changes=("loading",),
        loads_with=("device",),
        precision=lambda _: "int8",
    )
    ranks: int | None = option(
        "count", "Run on N processes, through torchrun.", "N", steers=("threads", "device"), **_MULTI_RANK_SCOPE
    )
    parallel: str | None = choice(
        "With --ranks: data (default), tensor or deepspeed.",
        "KIND",
        "data tensor deepspeed",
        needs="ranks",
        **_MULTI_RANK_SCOPE,
    )
    deepspeed_option: dict[str, Any] = option(
        "values",
        "A setting of DeepSpeed inference.",
        "NAME=VALUE",
        workloads=("call", "generate"),
        needs="parallel=deepspeed",
    )


def _tune_candidates(situation: Situation) -> Iterator[Candidate]:
    """Yield the configurations of eager PyTorch that `tune` may try for this model, machine and goal."""
    if not situation.is_module:
        return
    yield Candidate(seconds=0)
    half_dtypes = []
    if situation.has_bfloat16 or situation.goal == "memory":
        half_dtypes.append("bfloat16")
    if situation.on_gpu:
        half_dtypes.append("float16")
    for dtype in half_dtypes:
        yield Candidate({"dtype": dtype}, seconds=1)
        yield Candidate({"autocast": dtype}, seconds=2)
    if situation.on_gpu:
        yield Candidate({"matmul_precision": "high"}, seconds=1)
    if situation.goal == "memory":
        yield Candidate({"quantize": "weight-int8"}, seconds=10, package="torchao", extra="optimize")
    if situation.is_transformers and situation.has_attention:
        yield Candidate({"attention": "eager"}, seconds=1, is_setting=True)
    if situation.has_convolutions and not situation.generates:
        yield Candidate({"memory_format": "channels-last"}, seconds=1, is_setting=situation.has_attention)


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
    times_layers_backward=True,
    layer_tap="infermeter.runtimes.torch.layer_tap",
    saver="infermeter.shipping.torch",
    candidates=_tune_candidates,
)
