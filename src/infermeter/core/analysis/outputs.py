"""Decides whether two saved outputs agree."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from infermeter.core.analysis.array_errors import Difference, integers_differ, measure_difference
from infermeter.core.analysis.output_files import TOLERANCES, SavedArray, saved_arrays
from infermeter.core.exchange.sketches import MIN_MASK_MAGNITUDE
from infermeter.core.exchange.tensors import EXACT_VALUES_ENTRY, INTEGER_MASK_SUFFIX, LAYOUT_ENTRY, UNREAD_TYPES_ENTRY
from infermeter.core.spec.record import OutputCheck, Outputs

#: The name for the arithmetic of a quantised side.
QUANTIZED = "int8"
#: A quantised side's relative error on one input decides nothing unless it is above this. An output of zeros has 1.
BROKEN_ERROR = 0.9
#: An output with fewer elements, such as a few logits, may well lie near zero on a synthetic input. Any error is then
#: a large one.
_SMALL_OUTPUT_ELEMENTS = 8
DATA_ADVICE = ", but synthetic inputs cannot show that a quantised model is right. Give real ones with --data"
_OTHER_VALUES = "values that must be equal are not"
_OTHER_LAYOUT = "the candidate's output has other keys, lengths or nesting"
#: Matches the name of an array that is known only by its position.
_POSITIONAL_NAME = re.compile(r"output[ \d.]*")

#: The arrays of one saved output, by name.
_Arrays = dict[str, SavedArray]


@dataclass(frozen=True)
class AllowedDifference:
    """How much, and in what ways, two sides' outputs may differ."""

    #: The dtypes that the sides compute in.
    arithmetic: frozenset[str] = frozenset()
    #: The user's own limit on the relative error.
    tolerance: float | None = None
    #: Whether a side is an export, which returns only arrays.
    is_exported: bool = False
    #: Whether one side may give further arrays after the other's, as two forms of a model do.
    in_common: bool = False
    #: Whether the sides run on different runtimes, which may name the same arrays in other ways.
    may_rename: bool = False
    #: For each output of a few numbers, the largest norm that it had on any input. On one it may well lie near zero.
    usual_norms: Mapping[str, float] = field(default_factory=dict)

    @property
    def is_quantized(self) -> bool:
        """Return whether either side is quantised."""
        return QUANTIZED in self.arithmetic

    @property
    def only_if_broken(self) -> bool:
        """Return whether only a plainly broken output differs: a side is quantised, and the user gave no tolerance."""
        return self.is_quantized and not self.tolerance

    def error(self, *dtypes: str) -> float:
        """Return the relative error that is allowed between arrays of these types."""
        if self.tolerance:
            return self.tolerance
        if self.is_quantized:
            return BROKEN_ERROR
        return max((TOLERANCES.get(dtype, 0.0) for dtype in (*self.arithmetic, *dtypes)), default=0.0)


def unchecked_quantized(check: OutputCheck) -> tuple[Outputs, OutputCheck]:
    """Return the verdict on a quantised side that is not plainly broken: unchecked, with advice to give real inputs."""
    return "unchecked", replace(check, message=f"{check.message}{DATA_ADVICE}", tolerance=None)


def compare_outputs(baseline: Path, candidate: Path, allowed: AllowedDifference) -> tuple[Outputs, OutputCheck]:
    """Return whether the outputs that two calls saved in these files agree, with the evidence."""
    if not baseline.exists() or not candidate.exists():
        return "unchecked", OutputCheck("they could not be saved")
    expected = saved_arrays(baseline)
    if not expected:
        return "unchecked", OutputCheck("the baseline returns nothing that can be compared", nothing_to_check=True)
    doubt = _why_agreement_proves_little(expected)
    if expected.keys() == {UNREAD_TYPES_ENTRY}:
        return "unchecked", OutputCheck(doubt)

    difference = _find_difference(expected, saved_arrays(candidate), allowed)
    if difference.cause == _OTHER_VALUES and allowed.only_if_broken:
        return unchecked_quantized(OutputCheck("their texts differ"))
    if difference.cause:
        return "differ", OutputCheck(
            difference.cause, difference.relative_error, difference.absolute_error, difference.tolerance
        )
    isolated_errors = "" if allowed.is_quantized else difference.isolated_errors
    check = OutputCheck(
        f"relative error {difference.relative_error:.1e}" if difference.relative_error else "identical",
        relative_error=difference.relative_error or 0.0,
        max_absolute_error=difference.absolute_error or 0.0,
        tolerance=difference.tolerance,
        doubt=doubt or isolated_errors or None,
        has_isolated_errors=bool(isolated_errors) or None,
    )
    return unchecked_quantized(check) if allowed.is_quantized else ("match", check)


def norms_of_small_outputs(paths: Iterable[Path]) -> dict[str, float]:
    """Return the largest norm that each output of a few numbers has in these files."""
    import numpy

    norms: dict[str, float] = {}
    for path in filter(Path.exists, paths):
        for name, array in saved_arrays(path).items():
            if array.is_float and 0 < array.size < _SMALL_OUTPUT_ELEMENTS:
                magnitudes = numpy.abs(next(array.chunks()))
                norm = float(numpy.linalg.norm(magnitudes[magnitudes < MIN_MASK_MAGNITUDE]))
                norms[name] = max(norms.get(name, 0.0), norm)
    return norms


def _why_agreement_proves_little(baseline_arrays: _Arrays) -> str:
    """Return why agreeing with this output of the baseline's shows little, or an empty string."""
    if UNREAD_TYPES_ENTRY in baseline_arrays:
        types = b"".join(baseline_arrays[UNREAD_TYPES_ENTRY].byte_chunks()).decode().replace("\n", " and a ")
        return f"the baseline returns a {types}, which cannot be compared. Return arrays, numbers or text"
    for name, array in baseline_arrays.items():
        if array.is_float and array.size and _is_mostly_not_finite(array):
            return f"the baseline's own {name} is mostly NaN or infinite. Check its inputs and weights"
    return ""


def _is_mostly_not_finite(array: SavedArray) -> bool:
    """Return whether an array is mostly NaN, or has no finite element. Many infinities beside numbers are a mask."""
    import numpy

    nan_count = finite_count = 0
    for values in array.chunks(widen=False):
        nan_count += int(numpy.isnan(values).sum())
        finite_count += int(numpy.isfinite(values).sum())
    return not finite_count or 2 * nan_count > array.size


def _find_difference(expected: _Arrays, actual: _Arrays, allowed: AllowedDifference) -> Difference:
    """Return the first disagreement between two outputs. If there is none, return their largest harmless error."""
    expected, actual = _comparable_entries(expected, actual, allowed)
    expected_marks, actual_marks = _pop_integer_marks(expected), _pop_integer_marks(actual)
    expected_layout, actual_layout = expected.pop(LAYOUT_ENTRY, None), actual.pop(LAYOUT_ENTRY, None)
    if expected_layout and actual_layout and list(expected_layout.byte_chunks()) != list(actual_layout.byte_chunks()):
        return Difference(_OTHER_LAYOUT)
    if len(expected) != len(actual):
        return Difference(f"the baseline gives {len(expected)} output(s), and the candidate {len(actual)}")
    names_may_differ = allowed.may_rename or allowed.is_exported or allowed.in_common
    if not names_may_differ and _has_moved_array(expected, actual):
        return Difference(_OTHER_LAYOUT)

    largest = Difference()
    isolated_errors = ""
    for name, actual_name in zip(expected, _partner_names(expected, actual)):
        marks = expected_marks.get(name), actual_marks.get(actual_name)
        difference = _compare_arrays(name, expected[name], actual[actual_name], marks, allowed)
        if difference.cause:
            return difference
        if (difference.relative_error or 0.0) > (largest.relative_error or 0.0):
            largest = difference
        isolated_errors = isolated_errors or difference.isolated_errors
    return replace(largest, isolated_errors=isolated_errors)


def _comparable_entries(expected: _Arrays, actual: _Arrays, allowed: AllowedDifference) -> tuple[_Arrays, _Arrays]:
    """Return copies of two outputs with only the entries that both sides can be expected to give."""
    expected = {name: array for name, array in expected.items() if name != UNREAD_TYPES_ENTRY}
    actual = {name: array for name, array in actual.items() if name != UNREAD_TYPES_ENTRY}
    expected_tensors, actual_tensors = _without_plain_values(expected), _without_plain_values(actual)
    if allowed.in_common and expected_tensors and actual_tensors:
        return _tensors_in_common(expected_tensors, actual_tensors)
    one_has_plain_values = (LAYOUT_ENTRY in expected) != (LAYOUT_ENTRY in actual)
    if allowed.is_exported and one_has_plain_values and len(expected_tensors) == len(actual_tensors):
        return expected_tensors, actual_tensors
    return expected, actual


def _without_plain_values(arrays: _Arrays) -> _Arrays:
    """Return only an output's tensors. Its layout and its plain Python values are stored after them."""
    return {name: arrays[name] for name in takewhile(lambda name: name != LAYOUT_ENTRY, arrays)}


def _tensors_in_common(expected: _Arrays, actual: _Arrays) -> tuple[_Arrays, _Arrays]:
    """Cut the longer of two outputs to the length of the shorter: by name if the names fit, or else by position."""
    count = min(len(expected), len(actual))
    shared_names = [name for name in expected if name in actual]
    if len(shared_names) == count:
        return {name: expected[name] for name in shared_names}, {name: actual[name] for name in shared_names}
    return dict(list(expected.items())[:count]), dict(list(actual.items())[:count])


def _pop_integer_marks(arrays: _Arrays) -> _Arrays:
    """Remove the entries that mark the integers in a list of numbers, and return them by the name of that list."""
    return {
        name.removesuffix(INTEGER_MASK_SUFFIX): arrays.pop(name)
        for name in list(arrays)
        if name.endswith(INTEGER_MASK_SUFFIX)
    }


def _has_moved_array(expected: _Arrays, actual: _Arrays) -> bool:
    """Return whether an array has another key or index. A list in place of a mapping or an array is no such change."""

    def nesting(name: str) -> tuple[bool, ...]:
        return tuple(step.isdigit() for step in re.split(r"[ .]", name))

    missing_nestings = {nesting(name) for name in expected if name not in actual}
    return any(nesting(name) in missing_nestings for name in actual if name not in expected and "*" not in name)


def _partner_names(expected: _Arrays, actual: _Arrays) -> list[str]:
    """Return the name in `actual` of each array of `expected`. An export may lose the names, but keeps the order."""
    is_positional = all(_POSITIONAL_NAME.fullmatch(name) for name in expected.keys() & actual.keys())
    if is_positional and expected.keys() != actual.keys():
        return list(actual)
    new_names = (name for name in actual if name not in expected)
    return [name if name in actual else next(new_names) for name in expected]


def _compare_arrays(
    name: str,
    expected: SavedArray,
    actual: SavedArray,
    integer_marks: tuple[SavedArray | None, SavedArray | None],
    allowed: AllowedDifference,
) -> Difference:
    """Return how one array of the candidate's differs from the baseline's, in its shape or in its values."""
    are_scalars = expected.size == actual.size == 1
    if expected.shape != actual.shape and not are_scalars:
        if name == EXACT_VALUES_ENTRY:
            return Difference(_OTHER_VALUES)
        return Difference(f"{name} has shape {list(actual.shape)}, not {list(expected.shape)}")
    if expected.is_identical_to(actual):
        return Difference()
    if name == EXACT_VALUES_ENTRY:
        return Difference(_OTHER_VALUES)

    tolerance = allowed.error(expected.dtype, actual.dtype)
    min_norm = 0.0 if allowed.is_quantized else allowed.usual_norms.get(name, 0.0)
    difference = measure_difference(name, expected, actual, tolerance, min_norm)
    if difference.relative_error is None:
        return difference
    if allowed.only_if_broken:
        return replace(difference, cause=_why_quantized_is_broken(name, expected, difference.relative_error))
    if integers_differ(expected, actual, *integer_marks):
        return replace(difference, cause=f"{name} has other integers, which must be equal", tolerance=0.0)
    return difference


def _why_quantized_is_broken(name: str, expected: SavedArray, relative_error: float) -> str:
    """Return words on an error that quantising cannot explain, or an empty string.

    A quantised side may well pick another class, so integers prove nothing. A small output is broken only by an error
    of exactly 1, which is what zeros have.
    """
    is_conclusive = expected.size >= _SMALL_OUTPUT_ELEMENTS or relative_error == 1
    if expected.is_float and relative_error > BROKEN_ERROR and is_conclusive:
        return f"{name} has a relative error of {relative_error:.2g}, which is more than quantising explains"
    return ""
