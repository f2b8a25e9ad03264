"""Declares IREE, and what `tune` may try on it."""

from __future__ import annotations

from infermeter.core.spec.parts import Runtime
from infermeter.runtimes.jax.declaration import compiled_candidates

RUNTIME = Runtime(
    "iree",
    "infermeter.runtimes.iree.running",
    title="IREE",
    extra="iree",
    packages=("iree-base-runtime",),
    converts=True,
    shapes="one",
    candidates=lambda situation: () if situation.generates else compiled_candidates(situation),
)
