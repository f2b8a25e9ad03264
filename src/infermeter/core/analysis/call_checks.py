"""Decides whether two sides' outputs match: on their own input, on fresh inputs, and from call to call."""

from __future__ import annotations

import math
from dataclasses import replace
from statistics import median

from infermeter.core.analysis.output_files import TOLERANCES, float_dtypes
from infermeter.core.analysis.outputs import (
    DATA_ADVICE,
    QUANTIZED,
    AllowedDifference,
    compare_outputs,
    norms_of_small_outputs,
)
from infermeter.core.spec.messages import UNLIKE, ArrayVariation, CheckedOutputs, Consistency
from infermeter.core.spec.record import OutputCheck, Outputs
from infermeter.core.spec.trace import Trace
from infermeter.core.text.digits import count_calls, count_of

#: Whether the outputs match, with the evidence.
_Verdict = tuple[Outputs, OutputCheck]
#: If the baseline's own output varies, a candidate is wrong when its error is this many times that spread.
_MAX_ERROR_OVER_SPREAD = 4
#: If the baseline's own output varies, a candidate is in doubt when it varies this many times as much.
_MAX_SPREAD_RATIO = 1.5
#: Fewer calls than this do not show how far the baseline's output varies.
_MIN_CALLS_FOR_SPREAD = 10
#: An output whose relative change is smaller than this has only been rounded in another way.
_MIN_OUTPUT_CHANGE = 1e-6
#: Two outputs with this relative error have nothing in common.
_UNRELATED_ERROR = 0.1
#: A tolerance is about this many times the usual rounding error.
_TOLERANCE_OVER_ROUNDING = 25
_GIVE_DATA = "Give real inputs with --data"
_CANCELLATION = "an output is no larger than the rounding error of its inputs. Return a value that is not near zero"
_BASELINE_VARIES = (
    "the baseline's own output changes from run to run. Turn its randomness off, or give --data with labels"
)


def check_calls(baseline: Trace, candidate: Trace, allowed: AllowedDifference) -> _Verdict:
    """Return whether the candidate's outputs match the baseline's, with what was checked or what failed."""
    fresh_names = [name for name in baseline.outputs if name.startswith("fresh") and name in candidate.outputs]
    allowed = _adjust_to_baseline(allowed, baseline, fresh_names)
    first_verdict = compare_outputs(baseline.outputs["first"], candidate.outputs["first"], allowed)
    if fault := _describe_fault(baseline, candidate):
        return "differ", OutputCheck(fault, is_fault=True)
    first_outputs, first_check = first_verdict
    if first_outputs == "unchecked" and not first_check.message.endswith(DATA_ADVICE):
        return first_verdict
    verdicts = [first_verdict, *(_compare_on_fresh_input(baseline, candidate, name, allowed) for name in fresh_names)]

    # A quantised side may be far from the baseline, but not from itself.
    strict = replace(allowed, arithmetic=allowed.arithmetic - {QUANTIZED}, is_exported=False, in_common=False)
    dtypes = [*float_dtypes(baseline.outputs["first"]), *float_dtypes(candidate.outputs["first"])]
    tolerance = strict.error(*dtypes)
    if _count_deviating_calls(baseline, tolerance) or _describe_late_difference(baseline, strict):
        return _judge_against_varying_baseline(baseline, candidate, verdicts, allowed, tolerance)

    differences = [check for outputs, check in verdicts if outputs == "differ"]
    for check in differences:
        if not _may_be_cancellation(check, _float_inputs(baseline)):
            return "differ", check
    if differences:
        return "unchecked", OutputCheck(_CANCELLATION)
    if inconsistency := _describe_inconsistency(candidate, strict, tolerance):
        return "differ", OutputCheck(inconsistency, is_fault=True)
    return _summarise_agreement(baseline, candidate, verdicts, tolerance)


def _adjust_to_baseline(allowed: AllowedDifference, baseline: Trace, fresh_names: list[str]) -> AllowedDifference:
    """Return the tolerances, adjusted to the usual size of the baseline's outputs and the precision of its inputs."""
    paths = [baseline.outputs[name] for name in ("first", *fresh_names)]
    allowed = replace(allowed, usual_norms=norms_of_small_outputs(paths) if fresh_names else {})
    # Inputs in float32 limit the precision, whatever type the result is returned in.
    if any(array.dtype == "float32" for array in _float_inputs(baseline)):
        return replace(allowed, arithmetic=allowed.arithmetic | {"float32"})
    return allowed


def _compare_on_fresh_input(baseline: Trace, candidate: Trace, name: str, allowed: AllowedDifference) -> _Verdict:
    """Compare the outputs that both sides saved under `name`, and say in any difference that the input was new."""
    outputs, check = compare_outputs(baseline.outputs[name], candidate.outputs[name], allowed)
    if outputs == "differ":
        check = replace(check, message=f"on a new input, {check.message}")
    return outputs, check


def _checking_pass(side: Trace) -> CheckedOutputs:
    """Return what a side reported from the pass on fresh inputs, or an empty report if it had no such pass."""
    return side.checked or CheckedOutputs()


def _float_inputs(side: Trace) -> list[ArrayVariation]:
    """Return the descriptions of the floating-point arrays among a side's inputs."""
    variation = _checking_pass(side).variation
    if not variation:
        return []
    return [array for array in variation.arrays.values() if "float" in array.dtype]


def _may_be_cancellation(check: OutputCheck, float_inputs: list[ArrayVariation]) -> bool:
    """Return whether both outputs may be what rounding leaves of a zero, as in the residual of a solution."""
    if check.relative_error is None or check.max_absolute_error is None or not check.tolerance:
        return False
    # The median is used because a mask among the inputs may be huge.
    input_size = median([abs(value) for array in float_inputs for value in array.sample] or [0.0])
    rounding_error = input_size * min(check.tolerance, TOLERANCES["float32"]) / _TOLERANCE_OVER_ROUNDING
    return check.relative_error > _UNRELATED_ERROR and check.max_absolute_error <= rounding_error


def _all_repeated_calls(side: Trace) -> Consistency:
    """Return the tally of a side's calls that repeated an input, both while measuring and in the checking pass."""
    return side.consistency.joined(side.checked.repeats) if side.checked else side.consistency


def _count_deviating_calls(side: Trace, tolerance: float) -> int:
    """Return how many of a side's calls differed by more than `tolerance` from its earlier answer to that input."""
    return sum(distance > tolerance for distance in _all_repeated_calls(side).distances)


def _describe_late_difference(side: Trace, allowed: AllowedDifference) -> str | None:
    """Return how the whole output of a call after the timing differs from the side's first, if it does."""
    if "late" not in side.outputs:
        return None
    outputs, check = compare_outputs(side.outputs["first"], side.outputs["late"], allowed)
    return check.message if outputs == "differ" else None


def _describe_fault(baseline: Trace, candidate: Trace) -> str | None:
    """Return words on an exception or a NaN that only the candidate gave, or None.

    Such a fault makes it wrong however rare it is, and however much the baseline varies.
    """
    error = _checking_pass(candidate).raised
    if error and not _checking_pass(baseline).raised:
        return f"it fails where the baseline does not, with {error.rstrip('.')}"
    repeats = _all_repeated_calls(candidate)
    if repeats.non_finite and not _all_repeated_calls(baseline).non_finite:
        return f"it gives NaN or infinity on {repeats.non_finite:,} of {count_calls(repeats.calls)}"
    return None


def _describe_inconsistency(candidate: Trace, allowed: AllowedDifference, tolerance: float) -> str | None:
    """Return how the candidate strays from its own first answer, or None. A compiler or a cache may take over late."""
    if deviating := _count_deviating_calls(candidate, tolerance):
        calls = count_calls(_all_repeated_calls(candidate).calls)
        return f"it gives another answer to the same input on {deviating:,} of {calls}, and the baseline never does"
    difference = _describe_late_difference(candidate, allowed)
    return f"{difference}, on a call after the first" if difference else None


def _judge_against_varying_baseline(
    baseline: Trace, candidate: Trace, verdicts: list[_Verdict], allowed: AllowedDifference, tolerance: float
) -> _Verdict:
    """Return the verdict on a candidate where the baseline's own output changes from call to call.

    The sides are seeded alike, so they may still agree. If they do not, only a difference that goes well beyond the
    baseline's own spread makes the candidate wrong.
    """
    repeats = _all_repeated_calls(baseline)
    spread = max(repeats.distances, default=0.0)
    if repeats.calls >= _MIN_CALLS_FOR_SPREAD and tolerance < spread < UNLIKE:
        # An output of a few numbers may lie near zero on a new input, where the same noise is a much larger share.
        trusted_verdicts = verdicts[:1] if allowed.usual_norms else verdicts
        for outputs, check in trusted_verdicts:
            if outputs == "differ" and (check.relative_error or math.inf) > _MAX_ERROR_OVER_SPREAD * spread:
                return outputs, replace(check, message=f"{check.message}; the baseline's own varies by {spread:.1e}")
    if any(outputs == "differ" for outputs, _ in verdicts):
        return "unchecked", OutputCheck(_BASELINE_VARIES)
    outputs, check = _summarise_agreement(baseline, candidate, verdicts, tolerance)
    if not _vary_alike(baseline, candidate, spread, tolerance):
        check = replace(check, doubt=_BASELINE_VARIES)
    return outputs, check


def _vary_alike(baseline: Trace, candidate: Trace, baseline_spread: float, tolerance: float) -> bool:
    """Return whether the sides' repeated calls, which were seeded alike, strayed by the same amounts."""
    baseline_repeats = _checking_pass(baseline).repeats
    candidate_repeats = _checking_pass(candidate).repeats
    if not candidate_repeats.calls:
        candidate_spread = max(_all_repeated_calls(candidate).distances, default=0.0)
        return tolerance < candidate_spread <= _MAX_SPREAD_RATIO * baseline_spread
    expected = [distance for distance in baseline_repeats.distances if distance > tolerance]
    actual = [distance for distance in candidate_repeats.distances if distance > tolerance]
    if baseline_repeats.calls != candidate_repeats.calls or len(expected) != len(actual):
        return False
    return all(math.isclose(first, second, abs_tol=2 * tolerance) for first, second in zip(expected, actual))


def _summarise_agreement(baseline: Trace, candidate: Trace, verdicts: list[_Verdict], tolerance: float) -> _Verdict:
    """Combine the verdicts on several inputs, none of which differs, and note any doubt about what that proves."""
    for outputs, check in verdicts:
        if outputs == "unchecked":
            return outputs, check
    checks = [check for _, check in verdicts]
    baseline_pass, candidate_pass = _checking_pass(baseline), _checking_pass(candidate)
    check = replace(
        max(checks, key=lambda check: check.relative_error or 0.0),
        checked_on="its 1 built-in input"
        if baseline_pass.takes_no_inputs
        else count_of(len(checks), "synthetic input"),
        calls=_all_repeated_calls(candidate).calls + len(checks),
    )
    if not candidate_pass.repeats.calls:
        check = replace(check, has_few_calls=True)

    if doubtful := next((each for each in checks if each.doubt), None):
        return "match", replace(check, doubt=doubtful.doubt, has_isolated_errors=doubtful.has_isolated_errors)
    if baseline_pass.takes_no_inputs and not candidate_pass.obstacle:
        return "match", check
    if len(checks) == 1:
        obstacle = baseline_pass.obstacle or candidate_pass.obstacle or "no other input could be tried"
        return "match", replace(check, doubt=f"a cached answer would pass too, as {obstacle}. {_GIVE_DATA}")
    if baseline_pass.change < _MIN_OUTPUT_CHANGE:
        doubt = f"the baseline gives the same output on every input that was tried. {_GIVE_DATA}"
        return "match", replace(check, doubt=doubt, nothing_to_check=True)
    if baseline_pass.change <= tolerance and not candidate_pass.change:
        return "match", replace(check, doubt=f"its output does not move with its input at all. {_GIVE_DATA}")
    return "match", check
