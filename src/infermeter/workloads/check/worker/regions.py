"""Puts into words where an output is wrong, as in `in the last 40 columns`."""

from __future__ import annotations

from typing import Any

import numpy

from infermeter.core.text.digits import count_of

#: Some rows or columns are the worst if their errors are this many times those of all the others.
_STANDING_OUT = 2.0
_MAX_LISTED_INDICES = 4
_NEARLY_ALL = 0.95


def where_wrong(is_wrong: Any, errors: Any = None) -> str:
    """Return where a mask is set. If that is all over, the relative `errors` may show where it is worst."""
    if is_wrong.size == 1:
        return ""
    if not is_wrong.any():
        return "by a little all over"
    parts = [_along_axis(is_wrong.any(axis=others), axis, is_wrong.ndim) for axis, others in _axes(is_wrong)]
    count = int(is_wrong.sum())
    if any(parts) and count > 1:
        return "in " + ", ".join(filter(None, parts))
    if errors is not None and count > 1 and (worst := _worst_region(errors)):
        return f"most of all in {worst}"
    if count >= _NEARLY_ALL * is_wrong.size:
        return "everywhere"
    first = [int(index) for index in numpy.unravel_index(int(is_wrong.argmax()), is_wrong.shape)]
    return f"at {first}" if count == 1 else f"in {count:,} of {is_wrong.size:,} elements, the first at {first}"


def _axes(array: Any) -> list[tuple[int, tuple[int, ...]]]:
    """Return each axis of an array with all its other axes."""
    return [(axis, tuple(other for other in range(array.ndim) if other != axis)) for axis in range(array.ndim)]


def _worst_region(errors: Any) -> str:
    """Return the rows or columns whose errors are far above those of all the others, if there are such."""
    for axis, others in _axes(errors):
        profile = errors.mean(axis=others, dtype=numpy.float64)
        ordered = numpy.sort(profile)
        is_gap = ordered[1:] > _STANDING_OUT * ordered[:-1]
        if is_gap.any():
            lowest_of_worst = ordered[1:][is_gap][-1]
            if words := _along_axis(profile >= lowest_of_worst, axis, errors.ndim):
                return words
    return ""


def _along_axis(is_wrong: Any, axis: int, rank: int) -> str:
    """Return which places along one axis are wrong, if they form a pattern and are not all of them."""
    (indices,) = is_wrong.nonzero()
    count, length = len(indices), len(is_wrong)
    if count in (0, length):
        return ""
    noun, suffix = _noun_for(axis, rank)
    first, last = int(indices[0]), int(indices[-1])
    is_contiguous = last - first + 1 == count
    if is_contiguous and (last == length - 1 or first == 0):
        end = "first" if first == 0 else "last"
        return f"the {end} {noun if count == 1 else count_of(count, noun)}{suffix}"
    if count == 1:
        return f"{noun} {first}{suffix}"
    if is_contiguous:
        return f"{noun}s {first} to {last}{suffix}"
    steps = set(numpy.diff(indices).tolist())
    if len(steps) == 1 and count > _MAX_LISTED_INDICES:
        return f"one {noun} in {steps.pop()}{suffix}, from {first}"
    return ""


def _noun_for(axis: int, rank: int) -> tuple[str, str]:
    """Return the word for one place along an axis, and the words that must follow it to name the axis."""
    if rank == 1:
        return "element", ""
    if axis == rank - 1:
        return "column", ""
    if axis == rank - 2:
        return "row", ""
    return "position", f" of axis {axis}"
