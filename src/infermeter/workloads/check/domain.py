"""The inputs that a kernel is meant for, as `--domain` narrows them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_FORMS = "Write min=VALUE, max=VALUE, multiple=N, sizes=own or weights=own."


@dataclass(frozen=True)
class Domain:
    """The values, sizes and weights that may be tried."""

    low: float
    high: float
    #: Every other size is a multiple of this.
    multiple: int
    varies_sizes: bool
    varies_weights: bool

    @classmethod
    def of(cls, pairs: Mapping[str, Any]) -> Domain:
        """Return the domain that the valid pairs of `--domain` describe."""
        return cls(
            low=pairs.get("min", -math.inf),
            high=pairs.get("max", math.inf),
            multiple=pairs.get("multiple", 1),
            varies_sizes="sizes" not in pairs,
            varies_weights="weights" not in pairs,
        )


def why_invalid_domain(pairs: Mapping[str, Any]) -> str | None:
    """Return what is wrong with the pairs of `--domain`, with the remedy; or None."""
    for name, value in pairs.items():
        if not _is_valid(name, value):
            return f"--domain cannot take {name}={value}. {_FORMS}"
    domain = Domain.of(pairs)
    if domain.low >= domain.high:
        return "--domain leaves no values, as its min is not below its max. Change one of them."
    return None


def _is_valid(name: str, value: Any) -> bool:
    """Return whether this is one of the pairs that `--domain` takes."""
    if name in ("min", "max"):
        return type(value) in (int, float)
    if name == "multiple":
        return type(value) is int and value > 0
    return name in ("sizes", "weights") and value == "own"
