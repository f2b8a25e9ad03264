"""Operators that mostly pick or move values. Those that read only a part of their input declare their bytes."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from infermeter.workloads.op.worker.suite.declaring import OperatorCall, built_in, element_bytes, normal, random_indices

_ON_IMAGES = built_in("N C HW", [(1, 64, 56)], [(1, 64, 112), (32, 256, 28)])
_INDEX_BYTES = 8


@_ON_IMAGES
def max_pool2d(N: int, C: int, HW: int, device: str, dtype: str) -> OperatorCall:
    """Return a 3 x 3 max pooling with stride 2, on N images of C x HW x HW."""
    return partial(functional.max_pool2d, kernel_size=3, stride=2, padding=1), (normal(device, dtype, N, C, HW, HW),)


@_ON_IMAGES
def avg_pool2d(N: int, C: int, HW: int, device: str, dtype: str) -> OperatorCall:
    """Return a 2 x 2 average pooling, on N images of C x HW x HW."""
    return partial(functional.avg_pool2d, kernel_size=2), (normal(device, dtype, N, C, HW, HW),)


@built_in("N C HW", [], [(1, 2048, 7), (32, 2048, 7)])
def adaptive_avg_pool2d(N: int, C: int, HW: int, device: str, dtype: str) -> OperatorCall:
    """Return a global average pooling, on N images of C x HW x HW."""
    return partial(functional.adaptive_avg_pool2d, output_size=1), (normal(device, dtype, N, C, HW, HW),)


@_ON_IMAGES
def interpolate_nearest(N: int, C: int, HW: int, device: str, dtype: str) -> OperatorCall:
    """Return a nearest-neighbour upsampling by 2, on N images of C x HW x HW."""
    return partial(functional.interpolate, scale_factor=2), (normal(device, dtype, N, C, HW, HW),)


@_ON_IMAGES
def interpolate_bilinear(N: int, C: int, HW: int, device: str, dtype: str) -> OperatorCall:
    """Return a bilinear upsampling by 2, on N images of C x HW x HW."""
    return partial(functional.interpolate, scale_factor=2, mode="bilinear"), (normal(device, dtype, N, C, HW, HW),)


@built_in(
    "V D N",
    [(8000, 256, 512)],
    [(30522, 768, 1), (30522, 768, 4096)],
    bytes=lambda D, N, dtype: N * (2 * D * element_bytes(dtype) + _INDEX_BYTES),
)
def embedding(V: int, D: int, N: int, device: str, dtype: str) -> OperatorCall:
    """Return a look-up of N rows in a table of V x D."""
    return functional.embedding, (random_indices(device, V, N), normal(device, dtype, V, D))


@built_in(
    "M N K",
    [(256, 1024, 256)],
    [(8, 128256, 1), (4096, 4096, 1024)],
    bytes=lambda M, K, dtype: M * K * (2 * element_bytes(dtype) + _INDEX_BYTES),
)
def gather(M: int, N: int, K: int, device: str, dtype: str) -> OperatorCall:
    """Return a gather of K values from each row of a matrix of M x N."""

    def call(x: Any, index: Any) -> Any:
        return torch.gather(x, 1, index)

    return call, (normal(device, dtype, M, N), random_indices(device, N, M, K))


@built_in("count M N", [(4, 128, 768)], [(2, 4096, 2048), (64, 128, 64)])
def concatenate(count: int, M: int, N: int, device: str, dtype: str) -> OperatorCall:
    """Return a concatenation of `count` matrices of M x N, side by side."""
    return partial(torch.cat, dim=1), ([normal(device, dtype, M, N) for _ in range(count)],)


@built_in("M N K", [(1, 50257, 50)], [(32, 128256, 50), (4096, 64, 8)])
def top_k(M: int, N: int, K: int, device: str, dtype: str) -> OperatorCall:
    """Return a search for the K largest values in each row of a matrix of M x N."""
    return partial(torch.topk, k=K), (normal(device, dtype, M, N),)
