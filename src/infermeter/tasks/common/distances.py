"""Measures how far one side's raw outputs lie from another's."""

from __future__ import annotations

from typing import Any

import numpy

#: The relative error of an output that is NaN, and the largest that is reported.
_BROKEN = 10.0
#: A value this far below zero may be a mask. The mildest mask in use is -10,000.
_MIN_MASK_MAGNITUDE = 8192
#: It is one only if it is this many times as large as every other value.
_MASK_GAP = 100


def relative_error(
    our_arrays: list[Any], our_values: list[Any], their_arrays: list[Any], their_values: list[Any]
) -> float | None:
    """Return the relative error of an output's worst part, or None if the outputs have different shapes."""
    if [array.squeeze().shape for array in our_arrays] != [array.squeeze().shape for array in their_arrays]:
        return None
    # An export returns no plain values, so they count only where both sides have some.
    if our_values and their_values and len(our_values) != len(their_values):
        return None
    errors = list(map(_array_error, our_arrays, their_arrays))
    number_pairs = []
    for pair in zip(our_values, their_values):
        are_numbers = all(isinstance(value, (int, float)) for value in pair)
        if are_numbers and any(isinstance(value, float) for value in pair):
            number_pairs.append(pair)
        else:
            errors.append(float(pair[0] != pair[1]))
    if number_pairs:
        errors.append(_array_error(*numpy.array(number_pairs, "float64").T))
    return max(errors)


def _array_error(ours: Any, theirs: Any) -> float:
    """Return the relative error of two arrays. For integers it is the share that differ."""
    if ours.dtype.kind not in "fc" and theirs.dtype.kind not in "fc":
        return float((ours.ravel() != theirs.ravel()).sum() / max(1, ours.size))
    ours, theirs = (array.ravel().astype(numpy.result_type(array, "float64")) for array in (ours, theirs))
    is_finite = numpy.isfinite(ours) & numpy.isfinite(theirs)
    if not numpy.array_equal(ours[~is_finite], theirs[~is_finite], equal_nan=True):
        return _BROKEN
    # One mask, such as -1e9 among logits, would outweigh any error in the rest. So masks are measured apart.
    is_mask = is_finite & (ours.real <= -_MIN_MASK_MAGNITUDE)
    if is_mask.any() and abs(ours[is_finite & ~is_mask]).max(initial=0) * _MASK_GAP > abs(ours[is_mask]).min():
        is_mask[:] = False
    errors = []
    with numpy.errstate(all="ignore"):
        for part in (is_mask, is_finite & ~is_mask):
            error = numpy.linalg.norm(ours[part] - theirs[part]) / (numpy.linalg.norm(ours[part]) or 1.0)
            errors.append(float(numpy.fmin(error, _BROKEN)))
    return max(errors)
