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
    """Shift and scale `x` to a mean of 0 and a variance of 1 over these axes, in at least float32."""
    centred = widened(x) - jnp.mean(widened(x), axes, keepdims=True)
    return centred * lax.rsqrt(jnp.mean(centred * centred, axes, keepdims=True) + epsilon)


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    """Return `x * weight + bias`, leaving out whichever of the two is None."""
    if weight is not None:
        x = x * widened(weight)
    if bias is not None:
        x = x + widened(bias)
    return x


def _by_channel(x: Any, *vectors: Any) -> list[Any]:
    """Reshape vectors of one value a channel so that they broadcast along axis 1 of `x`. None stays None."""
    spatial_ones = [1] * (x.ndim - 2)
    return [None if vector is None else widened(vector).reshape(-1, *spatial_ones) for vector in vectors]


@FAMILY.implements("native_layer_norm.default")
def _layer_norm(out: Target, x: Any, shape: list[int], weight: Any, bias: Any, epsilon: float) -> Any:
    """Apply layer normalisation over the last axes, as many as `shape` has."""
    last_axes = tuple(range(-len(shape), 0))
    return _affine(_standardise(x, last_axes, epsilon), weight, bias)


@FAMILY.implements("native_group_norm.default")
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
    """Apply group normalisation: standardise each group of channels of each sample, then scale and shift."""
    grouped = x.reshape(batch, groups, -1)
    standardised = _standardise(grouped, (2,), epsilon).reshape(x.shape)
    return _affine(standardised, *_by_channel(x, weight, bias))


@FAMILY.implements("_native_batch_norm_legit_no_training.default")
def _batch_norm(
    out: Target, x: Any, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, epsilon: float
) -> Any:
    """Apply batch normalisation as in inference, with the stored mean and variance of each channel."""
    weight, bias, mean, variance = _by_channel(x, weight, bias, mean, variance)
    centred = widened(x) - mean
    scale = _affine(lax.rsqrt(variance + epsilon), weight, bias=None)
    return _affine(centred * scale, weight=None, bias=bias)


@FAMILY.implements("_native_batch_norm_legit.no_stats")
def _instance_norm(out: Target, x: Any, weight: Any, bias: Any, training: bool, momentum: float, epsilon: float) -> Any:
    """Normalise each channel by its own statistics. Torch expresses instance normalisation in this way."""
    all_but_channel_axis = (0, *range(2, x.ndim))
    return _affine(_standardise(x, all_but_channel_axis, epsilon), *_by_channel(x, weight, bias))


def _pair(sizes: list[int]) -> list[int]:
    """Return a size for each of two axes, where torch may give one size for both."""
    return sizes * 2 if len(sizes) == 1 else sizes


def _pool(
    out: Target,
    x: Any,
    initial_value: Any,
    combine: Any,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
) -> Any:
    """Reduce each window over the last two axes with `combine`, starting from `initial_value`.

    The result's shape says how far `ceil_mode` lets the last window overhang.
    """
    leading_ones = [1] * (x.ndim - 2)
    edge_padding = [(0, 0)] * len(leading_ones)
    for axis in (-2, -1):
        window_extent = dilation[axis] * (kernel[axis] - 1) + 1
        last_window_end = (out.shape[axis] - 1) * stride[axis] + window_extent - padding[axis]
        overhang = max(last_window_end - x.shape[axis], 0)
        edge_padding.append((padding[axis], overhang))
    return lax.reduce_window(
        x,
        numpy.array(initial_value, x.dtype),
        combine,
        window_dimensions=leading_ones + kernel,
        window_strides=leading_ones + stride,
        padding=edge_padding,
        window_dilation=leading_ones + dilation,
    )


@FAMILY.implements("max_pool2d_with_indices.default")
def _max_pool(
    out: Target,
    x: Any,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> Any:
    """Return the maximum of each window over the last two axes. Torch's second result, the indices, is not made."""
    lowest = -math.inf if is_float(x.dtype) else jnp.iinfo(x.dtype).min
    kernel, stride, padding, dilation = map(_pair, (kernel, stride or kernel, padding, dilation))
    return _pool(out, x, lowest, lax.max, kernel, stride, padding, dilation)


@FAMILY.implements("avg_pool2d.default")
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
    """Return the mean of each window over the last two axes, or its sum over `divisor` if that is given."""
    kernel, stride, padding = map(_pair, (kernel, stride or kernel, padding))
    sums = _pool(out, widened(x), 0, lax.add, kernel, stride, padding, dilation=[1, 1])
    if divisor:
        return sums / divisor
    window_lengths = []
    for axis in (-2, -1):
        starts = numpy.arange(out.shape[axis]) * stride[axis] - padding[axis]
        counted_margin = padding[axis] if count_padding else 0
        ends = numpy.minimum(starts + kernel[axis], x.shape[axis] + counted_margin)
        window_lengths.append(ends - numpy.maximum(starts, -counted_margin))
    return sums / numpy.outer(*window_lengths).astype(sums.dtype)


@FAMILY.implements("_adaptive_avg_pool2d.default")
def _adaptive_average_pool(out: Target, x: Any, sizes: list[int]) -> Any:
    """Average over the last two axes, in windows that are sized to give the result's shape."""
    x = widened(x)
    for axis in (x.ndim - 2, x.ndim - 1):
        input_size = x.shape[axis]
        output_size = out.shape[axis]
        if input_size % output_size == 0:
            windows = x.reshape(*x.shape[:axis], output_size, input_size // output_size, *x.shape[axis + 1 :])
            x = windows.mean(axis + 1)
            continue
        means = []
        for position in range(output_size):
            start = position * input_size // output_size
            end = math.ceil((position + 1) * input_size / output_size)
            means.append(lax.slice_in_dim(x, start, end, axis=axis).mean(axis))
        x = jnp.stack(means, axis)
    return x


def _pixel_spacing(input_size: int, output_size: int, factor: float | None, dtype: Any) -> Any:
    """Return how many input pixels one output pixel spans, rounded to the type that torch computes it in."""
    spacing = 1 / factor if factor else input_size / output_size
    return numpy.array(spacing, dtype)


@FAMILY.implements("upsample_nearest2d.vec")
def _resize_nearest(out: Target, x: Any, sizes: Any, factors: list[float] | None) -> Any:
    """Resize the last two axes to the result's shape by taking the nearest pixel, as torch rounds it."""
    for axis in (-2, -1):
        input_size = x.shape[axis]
        output_size = out.shape[axis]
        # Torch ignores the factor where the size stays the same or doubles.
        factor = factors[axis] if factors and output_size not in (input_size, 2 * input_size) else None
        spacing = _pixel_spacing(input_size, output_size, factor, "float32")
        positions = numpy.arange(output_size, dtype="float32") * spacing
        x = jnp.take(x, positions.astype("int32"), axis, mode="clip")
    return x


@FAMILY.implements("upsample_bilinear2d.vec")
def _resize_bilinear(out: Target, x: Any, sizes: Any, align_corners: bool, factors: list[float] | None) -> Any:
    """Resize the last two axes to the result's shape by linear interpolation along each in turn."""
    if not is_float(x.dtype):
        raise Unmapped("an integer image")
    x = widened(x)
    for axis in (-2, -1):
        input_size = x.shape[axis]
        output_size = out.shape[axis]
        if input_size == output_size:
            continue
        if align_corners:
            positions = numpy.linspace(0, input_size - 1, output_size)
        else:
            factor = factors[axis] if factors else None
            spacing = _pixel_spacing(input_size, output_size, factor, x.dtype)
            positions = numpy.maximum((numpy.arange(output_size) + 0.5) * spacing - 0.5, 0)
        lower_index = positions.astype("int32")
        trailing_ones = [1] * (-1 - axis)
        upper_weight = (positions - lower_index).astype(x.dtype).reshape(-1, *trailing_ones)
        lower_pixels = jnp.take(x, lower_index, axis, mode="clip")
        upper_pixels = jnp.take(x, lower_index + 1, axis, mode="clip")
        x = lower_pixels * (1 - upper_weight) + upper_pixels * upper_weight
    return x
