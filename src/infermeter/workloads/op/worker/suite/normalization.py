"""Softmax, and the normalisations."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from infermeter.workloads.op.worker.suite.declaring import BOTH_TAGS, OperatorCall, built_in, normal

_ON_TOKENS = built_in("M N", [(128, 768)], [(1, 4096), (4096, 4096)], backward_tags=BOTH_TAGS)
_ON_IMAGES = built_in("N C HW", [(1, 64, 56)], [(1, 512, 7), (32, 256, 56)])


@built_in("M N", [(1536, 128)], [(1, 128256), (4096, 4096)], backward_tags=BOTH_TAGS)
def softmax(M: int, N: int, device: str, dtype: str) -> OperatorCall:
    """Return a softmax over each row of a matrix of M x N."""
    return partial(torch.softmax, dim=-1), (normal(device, dtype, M, N),)


@_ON_TOKENS
def layer_norm(M: int, N: int, device: str, dtype: str) -> OperatorCall:
    """Return a layer normalisation of M tokens of width N."""

    def call(x: Any, weight: Any, bias: Any) -> Any:
        return functional.layer_norm(x, (N,), weight, bias)

    return call, (normal(device, dtype, M, N), normal(device, dtype, N), normal(device, dtype, N))


@_ON_TOKENS
def rms_norm(M: int, N: int, device: str, dtype: str) -> OperatorCall:
    """Return an RMS normalisation of M tokens of width N."""

    def call(x: Any, weight: Any) -> Any:
        return functional.rms_norm(x, (N,), weight, 1e-6)

    return call, (normal(device, dtype, M, N), normal(device, dtype, N))


@_ON_IMAGES
def batch_norm(N: int, C: int, HW: int, device: str, dtype: str) -> OperatorCall:
    """Return a batch normalisation with random running statistics, on N images of C x HW x HW."""
    module = torch.nn.BatchNorm2d(C, dtype=getattr(torch, dtype))
    module.running_mean.normal_()
    module.running_var.uniform_(0.5, 1.5)
    return module, (normal(device, dtype, N, C, HW, HW),)


@_ON_IMAGES
def group_norm(N: int, C: int, HW: int, device: str, dtype: str) -> OperatorCall:
    """Return a normalisation in 32 groups, on N images of C x HW x HW."""
    return torch.nn.GroupNorm(32, C, dtype=getattr(torch, dtype)), (normal(device, dtype, N, C, HW, HW),)
