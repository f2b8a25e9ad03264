"""Derives how far an output may lie from the truth, and measures how far it does.

The truth is the reference's output in float64. The usual error is the largest of three: the reference's own error, the
rounding of the output, and how much the output moves when the input is rounded. A candidate may have a multiple of it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy

from infermeter.core.spec.messages import UNLIKE
from infermeter.workloads.check.precision import (
    ALLOWED_MULTIPLE,
    EPSILON,
    LARGEST_ERROR_ALLOWANCE,
    LOWER_PRECISION_MULTIPLE,
    coarser_than,
    coarsest,
)
from infermeter.workloads.check.worker.arrays import HostArray

#: Rounding a number moves it by about this share of epsilon, as a root mean square, and by twice that at most.
_ROUNDING = 0.25
#: Below these, numbers lose their precision, and many kernels flush them to zero.
_SMALLEST_NUMBER = {"float64": 1e-300, "float16": 6e-8}
_SMALLEST_FLOAT32 = 1e-37
#: The root mean square of fewer errors than this is too unsteady to be held to a limit of its own.
MIN_ELEMENTS_FOR_MEAN = 64
#: The error that the reference gathers over a long sum does not grow in step with a lower precision.
_OWN_ERROR_SHARE_OF_ROUNDING = 1 / 8
#: A lower precision spreads its errors. If the largest stands out this many times more than usual, it is a mistake.
_MAX_CONCENTRATION = 10.0
#: An element that moves by this many times the nudge of the input, and in one direction only, lies at a jump.
_JUMP_FACTOR = 10.0
_CHUNK_ELEMENTS = 1 << 17


class Spread(NamedTuple):
    """The size of many numbers: their root mean square, and the largest magnitude."""

    mean: float = 0.0
    largest: float = 0.0

    def times(self, factor: float) -> Spread:
        """Return both figures multiplied by a factor."""
        return Spread(self.mean * factor, self.largest * factor)

    def at_least(self, *others: Spread) -> Spread:
        """Return the larger of each figure."""
        spreads = (self, *others)
        return Spread(max(spread.mean for spread in spreads), max(spread.largest for spread in spreads))


def spread_of(values: Any, subtracted: Any = None, ignored: Any = None) -> Spread:
    """Return the size of an array, or of its difference from another, without the elements that a mask ignores."""
    flat = values.reshape(-1)
    squares = largest = 0.0
    for start in range(0, flat.size, _CHUNK_ELEMENTS):
        part = slice(start, start + _CHUNK_ELEMENTS)
        chunk = flat[part].astype(numpy.float64)
        if subtracted is not None:
            with numpy.errstate(invalid="ignore"):
                chunk -= subtracted.reshape(-1)[part]
        if ignored is not None:
            chunk[ignored.reshape(-1)[part]] = 0
        chunk_largest = float(numpy.abs(chunk, out=chunk).max())
        if not math.isfinite(chunk_largest):
            return Spread(math.inf, math.inf)
        largest = max(largest, chunk_largest)
        squares += float(numpy.einsum("i,i", chunk, chunk))
    return Spread(math.sqrt(squares / max(1, flat.size)), largest)


@dataclass(frozen=True)
class Expected:
    """One output of the reference, with what is needed to judge a candidate's."""

    path: str
    #: The truth, under the name of the dtype that the reference returns.
    truth: HostArray
    #: The precision that the reference computes this output in.
    precision: str = "float32"
    size: Spread = Spread()
    own_error: Spread = Spread()
    #: What rounding the input or the output to that precision costs.
    rounding_error: Spread = Spread()
    #: The elements that are not measured: infinities, and those at a jump, such as a tie in an `argmax`.
    ignored: Any = None

    @property
    def usual_error(self) -> Spread:
        """Return the error that any sound computation in the reference's precision may have."""
        return self.own_error.at_least(self.rounding_error)

    def limit(self, precision: str | None = None, tolerance: float | None = None) -> Spread:
        """Return the error that is allowed: by the user's tolerance, or else at this precision or the reference's."""
        if tolerance:
            return self.size.times(tolerance).at_least(self.rounding_error)
        limit = self.usual_error.times(ALLOWED_MULTIPLE[self.precision])
        if precision and EPSILON[precision] > EPSILON[self.precision]:
            rounding = self.rounding_error.at_least(self.own_error.times(_OWN_ERROR_SHARE_OF_ROUNDING))
            limit = limit.at_least(
                rounding.times(LOWER_PRECISION_MULTIPLE * EPSILON[precision] / EPSILON[self.precision])
            )
        return Spread(limit.mean, limit.largest * LARGEST_ERROR_ALLOWANCE)

    def error_of(self, values: Any) -> Spread:
        """Return how far a candidate's values of the same shape lie from the truth. It is infinite for a stray NaN."""
        truth = self.truth.values
        if self.ignored is not None and self.truth.is_floating:
            is_infinite = numpy.isinf(truth)
            if (values[is_infinite] != truth[is_infinite]).any() or numpy.isnan(values).any():
                return Spread(math.inf, math.inf)
        if self.truth.is_floating:
            return spread_of(values, truth, self.ignored)
        return spread_of(values != truth, ignored=self.ignored)

    def allows(self, error: Spread, precision: str | None = None, tolerance: float | None = None) -> bool:
        """Return whether an error is within the limit. Whole numbers must be exact."""
        if not self.truth.is_floating:
            return not error.largest
        limit = self.limit(precision, tolerance)
        has_few_elements = self.truth.values.size < MIN_ELEMENTS_FOR_MEAN
        return error.largest <= limit.largest and (has_few_elements or error.mean <= limit.mean)

    def multiple(self, error: Spread) -> float:
        """Return an error as a multiple of the usual one."""
        if not self.truth.is_floating:
            return UNLIKE if error.largest else 0.0
        usual = self.usual_error
        return min(UNLIKE, max(error.mean / usual.mean, error.largest / usual.largest))

    def relative(self, error: Spread) -> float:
        """Return the norm of an error over the norm of the truth."""
        return min(UNLIKE, error.mean / self.size.mean) if self.size.mean else 0.0

    def precision_explaining(self, error: Spread) -> str:
        """Return the finest lower precision that would have such an error, or nothing if none would."""
        if not self.truth.is_floating:
            return ""
        usual = self.usual_error
        if error.largest / error.mean > _MAX_CONCENTRATION * usual.largest / usual.mean:
            return ""
        return next((name for name in coarser_than(self.precision) if self.allows(error, name)), "")


def nudge_step(precision: str) -> float:
    """Return the share by which inputs are nudged. It is large enough to reach any jump that rounding could reach."""
    return EPSILON[precision] * (32 if EPSILON[precision] <= EPSILON["float32"] else 1)


def derive_expected(
    path: str,
    output: HostArray,
    exact: Any,
    nudged_pairs: Sequence[tuple[Any, Any]],
    arithmetic: str,
    of_own_input: Expected | None,
) -> Expected:
    """Return what a candidate's output is held to, given the reference's output and its `exact` values in float64.

    Each of `nudged_pairs` holds the exact values for an input that was nudged one way, and the opposite way.
    """
    if not output.is_floating:
        ignored = output.values != exact
        for up, down in nudged_pairs:
            ignored = ignored | (up != exact) | (down != exact)
        return Expected(path, output, size=Spread(1.0, 1.0), ignored=_if_any(ignored))

    precision = coarsest([arithmetic, output.dtype])
    step = nudge_step(arithmetic)
    ignored = _if_any(~numpy.isfinite(exact))
    size = spread_of(exact, ignored=ignored)
    for up, down in nudged_pairs:
        jumps = _if_any(_jumps(exact, up, down, _JUMP_FACTOR * step * size.mean))
        if jumps is not None:
            ignored = jumps if ignored is None else ignored | jumps
    epsilon = EPSILON[precision]
    smallest = _SMALLEST_NUMBER.get(precision, _SMALLEST_FLOAT32)
    rounding = Spread(_ROUNDING * epsilon * size.mean, 2 * _ROUNDING * epsilon * size.largest).at_least(
        Spread(smallest, smallest),
        *(
            spread_of(up, down, ignored).times(_ROUNDING * EPSILON[arithmetic] / (2 * step))
            for up, down in nudged_pairs
        ),
    )
    if of_own_input:
        # Sound formulas, such as tanh from exp, are as exact on small values as on usual ones, and no more so.
        rounding = rounding.at_least(of_own_input.rounding_error)
    own_error = spread_of(output.values, exact, ignored)
    return Expected(path, output.with_values(exact), precision, size, own_error, rounding, ignored)


def _jumps(exact: Any, up: Any, down: Any, least_jump: float) -> Any:
    """Return a mask of the elements at which the output is not smooth, as opposite nudges do not cancel there."""
    with numpy.errstate(invalid="ignore"):
        curvature = numpy.asarray(up + down)
        curvature -= exact
        curvature -= exact
        numpy.abs(curvature, out=curvature)
        jumps = numpy.asarray(~(curvature <= least_jump))  # this holds for NaN too
        jumps[jumps] = ~(curvature[jumps] <= numpy.abs(up[jumps] - down[jumps]) / 4)
    return jumps


def _if_any(mask: Any) -> Any:
    """Return a mask as an array, or None if it is false everywhere."""
    return numpy.asarray(mask) if mask.any() else None


def change_between(before: Expected, after: Expected) -> float:
    """Return how far two true outputs lie apart, as a multiple of what a candidate may be off by."""
    if before.truth.values.shape != after.truth.values.shape:
        return UNLIKE
    masks = [expected.ignored for expected in (before, after) if expected.ignored is not None]
    ignored = numpy.asarray(numpy.logical_or.reduce(masks)) if masks else None
    distance = spread_of(after.truth.values, before.truth.values, ignored)
    if not after.truth.is_floating:
        return UNLIKE if distance.largest else 0.0
    return min(UNLIKE, distance.mean / max(before.limit().mean, after.limit().mean))
