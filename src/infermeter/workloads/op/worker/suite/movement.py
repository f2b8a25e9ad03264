"""Operators that mostly pick or move values. Those that read only a part of their input say how much."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from infermeter.workloads.op.worker.suite.declaring import Made, built_in, indices, normal, width

_IMAGES = built_in("N C HW", [(1, 64, 56)], [(1, 64, 112), (32, 256, 28)])
_INDEX_BYTES = 8


@_IMAGES
def max_pool2d(N: int, C: int, HW: int, device: str, dtype: str) -> Made:
    return partial(functional.max_pool2d, kernel_size=3, stride=2, padding=1), (normal(device, dtype, N, C, HW, HW),)


@_IMAGES
def avg_pool2d(N: int, C: int, HW: int, device: str, dtype: str) -> Made:
    return partial(functional.avg_pool2d, kernel_size=2), (normal(device, dtype, N, C, HW, HW),)


@built_in("N C HW", [], [(1, 2048, 7), (32, 2048, 7)])
def adaptive_avg_pool2d(N: int, C: int, HW: int, device: str, dtype: str) -> Made:
    return partial(functional.adaptive_avg_pool2d, output_size=1), (normal(device, dtype, N, C, HW, HW),)


@_IMAGES
def interpolate_nearest(N: int, C: int, HW: int, device: str, dtype: str) -> Made:
    return partial(functional.interpolate, scale_factor=2), (normal(device, dtype, N, C, HW, HW),)


@_IMAGES
def interpolate_bilinear(N: int, C: int, HW: int, device: str, dtype: str) -> Made:
    return partial(functional.interpolate, scale_factor=2, mode="bilinear"), (normal(device, dtype, N, C, HW, HW),)


@built_in(
    "V D N",
    [(8000, 256, 512)],
    [(30522, 768, 1), (30522, 768, 4096)],
    bytes=lambda D, N, dtype: N * (2 * D * width(dtype) + _INDEX_BYTES),
)
def embedding(V: int, D: int, N: int, device: str, dtype: str) -> Made:
    return functional.embedding, (indices(device, V, N), normal(device, dtype, V, D))


@built_in(
    "M N K",
    [(256, 1024, 256)],
    [(8, 128256, 1), (4096, 4096, 1024)],
    bytes=lambda M, K, dtype: M * K * (2 * width(dtype) + _INDEX_BYTES),
)
def gather(M: int, N: int, K: int, device: str, dtype: str) -> Made:
    def call(x: Any, index: Any) -> Any:
        return torch.gather(x, 1, index)

    return call, (normal(device, dtype, M, N), indices(device, N, M, K))


@built_in("count M N", [(4, 128, 768)], [(2, 4096, 2048), (64, 128, 64)])
def concatenate(count: int, M: int, N: int, device: str, dtype: str) -> Made:
    return partial(torch.cat, dim=1), ([normal(device, dtype, M, N) for _ in range(count)],)


@built_in("M N K", [(1, 50257, 50)], [(32, 128256, 50), (4096, 64, 8)])
def top_k(M: int, N: int, K: int, device: str, dtype: str) -> Made:
    return partial(torch.topk, k=K), (normal(device, dtype, M, N),)
