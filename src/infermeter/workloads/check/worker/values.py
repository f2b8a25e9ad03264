"""Gives a problem's inputs other values: other signs, other magnitudes, or a change in one part.

Each new value is a function of the old one, and a zero stays a zero. So a symmetric or a triangular matrix stays one.
"""

from __future__ import annotations

from typing import Any

import numpy

from infermeter.workloads.check import messages as m
from infermeter.workloads.check.domain import Domain
from infermeter.workloads.check.precision import EPSILON
from infermeter.workloads.check.worker.arrays import HostArray

#: The standard deviation of each kind of signed values. At 100, an exponential overflows in float32.
_DEVIATIONS = {m.SIGNED: 1.0, m.OTHER_WEIGHTS: 1.0, m.NEGATIVE: 1.0, m.MEDIUM: 8.0, m.LARGE: 100.0, m.SMALL: 0.001}
MAGNITUDES = (m.MEDIUM, m.LARGE, m.SMALL)
_SAMPLE_LENGTH = 50_000
#: An array with no more distinct values than this holds labels or a mask.
_MAX_LABEL_VALUES = 3
#: Values are shifted by this share of their range where a problem's generator ignores the seed.
_SHIFT_SHARE = 0.37
#: Uniform numbers within this bound have a standard deviation of 1.
_UNIFORM_BOUND = 3**0.5


def _sample(array: HostArray) -> Any:
    """Return some of an array's values from all over it, in float64."""
    flat = array.values.reshape(-1)
    step = max(1, flat.size // _SAMPLE_LENGTH) | 1
    return flat[::step].astype(numpy.float64)


def can_vary(array: HostArray) -> bool:
    """Return whether an input may get other values. Indices, masks, labels, scalars and probabilities may not."""
    if array.dtype not in EPSILON or array.values.size < 2:
        return False
    sample = _sample(array)
    if not numpy.isfinite(sample).all() or not sample.any():
        return False
    distinct = numpy.unique(sample)
    if distinct.size <= _MAX_LABEL_VALUES and (distinct == distinct.round()).all():
        return False
    if sample.min() < 0:
        return True
    rows = array.values.reshape(-1, array.values.shape[-1])[:8]
    return not numpy.allclose(rows.sum(axis=1, dtype=numpy.float64), 1.0, atol=max(1e-4, EPSILON[array.dtype]))


def vary(array: HostArray, kind: str) -> HostArray:
    """Return an input that `can_vary` with this kind of values."""
    values = array.values
    if kind == m.PARTLY_CHANGED:
        changed = values.copy()
        changed[tuple(slice(length // 3, 2 * length // 3 + 1) for length in values.shape)] *= 0.5
        return array.with_values(changed)
    sample = _sample(array)
    sample = sample[sample != 0]
    if kind == m.FRESH:
        low, span = float(sample.min()), float(numpy.ptp(sample))
        changed = low + (values - low + _SHIFT_SHARE * span) % span if span else values * _SHIFT_SHARE
    else:
        deviation = float(sample.std())
        centre = float(sample.mean()) if deviation else 0.0
        changed = values - centre
        changed *= _DEVIATIONS[kind] / (deviation or abs(float(sample[0])))
        if kind == m.NEGATIVE:
            changed = -numpy.abs(changed, out=changed)
    changed[values == 0] = 0
    return array.with_values(changed)


def scale(array: HostArray, kind: str) -> HostArray:
    """Return an input that `can_vary` with the magnitude of this kind of values, and with its own signs."""
    magnitude = float(numpy.sqrt(numpy.square(_sample(array)).mean()))
    return array.with_values(array.values * (_DEVIATIONS[kind] / magnitude))


def within(array: HostArray, domain: Domain) -> HostArray | None:
    """Return an input with its range squeezed into the domain, or None if it lies wholly outside."""
    if domain.low == -numpy.inf and domain.high == numpy.inf:
        return array
    low, high = float(array.values.min()), float(array.values.max())
    new_low, new_high = max(low, domain.low), min(high, domain.high)
    if (new_low, new_high) == (low, high):
        return array
    if new_low >= new_high:
        return None
    squeezed = (array.values - low) * ((new_high - new_low) / (high - low)) + new_low
    if domain.low <= 0 <= domain.high:
        squeezed[array.values == 0] = 0
    return array.with_values(squeezed.clip(new_low, new_high))


def nudged(array: HostArray, step: float, seed: int) -> HostArray:
    """Return a floating input in float64, with each value moved up or down at random, by about this share."""
    if not array.is_floating:
        return array
    # Sizes differ as well as directions, so that two equal values always part.
    shares = numpy.random.default_rng(seed).uniform(-_UNIFORM_BOUND, _UNIFORM_BOUND, array.values.shape)
    values = numpy.asarray(1 + step * shares)
    values *= array.values
    return HostArray(values, array.dtype, array.strides)
