"""Decides from a brief measurement whether a candidate stays in the search. Only a confirming run makes a winner."""

from __future__ import annotations

from collections.abc import Sequence

from infermeter.core.planning.request import Point
from infermeter.core.spec.load import limits_of
from infermeter.core.spec.record import Result
from infermeter.core.stats.queueing import statistic
from infermeter.search.tuning.outcome import Outcome
from infermeter.search.tuning.space import Space, changes_inputs
from infermeter.search.tuning.trials import Trial

_NOT_JUDGED_REASON = "It was not run on all the real inputs, as it did not lead."


def screen_correctness(
    space: Space, trial: Trial, reference: Trial, outcome: Outcome, earlier_trials: Sequence[Trial], is_setting: bool
) -> None:
    """Set a trial's state from what its screening beside the reference shows of its correctness."""
    if space.situation.has_data:
        _screen_on_real_inputs(space, trial, reference, outcome, is_setting)
    elif have_different_inputs(trial.point, reference.point):
        _screen_at_other_batch_size(space, trial, reference, outcome, earlier_trials)
    else:
        trial.take_verdict(outcome)


def have_different_inputs(first: Point, second: Point) -> bool:
    """Return whether two points differ in an option that changes the inputs, such as the batch size."""
    differing_axes = [axis for axis in first.keys() | second.keys() if first.get(axis) != second.get(axis)]
    return any(changes_inputs(option_name) for option_name, _ in differing_axes)


def describe_broken_limit(space: Space, result: Result) -> str:
    """Return which `--limit` on latency a result breaks, in words, or an empty text if it breaks none.

    It goes by the estimate, as a screening has too few requests to be sure.
    """
    latencies = [seconds for block in result.samples if block.phase == "timed" for seconds in block.values]
    for limit in limits_of(space.baseline_case.limit):
        if statistic(latencies, limit.percent) > limit.seconds:
            return f"it breaks the limit on {limit.name}"
    return ""


def _screen_on_real_inputs(space: Space, trial: Trial, reference: Trial, outcome: Outcome, is_setting: bool) -> None:
    """Rule a trial out for a fault or an unexpected error. A screening runs too few inputs to judge its quality."""
    lead, request = outcome.lead, space.request
    expects_error = trial.is_lossy or request.rules.limits_quality or request.sampling_settings.allow_different_outputs
    has_fault = lead.output_check and lead.output_check.is_fault
    if has_fault or (lead.correct == "no" and not expects_error):
        trial.take_verdict(outcome)
        return
    trial.outputs = lead.outputs
    trial.correct = "unknown"
    trial.correct_reason = _NOT_JUDGED_REASON
    if trial.is_lossy or lead.correct == "no":
        trial.state = "unjudged"
        if is_setting:
            trial.parent = reference.quality_source


def _screen_at_other_batch_size(
    space: Space, trial: Trial, reference: Trial, outcome: Outcome, earlier_trials: Sequence[Trial]
) -> None:
    """Give a trial the verdict of the same candidate at the reference's batch size, as its own outputs must differ."""
    trial.keep_evidence(outcome.lead)
    twin_point = _with_inputs_of(reference.point, trial.point)
    twin = next((earlier for earlier in earlier_trials if earlier.point == twin_point), None)
    if twin:
        trial.inherit_verdict(twin)
    elif not space.request.sampling_settings.allow_different_outputs:
        trial.set_state("open", "its outputs were not compared at this batch size")


def _with_inputs_of(reference: Point, point: Point) -> Point:
    """Return the point with the reference's values for the options that change the inputs."""
    model_options = {(name, key): value for (name, key), value in point.items() if not changes_inputs(name)}
    input_options = {(name, key): value for (name, key), value in reference.items() if changes_inputs(name)}
    return {**model_options, **input_options}
