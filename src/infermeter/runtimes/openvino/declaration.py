"""Declares OpenVINO, with its options and what `tune` may try on it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from infermeter.core.spec.candidates import Candidate, Situation
from infermeter.core.spec.options import declared, option
from infermeter.core.spec.parts import Runtime
from infermeter.runtimes.torch.declaration import TorchOptions

_MAX_TUNED_STREAMS = 8


@dataclass(frozen=True)
class OpenVinoOptions:
    """The case options of OpenVINO. It takes torch's `autocast` too."""

    streams: int | None = option(
        "count", "Split each batch over N streams, which share the threads.", "N", workloads=("call",)
    )


def _tune_candidates(situation: Situation) -> Iterator[Candidate]:
    """Yield the configurations of OpenVINO that `tune` may try for this model, machine and goal."""
    if situation.on_gpu or situation.generates or not (situation.is_module or situation.is_onnx):
        return
    yield Candidate(seconds=13)
    if situation.has_bfloat16:
        yield Candidate({"autocast": "bfloat16"}, seconds=14)
    if situation.has_data:
        yield Candidate({"quantize": "static-int8"}, seconds=35, most_gain=4.0, package="nncf", extra="openvino")
    if situation.goal == "throughput" and situation.cores > 1:
        yield Candidate({"streams": min(situation.cores, _MAX_TUNED_STREAMS)}, seconds=5, is_setting=True)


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
    candidates=_tune_candidates,
)
