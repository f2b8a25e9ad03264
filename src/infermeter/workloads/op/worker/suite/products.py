"""Matrix products, convolutions and attention."""

from __future__ import annotations

from functools import partial

import torch
from torch.nn import functional

from infermeter.workloads.op.worker.suite.declaring import BOTH_TAGS, OperatorCall, built_in, normal


@built_in(
    "M N K",
    [(16, 16, 16), (256, 256, 256)],
    [(1, 4096, 4096), (128, 3072, 768), (1024, 1024, 1024)],
    backward_tags=BOTH_TAGS,
)
def matmul(M: int, N: int, K: int, device: str, dtype: str) -> OperatorCall:
    """Return the product of a matrix of M x K and one of K x N."""
    return torch.matmul, (normal(device, dtype, M, K), normal(device, dtype, K, N, scale=K**-0.5))


@built_in("B M N K", [(12, 128, 128, 64)], [(96, 16, 16, 64), (32, 512, 512, 64)])
def batched_matmul(B: int, M: int, N: int, K: int, device: str, dtype: str) -> OperatorCall:
    """Return B products of a matrix of M x K and one of K x N."""
    return torch.bmm, (normal(device, dtype, B, M, K), normal(device, dtype, B, K, N, scale=K**-0.5))


@built_in("M N K", [(1, 768, 768), (128, 768, 768)], [(1, 11008, 4096), (512, 3072, 768)], backward_tags=BOTH_TAGS)
def linear(M: int, N: int, K: int, device: str, dtype: str) -> OperatorCall:
    """Return a linear layer with a bias, from K features to N, on M rows."""
    draw = partial(normal, device, dtype)
    return functional.linear, (draw(M, K), draw(N, K, scale=K**-0.5), draw(N))


@built_in("N C L K", [(1, 80, 1000, 3)], [(1, 384, 3000, 3), (8, 256, 512, 7)])
def conv1d(N: int, C: int, L: int, K: int, device: str, dtype: str) -> OperatorCall:
    """Return a convolution with a kernel of length K, on N signals of C channels and length L."""
    weight = normal(device, dtype, C, C, K, scale=(C * K) ** -0.5)
    return partial(functional.conv1d, padding=K // 2), (normal(device, dtype, N, C, L), weight)


@built_in("N C HW K", [(1, 64, 56, 3)], [(1, 256, 56, 1), (1, 512, 7, 3), (16, 128, 28, 3)], backward_tags=BOTH_TAGS)
def conv2d(N: int, C: int, HW: int, K: int, device: str, dtype: str) -> OperatorCall:
    """Return a convolution with a K x K kernel, on N images of C x HW x HW."""
    weight = normal(device, dtype, C, C, K, K, scale=C**-0.5 / K)
    return partial(functional.conv2d, padding=K // 2), (normal(device, dtype, N, C, HW, HW), weight)


@built_in("N C HW K", [(1, 96, 56, 3)], [(1, 384, 14, 7), (16, 144, 56, 3)])
def conv2d_depthwise(N: int, C: int, HW: int, K: int, device: str, dtype: str) -> OperatorCall:
    """Return a depthwise convolution with a K x K kernel, on N images of C x HW x HW."""
    weight = normal(device, dtype, C, 1, K, K, scale=1 / K)
    return partial(functional.conv2d, padding=K // 2, groups=C), (normal(device, dtype, N, C, HW, HW), weight)


@built_in("N C HW K", [(1, 32, 28, 2)], [(1, 256, 64, 2), (8, 64, 56, 4)])
def conv_transpose2d(N: int, C: int, HW: int, K: int, device: str, dtype: str) -> OperatorCall:
    """Return a transposed convolution with a K x K kernel and stride 2, on N images of C x HW x HW."""
    weight = normal(device, dtype, C, C, K, K, scale=C**-0.5)
    return partial(functional.conv_transpose2d, stride=2), (normal(device, dtype, N, C, HW, HW), weight)


@built_in("N C DHW K", [(1, 8, 16, 3)], [(1, 32, 32, 3)])
def conv3d(N: int, C: int, DHW: int, K: int, device: str, dtype: str) -> OperatorCall:
    """Return a convolution with a K x K x K kernel, on N volumes of C x DHW x DHW x DHW."""
    weight = normal(device, dtype, C, C, K, K, K, scale=(C * K**3) ** -0.5)
    return partial(functional.conv3d, padding=K // 2), (normal(device, dtype, N, C, DHW, DHW, DHW), weight)


@built_in(
    "B H Q KV D", [(1, 12, 128, 128, 64)], [(1, 32, 1, 2048, 128), (4, 12, 512, 512, 64)], backward_tags=BOTH_TAGS
)
def attention(B: int, H: int, Q: int, KV: int, D: int, device: str, dtype: str) -> OperatorCall:
    """Return the attention of Q queries to KV keys, for B sequences and H heads of width D."""
    inputs = tuple(normal(device, dtype, B, H, length, D) for length in (Q, KV, KV))
    return functional.scaled_dot_product_attention, inputs


@built_in("B H L D", [], [(1, 12, 1024, 64), (1, 32, 2048, 128)], flops=lambda B, H, L, D: 2 * B * H * L * (L + 1) * D)
def attention_causal(B: int, H: int, L: int, D: int, device: str, dtype: str) -> OperatorCall:
    """Return causal self-attention over L tokens, for B sequences and H heads of width D."""
    inputs = tuple(normal(device, dtype, B, H, L, D) for _ in range(3))
    return partial(functional.scaled_dot_product_attention, is_causal=True), inputs
