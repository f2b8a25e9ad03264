"""How a runtime's declaration says what `tune` may try on it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Situation:
    """What `tune` knows of the model, the machine and the goal when it asks a runtime for candidates."""

    #: `latency`, `throughput` or `memory`.
    goal: str = "latency"
    on_gpu: bool = False
    #: Whether the processor or the GPU has instructions for bfloat16.
    has_bfloat16: bool = False
    cores: int = 1
    #: Whether there are real inputs, from `--data`.
    has_data: bool = False
    #: Whether the model is a torch module, or an ONNX file. A plain callable is neither.
    is_module: bool = False
    is_onnx: bool = False
    #: Whether text generation is being tuned.
    generates: bool = False
    has_attention: bool = False
    has_convolutions: bool = False
    #: Whether it is a transformers model, to which `--attention` applies.
    is_transformers: bool = False


@dataclass(frozen=True)
class Candidate:
    """A configuration that `tune` may try on a runtime."""

    #: Case options, as the Python API takes them. `tune` adds the runtime.
    change: Mapping[str, Any] = field(default_factory=dict)
    #: About how many seconds it takes to build, for a model of 250 MB. Quicker ones are tried first.
    seconds: float = 5.0
    #: Its largest plausible speed-up over the fastest full-precision candidate, or over the same options on the
    #: baseline's runtime. If even that would not win, it is not built.
    most_gain: float = math.inf
    #: Whether it only adjusts another candidate, and so is tried on the best ones of its runtime.
    is_setting: bool = False
    #: A package that it needs beside its runtime's, and the extra that installs that package.
    package: str = ""
    extra: str = ""


def default_candidates(situation: Situation) -> Iterator[Candidate]:
    """Yield what `tune` tries on a runtime that declares no candidates: a torch module, with default options."""
    if situation.is_module:
        yield Candidate(seconds=60)
