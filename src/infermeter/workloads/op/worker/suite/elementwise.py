"""Activations, arithmetic and reductions, over matrices of M x N."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from infermeter.workloads.op.worker.suite.declaring import BOTH_TAGS, Factory, OperatorCall, Sizes, built_in, normal

_TINY = (1, 16)
_USUAL = (128, 3072)
_LONG = [(1, 4096), (4096, 4096)]


def _on_matrices(
    function: Callable[..., Any], operands: int = 1, short: Sizes = (_USUAL,), backward_tags: Sequence[str] = ("long",)
) -> Factory:
    """Return the declared factory of an operator that applies a function to random matrices of M x N."""

    def factory(M: int, N: int, device: str, dtype: str) -> OperatorCall:
        return function, tuple(normal(device, dtype, M, N) for _ in range(operands))

    return built_in("M N", short, _LONG, backward_tags)(factory)


relu = _on_matrices(torch.relu)
gelu = _on_matrices(functional.gelu, backward_tags=BOTH_TAGS)
silu = _on_matrices(functional.silu)
sigmoid = _on_matrices(torch.sigmoid, short=())
tanh = _on_matrices(torch.tanh, short=())

add = _on_matrices(torch.add, operands=2, short=(_TINY, _USUAL))
add_in_place = _on_matrices(torch.Tensor.add_, operands=2, backward_tags=())
mul = _on_matrices(torch.mul, operands=2)
div = _on_matrices(torch.div, operands=2, short=())
exp = _on_matrices(torch.exp)

reduce_sum = _on_matrices(partial(torch.sum, dim=-1))
reduce_mean = _on_matrices(partial(torch.mean, dim=0))
reduce_max = _on_matrices(partial(torch.amax, dim=-1), short=())
reduce_argmax = _on_matrices(partial(torch.argmax, dim=-1), backward_tags=())
cumsum = _on_matrices(partial(torch.cumsum, dim=-1), short=())
