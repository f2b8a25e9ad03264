"""What the built-in operators share: the declaration of their tags, devices and dtypes, and their random inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from infermeter.workloads.op.decorator import op

#: What a factory returns: the function to time, and its arguments.
OperatorCall = tuple[Callable[..., Any], tuple[Any, ...]]
Factory = Callable[..., OperatorCall]
#: The values of a factory's size parameters in each of several cases.
Sizes = Sequence[tuple[int, ...]]

BOTH_TAGS = ("short", "long")
#: The dtypes of the `long` cases on each device. Few CPUs have float16 kernels.
_LONG_DTYPES = {"cpu": ["float32", "bfloat16"], "cuda": ["float32", "bfloat16", "float16"]}


def built_in(
    size_names: str,
    short: Sizes,
    long: Sizes,
    backward_tags: Sequence[str] = ("long",),
    only_float32: bool = False,
    **work_counts: Any,
) -> Callable[[Factory], Factory]:
    """Return a decorator that declares a factory's `short` and `long` cases, on the CPU and on CUDA.

    `size_names` are the factory's size parameters, separated by spaces, and `short` and `long` hold their values.
    The cases with one of the `backward_tags` have a backward pass. `work_counts` are the `flops` and `bytes` of `op`.
    """

    def declare(factory: Factory) -> Factory:
        # The decorator that is applied last is listed first: the short cases before the long, the CPU before CUDA.
        for tag, sizes in (("long", long), ("short", short)):
            if not sizes:
                continue
            cases = [dict(zip(size_names.split(), values)) for values in sizes]
            has_backward = tag in backward_tags
            for device in ("cuda", "cpu"):
                dtypes = _LONG_DTYPES[device] if tag == "long" and not only_float32 else ["float32"]
                add_cases = op(cases=cases, tags=tag, backward=has_backward, device=device, dtype=dtypes, **work_counts)
                add_cases(factory)
        return factory

    return declare


def normal(device: str, dtype: str, *shape: int, scale: float = 1.0) -> Any:
    """Return a tensor of normally distributed values. It is drawn on the host, so every device gets the same ones."""
    return torch.randn(shape).mul_(scale).to(device, getattr(torch, dtype))


def random_indices(device: str, limit: int, *shape: int) -> Any:
    """Return a tensor of random integers from 0 up to, but not including, `limit`."""
    return torch.randint(limit, shape).to(device)


def element_bytes(dtype: str) -> int:
    """Return the size in bytes of one element of the dtype with this name."""
    return int(getattr(torch, dtype).itemsize)
