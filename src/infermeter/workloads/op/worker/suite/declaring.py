"""What the built-in operators share: their tags, devices and dtypes, and their inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from infermeter.workloads.op.decorator import op

Made = tuple[Callable[..., Any], tuple[Any, ...]]
Factory = Callable[..., Made]
# Few processors have float16 kernels.
_LONG_DTYPES = {"cpu": ["float32", "bfloat16"], "cuda": ["float32", "bfloat16", "float16"]}


def built_in(
    names: str,
    short: Sequence[tuple[Any, ...]],
    long: Sequence[tuple[Any, ...]],
    backward: str = "long",
    only_float32: bool = False,
    **counts: Any,
) -> Callable[[Factory], Factory]:
    """`short` and `long` hold values for `names`. `backward` names the tags that have a backward pass."""

    def declare(factory: Factory) -> Factory:
        for tag, shapes in (("long", long), ("short", short)):
            for device in ("cuda", "cpu") if shapes else ():
                dtypes = _LONG_DTYPES[device] if tag == "long" and not only_float32 else ["float32"]
                cases = [dict(zip(names.split(), shape)) for shape in shapes]
                op(cases=cases, tags=tag, backward=tag in backward, device=device, dtype=dtypes, **counts)(factory)
        return factory

    return declare


def normal(device: str, dtype: str, *shape: int, scale: float = 1.0) -> Any:
    """Drawn on the host, so that every device gets the same values."""
    return torch.randn(shape).mul_(scale).to(device, getattr(torch, dtype))


def indices(device: str, limit: int, *shape: int) -> Any:
    return torch.randint(limit, shape).to(device)


def width(dtype: str) -> int:
    return int(getattr(torch, dtype).itemsize)
