"""Measures how far one saved array lies from another."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from infermeter.core.analysis.output_files import SavedArray
from infermeter.core.exchange.sketches import ELEMENT_TOLERANCE_FACTOR, MIN_MASK_MAGNITUDE

#: A mask is at least this many times as large as every other element.
_MASK_GAP_FACTOR = 100
#: Up to this many of Python's numbers are a record, such as (count, loss), in which a large one says nothing of the
#: others' rounding.
_MAX_RECORD_LENGTH = 16
#: Rounding touches all elements alike, so one whose error is this many times that of the rest has another cause.
_ISOLATED_ERROR_FACTOR = 100


@dataclass(frozen=True)
class Difference:
    """How far two outputs lie apart."""

    #: Why they do not agree. It is empty where they do.
    cause: str = ""
    relative_error: float | None = None
    absolute_error: float | None = None
    tolerance: float | None = None
    #: Words on a few elements that are within their own limit, but far more wrong than the rest, with a remedy.
    isolated_errors: str = ""


@dataclass(frozen=True)
class _ElementSummary:
    """The errors of an array's elements, each relative to its own size plus that of a typical element."""

    largest: float
    #: How many are above the tolerance, and the root mean square of all the others.
    count_above: int
    usual: float


def measure_difference(
    name: str, expected: SavedArray, actual: SavedArray, tolerance: float, min_norm: float
) -> Difference:
    """Return the errors of `actual` against `expected`, with a cause if they are beyond the tolerance.

    The relative error is the norm of the difference over the norm of `expected`, or over `min_norm` if that is larger.
    Masks are compared one by one, since a single mask would outweigh any error in the other elements.
    """
    import numpy

    try:
        with numpy.errstate(all="ignore"):
            mask_level = _mask_level(expected)
            norm, error_norm, largest_error = _norms(expected, actual, mask_level)
            norm = max(norm, min_norm)
            typical = _typical_magnitude(expected, actual, norm)
            elements = _summarise_elements(_element_errors(expected, actual, mask_level), typical, tolerance)
            mask_relative, mask_absolute = _mask_errors(expected, actual, mask_level)
    except FloatingPointError:
        return Difference(f"{name} has NaN or infinity in other places", tolerance=tolerance)
    except TypeError:
        return Difference(f"{name} is not the same, and errors in {actual.dtype} cannot be measured")

    absolute = float(max(largest_error, mask_absolute))
    relative = float(max(error_norm / norm if norm else error_norm, mask_relative))
    if not math.isfinite(relative + absolute):
        return Difference(f"{name} differs by more than a float holds", tolerance=tolerance)
    cause = isolated_errors = ""
    if relative > tolerance:
        cause = f"{name} has a relative error of {relative:.1e}, and the tolerance is {tolerance:g}"
    elif norm and elements.largest > ELEMENT_TOLERANCE_FACTOR * tolerance:
        cause = f"some elements of {name} are off by up to {absolute:.2g}"
    elif norm and elements.count_above and elements.largest > _ISOLATED_ERROR_FACTOR * elements.usual:
        isolated_errors = (
            f"in {elements.count_above:,} of {expected.size:,} elements, {name} has a relative error of up to "
            f"{elements.largest:.1e}, which is far more than in the others. "
            f"If that is expected, give --tolerance {2 * elements.largest:.1g}"
        )
    return Difference(cause, relative, absolute, tolerance, isolated_errors)


def _summarise_elements(chunks: Iterator[tuple[Any, Any]], typical: float, tolerance: float) -> _ElementSummary:
    """Return the largest and the usual error of single elements, from chunks of their magnitudes and their errors."""
    largest = usual_squares = 0.0
    count_above = usual_count = 0
    for magnitudes, errors in chunks:
        # A zero on both sides, as after a ReLU, has not been rounded, and would make the usual error look smaller.
        is_counted = (magnitudes > 0) | (errors > 0)
        shares = errors[is_counted] / (magnitudes[is_counted] + typical)
        usual_shares = shares[shares <= tolerance]
        largest = max(largest, float(shares.max(initial=0.0)))
        count_above += shares.size - usual_shares.size
        usual_count += usual_shares.size
        usual_squares += float((usual_shares**2).sum())
    usual = math.sqrt(usual_squares / usual_count) if usual_count else 0.0
    return _ElementSummary(largest, count_above, usual)


def _element_errors(
    expected: SavedArray, actual: SavedArray, mask_level: float, of_masks: bool = False
) -> Iterator[tuple[Any, Any]]:
    """Yield, chunk by chunk, the magnitudes of the finite expected elements and their absolute errors.

    It covers the elements below `mask_level`, or with `of_masks` the others. It raises `FloatingPointError` unless
    both arrays have the same NaNs and infinities in the same places.
    """
    import numpy

    for expected_values, actual_values in zip(expected.chunks(), actual.chunks()):
        is_finite = numpy.isfinite(expected_values) & numpy.isfinite(actual_values)
        if not numpy.array_equal(expected_values[~is_finite], actual_values[~is_finite], equal_nan=True):
            raise FloatingPointError
        magnitudes = numpy.abs(expected_values)
        is_mask = magnitudes >= mask_level
        selected = is_finite & (is_mask if of_masks else ~is_mask)
        yield magnitudes[selected], numpy.abs(actual_values[selected] - expected_values[selected])


def _norms(expected: SavedArray, actual: SavedArray, mask_level: float) -> tuple[float, float, float]:
    """Return the norm of `expected`, the norm of the errors, and the largest error. Masks are left out of each."""
    squares = squared_errors = largest_error = 0.0
    for magnitudes, errors in _element_errors(expected, actual, mask_level):
        squares += (magnitudes**2).sum()
        squared_errors += (errors**2).sum()
        largest_error = max(largest_error, errors.max(initial=0.0))
    return math.sqrt(squares), math.sqrt(squared_errors), largest_error


def _mask_errors(expected: SavedArray, actual: SavedArray, mask_level: float) -> tuple[float, float]:
    """Return the largest relative error and the largest absolute error of any mask, or zeros if there is no mask."""
    relative = absolute = 0.0
    if mask_level < math.inf:
        for magnitudes, errors in _element_errors(expected, actual, mask_level, of_masks=True):
            relative = max(relative, (errors / magnitudes).max(initial=0.0))
            absolute = max(absolute, errors.max(initial=0.0))
    return relative, absolute


def _typical_magnitude(expected: SavedArray, actual: SavedArray, norm: float) -> float:
    """Return the size of a typical element, which sets how much error an element near zero may have.

    It is the root mean square. For Python's own numbers it is capped, so that one large number hides no error.
    """
    import numpy

    root_mean_square = norm / math.sqrt(expected.size or 1)
    if "float" not in (expected.dtype, actual.dtype):
        return root_mean_square
    if expected.size <= _MAX_RECORD_LENGTH:
        return min(root_mean_square, 1.0)
    median_magnitude = float(numpy.nanmedian(numpy.abs(next(expected.chunks()))))
    return min(root_mean_square, max(1.0, median_magnitude))


def _mask_level(array: SavedArray) -> float:
    """Return the magnitude from which an array's elements are masks, or infinity if it has none.

    Masks, such as -1e9, are negative, alike, and far larger than all the other elements.
    """
    import numpy

    def largest_below(limit: float, signed: bool = False) -> float:
        chunks = (values.real if signed else numpy.abs(values) for values in array.chunks())
        return max((float(values[values < limit].max(initial=-1.0)) for values in chunks), default=-1.0)

    level = math.inf
    largest = largest_below(math.inf)
    while largest >= MIN_MASK_MAGNITUDE and "complex" not in array.dtype:
        next_largest = largest_below(largest / 2)
        has_gap = 0 <= next_largest <= largest / _MASK_GAP_FACTOR
        if not has_gap or largest_below(math.inf, signed=True) > next_largest:
            break
        level = largest / 2
        largest = next_largest
    return level


def integers_differ(
    expected: SavedArray, actual: SavedArray, expected_marks: SavedArray | None, actual_marks: SavedArray | None
) -> bool:
    """Return whether two arrays differ in any place where both hold an integer.

    The marks say which elements of a list of Python's numbers are integers.
    """
    if (expected.is_float and not expected_marks) or (actual.is_float and not actual_marks):
        return False
    chunks = zip(
        expected.chunks(widen=False),
        actual.chunks(widen=False),
        expected_marks.chunks(widen=False) if expected_marks else repeat(True),
        actual_marks.chunks(widen=False) if actual_marks else repeat(True),
    )
    return any(
        ((expected_values != actual_values) & expected_is_integer & actual_is_integer).any()
        for expected_values, actual_values, expected_is_integer, actual_is_integer in chunks
    )
