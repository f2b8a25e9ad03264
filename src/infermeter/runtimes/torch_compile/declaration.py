"""Declares `torch.compile`, with its options and what `tune` may try on it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from infermeter.core.spec.candidates import Candidate, Situation
from infermeter.core.spec.options import RUN_WORKLOADS, choice, declared, option
from infermeter.core.spec.parts import Runtime
from infermeter.runtimes.torch.declaration import TorchOptions


@dataclass(frozen=True)
class CompileOptions:
    """The case options of `torch.compile`, beside those of PyTorch."""

    compile_target: str | None = choice(
        "model (default), forward, or each of the repeated blocks.",
        "WHAT",
        "model forward blocks",
        workloads=RUN_WORKLOADS,
    )
    compile_option: dict[str, Any] = option("values", "fullgraph, dynamic, or an option of the backend.", "NAME=VALUE")
    compile_mode: str | None = choice(
        "default, reduce-overhead, max-autotune or max-autotune-no-cudagraphs.",
        "MODE",
        "default reduce-overhead max-autotune max-autotune-no-cudagraphs",
    )
    compile_backend: str | None = option("text", "Backend (default inductor).", "NAME")


def _tune_candidates(situation: Situation) -> Iterator[Candidate]:
    """Yield the configurations of `torch.compile` that `tune` may try for this model, machine and goal."""
    if not situation.is_module or situation.goal == "memory":
        return
    max_speedup = math.inf if situation.on_gpu else 1.5
    yield Candidate(seconds=70, most_gain=max_speedup)
    if situation.has_bfloat16:
        yield Candidate({"dtype": "bfloat16"}, seconds=75, most_gain=max_speedup)
    yield Candidate(
        {"quantize": "dynamic-int8"}, seconds=100, most_gain=1.4 * max_speedup, package="torchao", extra="optimize"
    )
    if situation.on_gpu:
        yield Candidate({"compile_mode": "reduce-overhead"}, seconds=70, is_setting=True)


RUNTIME = Runtime(
    "torch-compile",
    "infermeter.runtimes.torch_compile.running",
    title="torch.compile",
    extra="torch",
    packages=("torch",),
    options={**declared(TorchOptions), **declared(CompileOptions)},
    native=True,
    decoder="infermeter.runtimes.torch_compile.decoding",
    function_compiler="infermeter.runtimes.torch_compile.running",
    saver="infermeter.shipping.torch",
    candidates=_tune_candidates,
)
