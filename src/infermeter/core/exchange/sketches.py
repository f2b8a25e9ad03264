"""Takes a small sample of a call's output, to tell whether later calls on the same input still give it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from infermeter.core.exchange.tensors import is_numeric_tensor, is_tensor, is_torch_tensor, output_parts
from infermeter.core.spec.messages import UNLIKE

#: Between timed calls only this many elements of each array are read, so that the caches stay as they were.
MAX_ELEMENTS_BETWEEN_CALLS = 2048
#: One wrong element hardly moves a norm, so each element is also held to this many times the tolerance.
ELEMENT_TOLERANCE_FACTOR = 10
#: A smaller magnitude than this is no mask. The mildest mask in use is -10,000.
MIN_MASK_MAGNITUDE = 8192


@dataclass(frozen=True)
class Sketch:
    """A sample of an output that is small enough to keep, and to compare with the sample of another."""

    #: The paths and shapes of the output's parts, with its texts and integers.
    exact: list[Any]
    #: Python's own floats, and evenly spaced elements of each array.
    floats: list[float]
    arrays: list[Any]

    @classmethod
    def of(cls, output: Any, max_elements: int = MAX_ELEMENTS_BETWEEN_CALLS) -> Sketch:
        """Return the sketch of an output, with at most `max_elements` of each of its arrays."""
        exact: list[Any] = []
        floats = []
        arrays = []
        for path, value in sorted(output_parts(output), key=lambda part: part[0]):
            if is_numeric_tensor(value):
                exact.append((path, tuple(value.shape)))
                arrays.append(_thinned(value, max_elements))
            elif isinstance(value, (float, complex)):
                exact.append(path)
                floats += [value.real, value.imag]
            elif is_tensor(value):
                exact.append((path, repr(value.tolist())))
            elif isinstance(value, (set, bytearray)):
                exact.append((path, value.copy()))  # a later call may change it
            elif isinstance(value, (int, str, bytes, frozenset)):
                exact.append((path, value))
        return cls(exact, floats, arrays)

    def count_non_finite(self) -> int:
        """Return how many of its values are NaN or infinite."""
        count = sum(not math.isfinite(value) for value in self.floats)
        if self.arrays:
            import numpy

            count += sum(int(array.size - numpy.isfinite(array).sum()) for array in self.arrays)
        return count

    def distance_to(self, other: Sketch) -> float:
        """Return the relative error of the part that differs most. Another text, integer or shape is `UNLIKE`."""
        if self.exact != other.exact:
            return UNLIKE
        distances = [_distance_of_floats(self.floats, other.floats)]
        distances += map(_distance_of_arrays, self.arrays, other.arrays)
        return min(max(distances), UNLIKE)


def _thinned(value: Any, max_elements: int) -> Any:
    """Return a copy of evenly spaced elements. The whole is never copied, which would raise the peak of memory."""
    import numpy

    if is_torch_tensor(value):
        value = value.detach()
        value = value.dequantize() if value.is_quantized else value.to_dense()
    else:
        value = numpy.asarray(value)
    steps = _steps_to_fit(value.shape, max_elements)
    if any(step > 1 for step in steps):
        value = value[tuple(slice(None, None, step) for step in steps)]
    if is_torch_tensor(value):
        if value.is_floating_point() and value.element_size() < 4:
            value = value.float()
        value = value.cpu().resolve_conj().resolve_neg().numpy()
    is_half_precision = value.dtype.name in ("bfloat16", "float16")
    return numpy.array(value, "float32" if is_half_precision else None)


def _steps_to_fit(shape: tuple[int, ...], max_elements: int) -> list[int]:
    """Return a step for each axis, so that slicing with them leaves at most `max_elements`."""
    steps = [1] * len(shape)
    lengths = list(shape)
    while math.prod(lengths) > max_elements:
        longest = lengths.index(max(lengths))
        steps[longest] *= 3
        lengths[longest] = math.ceil(shape[longest] / steps[longest])
    return steps


def _distance_of_floats(expected: list[float], actual: list[float]) -> float:
    """Return the largest relative error between two lists of floats. An error near zero is relative to their median."""
    if expected == actual:
        return 0.0
    magnitudes = sorted(abs(value) for value in expected if value and math.isfinite(value))
    min_scale = min(1.0, magnitudes[len(magnitudes) // 2]) if magnitudes else 1.0
    distance = 0.0
    for expected_value, actual_value in zip(expected, actual):
        if math.isfinite(expected_value) and math.isfinite(actual_value):
            scale = max(abs(expected_value), min_scale)
            distance = max(distance, abs(expected_value - actual_value) / scale)
        elif repr(expected_value) != repr(actual_value):
            return UNLIKE
    return distance


def _distance_of_arrays(expected: Any, actual: Any) -> float:
    """Return the relative error between two arrays of one shape. Other integers, NaNs or infinities are `UNLIKE`."""
    import numpy

    if numpy.array_equal(expected, actual):
        return 0.0
    if expected.dtype.kind not in "fc":
        return UNLIKE
    is_finite = numpy.isfinite(expected) & numpy.isfinite(actual)
    if not numpy.array_equal(expected[~is_finite], actual[~is_finite], equal_nan=True):
        return UNLIKE
    # One mask, such as -1e9 among logits, would outweigh any error in the rest.
    is_mask = (expected == actual) & (expected.real <= -MIN_MASK_MAGNITUDE)
    is_compared = is_finite & ~is_mask
    return _relative_error(expected[is_compared], actual[is_compared])


def _relative_error(expected: Any, actual: Any) -> float:
    """Return the relative error of two finite arrays: that of the whole, or a share of the worst element's if more."""
    import numpy

    with numpy.errstate(all="ignore"):
        expected = expected.astype(numpy.result_type(expected, "float64"))
        magnitudes = numpy.abs(expected)
        errors = numpy.abs(expected - actual)
        norm = math.sqrt((magnitudes**2).sum())
        error_norm = math.sqrt((errors**2).sum())
        if not norm or not math.isfinite(norm + error_norm):
            return error_norm if math.isfinite(error_norm) else UNLIKE
        root_mean_square = norm / math.sqrt(magnitudes.size)
        worst_element = (errors / (magnitudes + root_mean_square)).max()
    return float(max(error_norm / norm, worst_element / ELEMENT_TOLERANCE_FACTOR))
