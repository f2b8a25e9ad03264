"""Fake and real quantisation of images of N x C x H x W."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from infermeter.workloads.op.worker.suite.declaring import BOTH_TAGS, Factory, OperatorCall, Sizes, built_in, normal

_SMALL = (1, 3, 512, 512)
_LARGE = (1, 32, 1024, 1024)
_LONG = [(1, 3, 32, 32), (8, 64, 56, 56), _LARGE]
_SCALE = 0.03
_ZERO_POINT = 128
_UINT8_RANGE = {"quant_min": 0, "quant_max": 255}


def _on_images(backward_tags: Sequence[str] = ("long",), short: Sizes = (_SMALL,)) -> Callable[[Factory], Factory]:
    """Return a decorator that declares a factory's cases on images of float32."""
    return built_in("N C H W", short, _LONG, backward_tags, only_float32=True)


def _scales_and_zero_points(device: str, channels: int) -> tuple[Any, Any]:
    """Return a random scale and a zero point for each channel."""
    scales = (torch.rand(channels) + 0.5) * _SCALE
    return scales.to(device), torch.full((channels,), _ZERO_POINT, dtype=torch.int32, device=device)


@_on_images(short=(_SMALL, _LARGE))
def fake_quantize(N: int, C: int, H: int, W: int, device: str, dtype: str) -> OperatorCall:
    """Return torch's FakeQuantize module, whose observer finds the scale anew in each call."""
    from torch.ao.quantization import FakeQuantize

    return FakeQuantize(), (normal(device, dtype, N, C, H, W),)


@_on_images(backward_tags=BOTH_TAGS)
def fake_quantize_per_tensor(N: int, C: int, H: int, W: int, device: str, dtype: str) -> OperatorCall:
    """Return a fake quantisation to 8 bits, with one fixed scale."""
    call = partial(torch.fake_quantize_per_tensor_affine, scale=_SCALE, zero_point=_ZERO_POINT, **_UINT8_RANGE)
    return call, (normal(device, dtype, N, C, H, W),)


@_on_images(backward_tags=BOTH_TAGS)
def fake_quantize_per_channel(N: int, C: int, H: int, W: int, device: str, dtype: str) -> OperatorCall:
    """Return a fake quantisation to 8 bits, with a fixed scale for each channel."""
    scale, zero_point = _scales_and_zero_points(device, C)
    call = partial(torch.fake_quantize_per_channel_affine, scale=scale, zero_point=zero_point, axis=1, **_UINT8_RANGE)
    return call, (normal(device, dtype, N, C, H, W),)


@_on_images(backward_tags=BOTH_TAGS)
def fake_quantize_learnable(N: int, C: int, H: int, W: int, device: str, dtype: str) -> OperatorCall:
    """Return a fake quantisation to 8 bits, whose one scale and zero point can be learnt."""
    scale, zero_point = _scales_and_zero_points(device, 1)
    call = partial(torch._fake_quantize_learnable_per_tensor_affine, **_UINT8_RANGE)
    return call, (normal(device, dtype, N, C, H, W), scale, zero_point.float())


@_on_images()
def fake_quantize_learnable_per_channel(N: int, C: int, H: int, W: int, device: str, dtype: str) -> OperatorCall:
    """Return a fake quantisation to 8 bits, with a learnable scale and zero point for each channel."""
    scale, zero_point = _scales_and_zero_points(device, C)
    call = partial(torch._fake_quantize_learnable_per_channel_affine, axis=1, **_UINT8_RANGE)
    return call, (normal(device, dtype, N, C, H, W), scale, zero_point.float())


@_on_images(backward_tags=())
def quantize(N: int, C: int, H: int, W: int, device: str, dtype: str) -> OperatorCall:
    """Return a conversion of floats to 8-bit integers, with one scale."""
    call = partial(torch.quantize_per_tensor, scale=_SCALE, zero_point=_ZERO_POINT, dtype=torch.quint8)
    return call, (normal(device, dtype, N, C, H, W),)


@_on_images(backward_tags=())
def dequantize(N: int, C: int, H: int, W: int, device: str, dtype: str) -> OperatorCall:
    """Return a conversion of 8-bit integers to floats, with one scale."""
    images = normal(device, dtype, N, C, H, W)
    return torch.dequantize, (torch.quantize_per_tensor(images, _SCALE, _ZERO_POINT, torch.quint8),)
