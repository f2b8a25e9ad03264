"""Declares JAX, and what `tune` may try on it."""

from __future__ import annotations

import math
from collections.abc import Iterator

from infermeter.core.spec.candidates import Candidate, Situation
from infermeter.core.spec.parts import Runtime


def compiled_candidates(situation: Situation) -> Iterator[Candidate]:
    """Yield what `tune` may try on JAX or IREE, which compile a torch module for each shape of input."""
    if situation.is_module and situation.goal != "memory":
        yield Candidate(seconds=80, most_gain=math.inf if situation.on_gpu else 1.3)


RUNTIME = Runtime(
    "jax",
    "infermeter.runtimes.jax.running",
    title="JAX",
    extra="jax",
    packages=("jax",),
    converts=True,
    decoder="infermeter.runtimes.jax.decoding",
    shapes="few",
    candidates=compiled_candidates,
)
