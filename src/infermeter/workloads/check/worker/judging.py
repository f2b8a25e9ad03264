"""Holds a candidate's outputs against the reference's, and says in words what is wrong with them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy

from infermeter.core.spec.messages import UNLIKE
from infermeter.core.text.digits import count_of, number
from infermeter.workloads.check import messages as m
from infermeter.workloads.check.precision import EPSILON, coarser_than
from infermeter.workloads.check.worker.arrays import HostArray, shape_text
from infermeter.workloads.check.worker.outputs import Outputs, output_name
from infermeter.workloads.check.worker.regions import where_wrong
from infermeter.workloads.check.worker.tolerance import Expected, Spread


def misbehaviour(detail: str) -> m.Checked:
    """Return the outcome of a call whose fault has no size."""
    return m.Checked(m.MISBEHAVED, detail, multiple=UNLIKE)


def paired(outputs: Outputs, expected_outputs: list[Expected]) -> list[tuple[HostArray, Expected]]:
    """Return each output with what it is held to: by name if both sides use the same names, and else in order."""
    if set(outputs) == {expected.path for expected in expected_outputs}:
        return [(outputs[expected.path], expected) for expected in expected_outputs]
    return list(zip(outputs.values(), expected_outputs))


def judge_outputs(outputs: Outputs, expected_outputs: list[Expected], terms: m.Terms) -> m.Checked:
    """Return the first fault of a call's outputs, or else their largest error."""
    if len(outputs) != len(expected_outputs):
        return misbehaviour(f"it returns {count_of(len(outputs), 'array')}, and the reference {len(expected_outputs)}")
    outcomes = [_judge_output(output, expected, terms) for output, expected in paired(outputs, expected_outputs)]
    faults = [outcome for outcome in outcomes if outcome.fault]
    # A fault that no precision explains comes first, and then the coarsest precision.
    return max(
        faults or outcomes,
        key=lambda outcome: (EPSILON.get(outcome.precision, 1.0 if outcome.fault else 0.0), outcome.multiple),
    )


def _judge_output(output: HostArray, expected: Expected, terms: m.Terms) -> m.Checked:
    """Return the fault of one output, or else its error and any lower precision that it needed."""
    name, truth = output_name(expected.path), expected.truth
    if output.values.shape != truth.values.shape:
        shapes = shape_text(output.values.shape), shape_text(truth.values.shape)
        return misbehaviour(f"{name} has the shape {shapes[0]}, and the reference's {shapes[1]}")
    if not _has_fitting_dtype(output, truth):
        return misbehaviour(f"{name} is {output.dtype}, and the reference's is {truth.dtype}")
    error = expected.error_of(output.values)
    outcome = m.Checked(multiple=expected.multiple(error), relative_error=expected.relative(error))
    if not expected.allows(error, terms.precision, terms.tolerance):
        precision = expected.precision_explaining(error) if error.largest < numpy.inf else ""
        detail = _describe_wrong_values(output, expected, error, terms)
        return replace(outcome, fault=m.WRONG_VALUES, detail=detail, precision=precision)
    if terms.tolerance or expected.allows(error):
        return outcome
    needed = next(name for name in coarser_than(expected.precision) if expected.allows(error, name))
    return replace(outcome, precision=needed)


def _has_fitting_dtype(output: HostArray, truth: HostArray) -> bool:
    """Return whether an output has the reference's dtype. Whole numbers may have any width, as libraries differ."""
    return output.dtype == truth.dtype or ("int" in output.dtype and "int" in truth.dtype)


def stray_non_finite(output: HostArray, expected: Expected) -> Any:
    """Return a mask of the elements that are NaN or infinite, and that should not be."""
    return numpy.asarray(~numpy.isfinite(output.values) & (output.values != expected.truth.values))


def _describe_wrong_values(output: HostArray, expected: Expected, error: Spread, terms: m.Terms) -> str:
    """Return where an output is wrong, and by how much."""
    name, values, truth = output_name(expected.path), output.values, expected.truth.values
    if (is_stray := stray_non_finite(output, expected)).any():
        what = "NaN" if numpy.isnan(values).any() else "infinite"
        return f"{name} is {what} {where_wrong(is_stray)}".rstrip()
    with numpy.errstate(invalid="ignore"):
        errors = numpy.nan_to_num(numpy.abs(values.astype(numpy.float64) - truth), posinf=UNLIKE)
    errors = numpy.asarray(errors)
    if expected.ignored is not None and error.largest < numpy.inf:
        errors[expected.ignored] = 0
    is_floating = expected.truth.is_floating
    limit = expected.limit(terms.precision, terms.tolerance).largest if is_floating else 0.0
    relative_errors = errors / numpy.maximum(numpy.maximum(numpy.abs(truth), errors), limit) if is_floating else None
    place = where_wrong(numpy.asarray(errors > limit), relative_errors)
    worst = int(errors.argmax())
    found, wanted = _distinct_texts(values.reshape(-1)[worst].item(), truth.reshape(-1)[worst].item())
    return f"{name} is wrong {place}".rstrip() + f" (at worst, {found} for {wanted})"


def _distinct_texts(found: float, wanted: float) -> tuple[str, str]:
    """Return two numbers with as few digits as tell them apart."""
    if not isinstance(wanted, float) or not numpy.isfinite(wanted):
        return str(found), str(wanted)
    digits = next((digits for digits in range(3, 17) if number(found, digits) != number(wanted, digits)), 17)
    return number(found, digits), number(wanted, digits)
