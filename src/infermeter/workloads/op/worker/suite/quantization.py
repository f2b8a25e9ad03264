"""Fake and real quantisation of images of N x C x H x W."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from infermeter.workloads.op.worker.suite.declaring import Factory, Made, built_in, normal

_SMALL, _LARGE = (1, 3, 512, 512), (1, 32, 1024, 1024)
_LONG = [(1, 3, 32, 32), (8, 64, 56, 56), _LARGE]
_SCALE, _ZERO_POINT = 0.03, 128
_BYTE = {"quant_min": 0, "quant_max": 255}


def _images(backward: str = "long", short: Any = (_SMALL,)) -> Callable[[Factory], Factory]:
    return built_in("N C H W", short, _LONG, backward, only_float32=True)


def _per_channel(device: str, channels: int) -> tuple[Any, Any]:
    scales = (torch.rand(channels) + 0.5) * _SCALE
    return scales.to(device), torch.full((channels,), _ZERO_POINT, dtype=torch.int32, device=device)


@_images(short=(_SMALL, _LARGE))
def fake_quantize(N: int, C: int, H: int, W: int, device: str, dtype: str) -> Made:
    """The module, whose observer finds the scale anew in each call."""
    from torch.ao.quantization import FakeQuantize

    return FakeQuantize(), (normal(device, dtype, N, C, H, W),)


@_images("short long")
def fake_quantize_per_tensor(N: int, C: int, H: int, W: int, device: str, dtype: str) -> Made:
    call = partial(torch.fake_quantize_per_tensor_affine, scale=_SCALE, zero_point=_ZERO_POINT, **_BYTE)
    return call, (normal(device, dtype, N, C, H, W),)


@_images("short long")
def fake_quantize_per_channel(N: int, C: int, H: int, W: int, device: str, dtype: str) -> Made:
    scale, zero_point = _per_channel(device, C)
    call = partial(torch.fake_quantize_per_channel_affine, scale=scale, zero_point=zero_point, axis=1, **_BYTE)
    return call, (normal(device, dtype, N, C, H, W),)


@_images("short long")
def fake_quantize_learnable(N: int, C: int, H: int, W: int, device: str, dtype: str) -> Made:
    scale, zero_point = _per_channel(device, 1)
    call = partial(torch._fake_quantize_learnable_per_tensor_affine, **_BYTE)
    return call, (normal(device, dtype, N, C, H, W), scale, zero_point.float())


@_images()
def fake_quantize_learnable_per_channel(N: int, C: int, H: int, W: int, device: str, dtype: str) -> Made:
    scale, zero_point = _per_channel(device, C)
    call = partial(torch._fake_quantize_learnable_per_channel_affine, axis=1, **_BYTE)
    return call, (normal(device, dtype, N, C, H, W), scale, zero_point.float())


@_images("")
def quantize(N: int, C: int, H: int, W: int, device: str, dtype: str) -> Made:
    call = partial(torch.quantize_per_tensor, scale=_SCALE, zero_point=_ZERO_POINT, dtype=torch.quint8)
    return call, (normal(device, dtype, N, C, H, W),)


@_images("")
def dequantize(N: int, C: int, H: int, W: int, device: str, dtype: str) -> Made:
    images = normal(device, dtype, N, C, H, W)
    return torch.dequantize, (torch.quantize_per_tensor(images, _SCALE, _ZERO_POINT, torch.quint8),)
