"""A call's output in brief, to tell whether later calls on the same input still give it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from infermeter.core.exchange.tensors import is_tensor, is_torch_tensor, output_parts
from infermeter.core.spec.messages import UNLIKE

#: Between timed calls only this many elements of each array are read, so that the caches stay as they were.
BRIEF = 2048
#: As in the comparison of two sides, a single element may be off by this many times the tolerance.
_ELEMENT_SLACK = 10
_LEAST_MASK = 8192


@dataclass(frozen=True)
class Sketch:
    #: The paths and shapes of the output's parts, with its texts and integers.
    exact: list[Any]
    #: Python's own floats, and evenly spaced elements of each array.
    floats: list[float]
    arrays: list[Any]

    @classmethod
    def of(cls, output: Any, most_elements: int = BRIEF) -> Sketch:
        exact: list[Any] = []
        floats, arrays = [], []
        for path, value in sorted(output_parts(output), key=lambda part: part[0]):
            if is_tensor(value) and getattr(value.dtype, "kind", "f") not in "OUSMm":
                exact.append((path, tuple(value.shape)))
                arrays.append(_thinned(value, most_elements))
            elif isinstance(value, (float, complex)):
                exact.append(path)
                floats += [value.real, value.imag]
            elif is_tensor(value):
                exact.append((path, repr(value.tolist())))
            elif isinstance(value, (int, str, bytes, bytearray, set, frozenset)):
                exact.append((path, value.copy() if isinstance(value, (set, bytearray)) else value))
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


def _thinned(value: Any, most_elements: int) -> Any:
    """Return a copy of evenly spaced elements. The whole is never copied, which would raise the peak of memory."""
    import numpy

    if is_torch_tensor(value):
        value = value.detach().dequantize() if value.is_quantized else value.detach().to_dense()
    else:
        value = numpy.asarray(value)
    steps, sizes = [1] * len(value.shape), list(value.shape)
    while math.prod(sizes) > most_elements:
        longest = sizes.index(max(sizes))
        steps[longest] *= 3
        sizes[longest] = math.ceil(value.shape[longest] / steps[longest])
    if any(step > 1 for step in steps):
        value = value[tuple(slice(None, None, step) for step in steps)]
    if is_torch_tensor(value):
        is_narrow_float = value.is_floating_point() and value.element_size() < 4
        value = (value.float() if is_narrow_float else value).cpu().resolve_conj().resolve_neg().numpy()
    return numpy.array(value, "float32" if value.dtype.name in ("bfloat16", "float16") else None)


def _distance_of_floats(ours: list[float], theirs: list[float]) -> float:
    if ours == theirs:
        return 0.0
    sizes = sorted(abs(value) for value in ours if value and math.isfinite(value))
    typical = min(1.0, sizes[len(sizes) // 2]) if sizes else 1.0
    distance = 0.0
    for first, second in zip(ours, theirs):
        if math.isfinite(first) and math.isfinite(second):
            distance = max(distance, abs(first - second) / max(abs(first), typical))
        elif repr(first) != repr(second):
            return UNLIKE
    return distance


def _distance_of_arrays(ours: Any, theirs: Any) -> float:
    import numpy

    if ours.tobytes() == theirs.tobytes():
        return 0.0
    if ours.dtype.kind not in "fc":
        return 0.0 if numpy.array_equal(ours, theirs) else UNLIKE
    finite = numpy.isfinite(ours) & numpy.isfinite(theirs)
    if not numpy.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return UNLIKE
    # One mask, such as -1e9 among logits, would outweigh any error in the rest.
    compared = finite & ~((ours == theirs) & (ours.real <= -_LEAST_MASK))
    wide = numpy.result_type(ours, "float64")
    with numpy.errstate(all="ignore"):
        sizes = numpy.abs(ours[compared].astype(wide))
        misses = numpy.abs(ours[compared].astype(wide) - theirs[compared])
        norm, error = math.sqrt((sizes**2).sum()), math.sqrt((misses**2).sum())
        if not norm or not math.isfinite(norm + error):
            return error if math.isfinite(error) else UNLIKE
        worst_element = (misses / (sizes + norm / math.sqrt(sizes.size))).max()
    return float(max(error / norm, worst_element / _ELEMENT_SLACK))
