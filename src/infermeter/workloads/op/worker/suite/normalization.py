"""Softmax, and the normalisations."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from infermeter.workloads.op.worker.suite.declaring import Made, built_in, normal

_TOKENS = built_in("M N", [(128, 768)], [(1, 4096), (4096, 4096)], "short long")
_IMAGES = built_in("N C HW", [(1, 64, 56)], [(1, 512, 7), (32, 256, 56)])


@built_in("M N", [(1536, 128)], [(1, 128256), (4096, 4096)], "short long")
def softmax(M: int, N: int, device: str, dtype: str) -> Made:
    return partial(torch.softmax, dim=-1), (normal(device, dtype, M, N),)


@_TOKENS
def layer_norm(M: int, N: int, device: str, dtype: str) -> Made:
    def call(x: Any, weight: Any, bias: Any) -> Any:
        return functional.layer_norm(x, (N,), weight, bias)

    return call, (normal(device, dtype, M, N), normal(device, dtype, N), normal(device, dtype, N))


@_TOKENS
def rms_norm(M: int, N: int, device: str, dtype: str) -> Made:
    def call(x: Any, weight: Any) -> Any:
        return functional.rms_norm(x, (N,), weight, 1e-6)

    return call, (normal(device, dtype, M, N), normal(device, dtype, N))


@_IMAGES
def batch_norm(N: int, C: int, HW: int, device: str, dtype: str) -> Made:
    module = torch.nn.BatchNorm2d(C, dtype=getattr(torch, dtype))
    module.running_mean.normal_()
    module.running_var.uniform_(0.5, 1.5)
    return module, (normal(device, dtype, N, C, HW, HW),)


@_IMAGES
def group_norm(N: int, C: int, HW: int, device: str, dtype: str) -> Made:
    return torch.nn.GroupNorm(32, C, dtype=getattr(torch, dtype)), (normal(device, dtype, N, C, HW, HW),)
