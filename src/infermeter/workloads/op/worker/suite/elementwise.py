"""Activations, arithmetic and reductions, over matrices of M x N."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from infermeter.workloads.op.worker.suite.declaring import Made, built_in, normal

_TINY, _USUAL = (1, 16), (128, 3072)
_LONG = [(1, 4096), (4096, 4096)]


def _of_matrices(call: Callable[..., Any], count: int = 1, short: Any = (_USUAL,), backward: str = "long") -> Any:
    def factory(M: int, N: int, device: str, dtype: str) -> Made:
        return call, tuple(normal(device, dtype, M, N) for _ in range(count))

    return built_in("M N", short, _LONG, backward)(factory)


relu = _of_matrices(torch.relu)
gelu = _of_matrices(functional.gelu, backward="short long")
silu = _of_matrices(functional.silu)
sigmoid = _of_matrices(torch.sigmoid, short=())
tanh = _of_matrices(torch.tanh, short=())

add = _of_matrices(torch.add, 2, short=(_TINY, _USUAL))
add_in_place = _of_matrices(torch.Tensor.add_, 2, backward="")
mul = _of_matrices(torch.mul, 2)
div = _of_matrices(torch.div, 2, short=())
exp = _of_matrices(torch.exp)

reduce_sum = _of_matrices(partial(torch.sum, dim=-1))
reduce_mean = _of_matrices(partial(torch.mean, dim=0))
reduce_max = _of_matrices(partial(torch.amax, dim=-1), short=())
reduce_argmax = _of_matrices(partial(torch.argmax, dim=-1), backward="")
cumsum = _of_matrices(partial(torch.cumsum, dim=-1), short=())
