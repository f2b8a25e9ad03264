"""Normalisation, pooling and resizing."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy
from jax import lax

from infermeter.runtimes.converters.aten.operators import Family, Target, Unmapped, is_float, widened

FAMILY = Family()


def _standardise(x: Any, axes: tuple[int, ...], epsilon: float) -> Any:
    centred = widened(x) - jnp.mean(widened(x), axes, keepdims=True)
    return centred * lax.rsqrt(jnp.mean(centred * centred, axes, keepdims=True) + epsilon)


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else x * widened(weight)
    return x if bias is None else x + widened(bias)


def _by_channel(x: Any, *vectors: Any) -> list[Any]:
    return [None if v is None else widened(v).reshape(-1, *[1] * (x.ndim - 2)) for v in vectors]


@FAMILY.maps("native_layer_norm.default")
def _layer_norm(out: Target, x: Any, shape: list[int], weight: Any, bias: Any, epsilon: float) -> Any:
    return _affine(_standardise(x, tuple(range(-len(shape), 0)), epsilon), weight, bias)


@FAMILY.maps("native_group_norm.default")
def _group_norm(
    out: Target,
    x: Any,
    weight: Any,
    bias: Any,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    epsilon: float,
) -> Any:
    standard = _standardise(x.reshape(batch, groups, -1), (2,), epsilon).reshape(x.shape)
    return _affine(standard, *_by_channel(x, weight, bias))


@FAMILY.maps("_native_batch_norm_legit_no_training.default")
def _batch_norm(
    out: Target, x: Any, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, epsilon: float
) -> Any:
    weight, bias, mean, variance = _by_channel(x, weight, bias, mean, variance)
    return _affine((widened(x) - mean) * _affine(lax.rsqrt(variance + epsilon), weight, None), None, bias)


@FAMILY.maps("_native_batch_norm_legit.no_stats")
def _instance_norm(out: Target, x: Any, weight: Any, bias: Any, training: bool, momentum: float, epsilon: float) -> Any:
    return _affine(_standardise(x, (0, *range(2, x.ndim)), epsilon), *_by_channel(x, weight, bias))


def _pair(sizes: list[int]) -> list[int]:
    return sizes * 2 if len(sizes) == 1 else sizes


def _pool(
    out: Target,
    x: Any,
    start: Any,
    fold: Any,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
) -> Any:
    """Fold windows of the last two axes. The result's shape says how far `ceil_mode` lets them overhang."""
    edges = [
        (pad, (count - 1) * step + gap * (width - 1) + 1 - size - pad)
        for size, count, width, step, pad, gap in zip(x.shape[-2:], out.shape[-2:], kernel, stride, padding, dilation)
    ]
    edges = [(low, max(high, 0)) for low, high in edges]
    ones = [1] * (x.ndim - 2)
    start = numpy.array(start, x.dtype)
    return lax.reduce_window(
        x, start, fold, ones + kernel, ones + stride, [(0, 0)] * len(ones) + edges, None, ones + dilation
    )


@FAMILY.maps("max_pool2d_with_indices.default")
def _max_pool(
    out: Target,
    x: Any,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> Any:
    lowest = -math.inf if is_float(x.dtype) else jnp.iinfo(x.dtype).min
    return _pool(out, x, lowest, lax.max, *map(_pair, (kernel, stride or kernel, padding, dilation)))


@FAMILY.maps("avg_pool2d.default")
def _average_pool(
    out: Target,
    x: Any,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None,
) -> Any:
    kernel, stride, padding = map(_pair, (kernel, stride or kernel, padding))
    sums = _pool(out, widened(x), 0, lax.add, kernel, stride, padding, [1, 1])
    counts = []
    for size, count, width, step, pad in zip(x.shape[-2:], out.shape[-2:], kernel, stride, padding):
        starts = numpy.arange(count) * step - pad
        margin = pad if count_padding else 0
        counts.append(numpy.minimum(starts + width, size + margin) - numpy.maximum(starts, -margin))
    return sums / (divisor or numpy.outer(*counts).astype(sums.dtype))


@FAMILY.maps("_adaptive_avg_pool2d.default")
def _adaptive_average_pool(out: Target, x: Any, sizes: list[int]) -> Any:
    x = widened(x)
    for axis in (x.ndim - 2, x.ndim - 1):
        size, count = x.shape[axis], out.shape[axis]
        if size % count == 0:
            x = x.reshape(*x.shape[:axis], count, size // count, *x.shape[axis + 1 :]).mean(axis + 1)
        else:
            spans = [(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
            x = jnp.stack([lax.slice_in_dim(x, *span, axis=axis).mean(axis) for span in spans], axis)
    return x


def _spacing(size: int, count: int, factor: float | None, dtype: Any) -> Any:
    """Input pixels for one output pixel. Torch rounds it to the type that it computes in."""
    return numpy.array(1 / factor if factor else size / count, dtype)


@FAMILY.maps("upsample_nearest2d.vec")
def _resize_nearest(out: Target, x: Any, sizes: Any, factors: list[float] | None) -> Any:
    for axis in (-2, -1):
        size, count = x.shape[axis], out.shape[axis]
        factor = factors[axis] if factors and count not in (size, 2 * size) else None
        index = numpy.arange(count, dtype="float32") * _spacing(size, count, factor, "float32")
        x = jnp.take(x, index.astype("int32"), axis, mode="clip")
    return x


@FAMILY.maps("upsample_bilinear2d.vec")
def _resize_bilinear(out: Target, x: Any, sizes: Any, align_corners: bool, factors: list[float] | None) -> Any:
    if not is_float(x.dtype):
        raise Unmapped("an integer image")
    x = widened(x)
    for axis in (-2, -1):
        size, count = x.shape[axis], out.shape[axis]
        if size == count:
            continue
        if align_corners:
            position = numpy.linspace(0, size - 1, count)
        else:
            spacing = _spacing(size, count, factors[axis] if factors else None, x.dtype)
            position = numpy.maximum((numpy.arange(count) + 0.5) * spacing - 0.5, 0)
        index = position.astype("int32")
        share = (position - index).astype(x.dtype).reshape(-1, *[1] * (-1 - axis))
        before, after = (jnp.take(x, i, axis, mode="clip") for i in (index, index + 1))
        x = before * (1 - share) + after * share
    return x
