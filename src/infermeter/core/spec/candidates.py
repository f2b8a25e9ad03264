"""How a runtime's declaration says what `tune` may try on it."""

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
