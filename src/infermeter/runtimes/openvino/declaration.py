"""Declares OpenVINO, with its options and what `tune` may try on it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from infermeter.core.spec.candidates import Candidate, Situation
from infermeter.core.spec.options import (
    declared,
    option,
)
from infermeter.core.spec.parts import Runtime
from infermeter.runtimes.torch.declaration import TorchOptions


@dataclass(frozen=True)
class OpenVinoOptions:
    streams: int | None = option(
        "count", "Split each batch over N streams, which share the threads.", "N", workloads=("call",)
    )


def _candidates(at: Situation) -> Iterator[Candidate]:
    if at.on_gpu or at.generates or not (at.is_module or at.is_onnx):
        return
    yield Candidate(seconds=13)
    if at.has_bfloat16:
        yield Candidate({"autocast": "bfloat16"}, 14)
    if at.has_data:
        yield Candidate({"quantize": "static-int8"}, 35, 4.0, package="nncf", extra="openvino")
    if at.goal == "throughput" and at.cores > 1:
        yield Candidate({"streams": min(at.cores, 8)}, 5, is_setting=True)


RUNTIME = Runtime(
    "openvino",
    "infermeter.runtimes.openvino.running",
    title="OpenVINO",
    extra="openvino",
    packages=("openvino",),
    options={**declared(OpenVinoOptions), "autocast": declared(TorchOptions)["autocast"]},
    converts=True,
    layer_timing="infermeter.runtimes.openvino.layer_timing",
    saver="infermeter.shipping.openvino",
    candidates=_candidates,
)
