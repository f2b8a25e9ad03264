"""What all the checked calls of two sides show: on their own input, on fresh ones, and from call to call."""

from __future__ import annotations

import math
from dataclasses import replace
from statistics import median

from infermeter.core.analysis.outputs import (
    DATA_ADVICE,
    QUANTIZED,
    TOLERANCES,
    Allowed,
    compare_outputs,
    float_dtypes,
    norms_of_small_outputs,
)
from infermeter.core.spec.messages import UNLIKE, ArrayVariation, CheckedOutputs, Consistency
from infermeter.core.spec.record import OutputCheck, Outputs
from infermeter.core.spec.trace import Trace
from infermeter.core.text.digits import count_calls, count_of

_Verdict = tuple[Outputs, OutputCheck]
#: Beside a baseline whose own output varies, a candidate is wrong if it lies this many times as far away.
_FAR = 4
#: And it is in doubt if it varies this many times as much itself.
_WIDER = 1.5
#: Fewer calls do not show how far the baseline's output varies.
_LEAST_CALLS_FOR_A_SPREAD = 10
#: An output that moves by less than this has only been rounded in another way.
_LEAST_CHANGE = 1e-6
#: Two outputs with this relative error have nothing in common.
_UNRELATED = 0.1
_TOLERANCE_OVER_ROUNDING = 25
_GIVE_DATA = "Give real inputs with --data"
_CANCELLATION = "an output is no larger than the rounding error of its inputs. Return a value that is not near zero"


def check_calls(baseline: Trace, candidate: Trace, allowed: Allowed) -> _Verdict:
    """Return whether the candidate's outputs match, with what was checked or what failed."""
    fresh = [name for name in baseline.outputs if name.startswith("fresh") and name in candidate.outputs]
    files = [baseline.outputs[name] for name in ("first", *fresh)]
    allowed = replace(allowed, usual_norms=norms_of_small_outputs(files) if fresh else {})
    float_inputs = _float_inputs(baseline)
    if any(array.dtype == "float32" for array in float_inputs):  # whatever type the result is returned in
        allowed = replace(allowed, arithmetic=allowed.arithmetic | {"float32"})
    on_own_input = compare_outputs(baseline.outputs["first"], candidate.outputs["first"], allowed)
    if fault := _fault(baseline, candidate):
        return "differ", OutputCheck(fault, is_fault=True)
    if on_own_input[0] == "unchecked" and not on_own_input[1].message.endswith(DATA_ADVICE):
        return on_own_input
    verdicts = [on_own_input]
    for name in fresh:
        outputs, check = compare_outputs(baseline.outputs[name], candidate.outputs[name], allowed)
        if outputs == "differ":
            check = replace(check, message=f"on a new input, {check.message}")
        verdicts.append((outputs, check))
    # A quantised side may be far from the baseline, but not from itself.
    strict = replace(allowed, arithmetic=allowed.arithmetic - {QUANTIZED}, is_exported=False, in_common=False)
    tolerance = strict.error(*float_dtypes(baseline.outputs["first"]), *float_dtypes(candidate.outputs["first"]))
    if _deviating_calls(baseline, tolerance) or _late_difference(baseline, strict):
        return _beside_a_varying_baseline(baseline, candidate, verdicts, allowed, tolerance)
    differences = [check for outputs, check in verdicts if outputs == "differ"]
    for check in differences:
        if not _may_be_cancellation(check, float_inputs):
            return "differ", check
    if differences:
        return "unchecked", OutputCheck(_CANCELLATION)
    if inconsistency := _inconsistency(candidate, strict, tolerance):
        return "differ", OutputCheck(inconsistency, is_fault=True)
    return _agreement(baseline, candidate, verdicts, tolerance)


def _float_inputs(side: Trace) -> list[ArrayVariation]:
    """Return the descriptions of the floating arrays among a side's inputs."""
    variation = side.checked.variation if side.checked else None
    return [array for array in (variation.arrays.values() if variation else ()) if "float" in array.dtype]


def _may_be_cancellation(check: OutputCheck, float_inputs: list[ArrayVariation]) -> bool:
    """Return whether both outputs may be what rounding leaves of a zero, as in the residual of a solution."""
    if check.relative_error is None or check.max_absolute_error is None or not check.tolerance:
        return False
    # The median, as a mask among the inputs may be huge.
    input_size = median([abs(value) for array in float_inputs for value in array.sample] or [0.0])
    rounding = input_size * min(check.tolerance, TOLERANCES["float32"]) / _TOLERANCE_OVER_ROUNDING
    return check.relative_error > _UNRELATED and check.max_absolute_error <= rounding


def _all_calls(side: Trace) -> Consistency:
    return side.consistency.joined(side.checked.repeats) if side.checked else side.consistency


def _deviating_calls(side: Trace, tolerance: float) -> int:
    return sum(distance > tolerance for distance in _all_calls(side).distances)


def _late_difference(side: Trace, allowed: Allowed) -> str | None:
    """Return how the whole output of a call after the timing differs from the side's first, if it does."""
    if "late" not in side.outputs:
        return None
    outputs, check = compare_outputs(side.outputs["first"], side.outputs["late"], allowed)
    return check.message if outputs == "differ" else None


def _fault(baseline: Trace, candidate: Trace) -> str | None:
    """Return what is wrong however rare it is, and however much the baseline varies."""
    ours, theirs = baseline.checked or CheckedOutputs(), candidate.checked or CheckedOutputs()
    if theirs.raised and not ours.raised:
        return f"it fails where the baseline does not, with {theirs.raised.rstrip('.')}"
    calls = _all_calls(candidate)
    if calls.non_finite and not _all_calls(baseline).non_finite:
        return f"it gives NaN or infinity on {calls.non_finite:,} of {count_calls(calls.calls)}"
    return None


def _inconsistency(candidate: Trace, allowed: Allowed, tolerance: float) -> str | None:
    """Return how the candidate strays from its own first answer. A compiler or a cache may take over late."""
    if wrong := _deviating_calls(candidate, tolerance):
        calls = count_calls(_all_calls(candidate).calls)
        return f"it gives another answer to the same input on {wrong:,} of {calls}, and the baseline never does"
    late = _late_difference(candidate, allowed)
    return f"{late}, on a call after the first" if late else None


def _beside_a_varying_baseline(
    baseline: Trace, candidate: Trace, verdicts: list[_Verdict], allowed: Allowed, tolerance: float
) -> _Verdict:
    """Seeded alike, the sides may still agree. If they do not, only a difference beyond the baseline's own counts."""
    calls = _all_calls(baseline)
    spread = max(calls.distances, default=0.0)
    if calls.calls >= _LEAST_CALLS_FOR_A_SPREAD and tolerance < spread < UNLIKE:
        # A few numbers may lie near zero on a new input, where the same noise is a much larger share of them.
        for outputs, check in verdicts[:1] if allowed.usual_norms else verdicts:
            if outputs == "differ" and (check.relative_error or math.inf) > _FAR * spread:
                return outputs, replace(check, message=f"{check.message}; the baseline's own varies by {spread:.1e}")
    varies = "the baseline's own output changes from run to run. Turn its randomness off, or give --data with labels"
    if any(outputs == "differ" for outputs, _ in verdicts):
        return "unchecked", OutputCheck(varies)
    outputs, check = _agreement(baseline, candidate, verdicts, tolerance)
    if not _vary_alike(baseline, candidate, spread, tolerance):
        check = replace(check, doubt=varies)
    return outputs, check


def _vary_alike(baseline: Trace, candidate: Trace, spread: float, tolerance: float) -> bool:
    """Return whether the sides' repeated calls, which were seeded alike, strayed by the same amounts."""
    ours, theirs = (side.checked.repeats if side.checked else Consistency() for side in (baseline, candidate))
    if not theirs.calls:
        return tolerance < max(_all_calls(candidate).distances, default=0.0) <= _WIDER * spread
    expected, actual = ([each for each in side.distances if each > tolerance] for side in (ours, theirs))
    if ours.calls != theirs.calls or len(expected) != len(actual):
        return False
    return all(math.isclose(first, second, abs_tol=2 * tolerance) for first, second in zip(expected, actual))


def _agreement(baseline: Trace, candidate: Trace, verdicts: list[_Verdict], tolerance: float) -> _Verdict:
    """Sum up inputs of which none differs."""
    for verdict in verdicts:
        if verdict[0] == "unchecked":
            return verdict
    check = max((check for _, check in verdicts), key=lambda check: check.relative_error or 0.0)
    ours, theirs = baseline.checked or CheckedOutputs(), candidate.checked or CheckedOutputs()
    checked_on = "its 1 built-in input" if ours.takes_no_inputs else count_of(len(verdicts), "synthetic input")
    check = replace(check, checked_on=checked_on, calls=_all_calls(candidate).calls + len(verdicts))
    if not theirs.repeats.calls:
        check = replace(check, has_few_calls=True)
    if doubt := verdicts[0][1].doubt:
        return "match", replace(check, doubt=doubt)
    if ours.takes_no_inputs and not theirs.obstacle:
        return "match", check
    if not verdicts[1:]:
        obstacle = ours.obstacle or theirs.obstacle or "no other input could be tried"
        return "match", replace(check, doubt=f"a cached answer would pass too, as {obstacle}. {_GIVE_DATA}")
    if ours.change < _LEAST_CHANGE:
        doubt = f"the baseline gives the same output on every input that was tried. {_GIVE_DATA}"
        return "match", replace(check, doubt=doubt, nothing_to_check=True)
    if ours.change <= tolerance and not theirs.change:
        return "match", replace(check, doubt=f"its output does not move with its input at all. {_GIVE_DATA}")
    return "match", check
