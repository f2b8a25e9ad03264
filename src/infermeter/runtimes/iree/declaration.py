"""Declares IREE, and what `tune` may try on it."""

from __future__ import annotations

from collections.abc import Iterator

from infermeter.core.spec.candidates import Candidate, Situation
from infermeter.core.spec.parts import Runtime
from infermeter.runtimes.jax.declaration import compiled_candidates


def _tune_candidates(situation: Situation) -> Iterator[Candidate]:
    """Yield what `tune` may try on IREE: the same as on JAX, but nothing for text generation."""
    if not situation.generates:
        yield from compiled_candidates(situation)


RUNTIME = Runtime(
    "iree",
    "infermeter.runtimes.iree.running",
    title="IREE",
    extra="iree",
    packages=("iree-base-runtime",),
    converts=True,
    shapes="one",
    candidates=_tune_candidates,
)
