"""The measurements that `tune` asks for. Each step is a plan, and all its results are kept."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from infermeter.core.planning.plan import Plan
from infermeter.core.planning.request import Point
from infermeter.core.processes.pool import Pool
from infermeter.core.running.deadline import was_cut_short
from infermeter.core.running.execution import Delivery, Execution, execute
from infermeter.core.spec import registry
from infermeter.core.spec.record import Record, Result
from infermeter.core.spec.settings import SamplingSettings
from infermeter.errors import UsageError
from infermeter.search.tuning.float_layers import QuantizedLayer, quantized_layers
from infermeter.search.tuning.outcome import Outcome, outcomes_of
from infermeter.search.tuning.space import Space
from infermeter.sources.program import Program

#: The time in timed calls for each side.
_SCREENING_SECONDS = 1.0
_RACING_SECONDS = 3.0
#: The confidence of intervals that only steer the search.
_ROUGH_CONFIDENCE = 0.8
#: A call is slow if it takes more than this share of a step's time. It then gets the fewest samples that give an
#: interval, which is this many for each second of the step.
_SLOW_CALL_SHARE = 0.2
_SLOW_CALL_SAMPLES_PER_SECOND = 3
#: The half-width of the interval that the confirming run aims for.
_CONFIRMATION_UNCERTAINTY = 0.03
#: The confirming run's timing takes about this many times as long as one side's timed calls.
_CONFIRMATION_TIME_FACTOR = 4
#: However little of the budget is left, each of its sides is timed for this long, and for this many calls.
_MIN_CONFIRMATION_SECONDS = 1.0
_MIN_CONFIRMATION_CALLS = 12
#: However little of the budget is left, a step that has begun gets this long before it is ended.
_MIN_STEP_SECONDS = 5.0
#: The layers' errors are measured on this many real inputs.
_LAYER_ERROR_INPUTS = 16
_OPTIONS_NOT_FOR_LAYERS = ("instances", "limit", "sort_by_length", "batch", "prompt_tokens", "new_tokens", "metric")


class Steps:
    """Carries out the search's measurements, and adds them to one execution."""

    def __init__(
        self,
        space: Space,
        delivery: Delivery,
        execution: Execution,
        pool: Pool | None,
        live: Mapping[str, Program] | None,
    ) -> None:
        self._space = space
        self._delivery = delivery
        self._execution = execution
        self._pool = pool
        self._live = live
        self._baseline_call_seconds = 0.0
        #: What the progress bar says beside each step.
        self.progress_note = ""

    @property
    def keeps_answers(self) -> bool:
        """Whether the baseline's answers on the real inputs are kept from one step to the next."""
        return self._pool is not None and not self._space.request.sampling_settings.cluster

    def try_baseline(self, calls: int = 1) -> Result:
        """Time this many calls of the baseline, and return its result. Bad input raises `UsageError` here."""
        plan = self._space.plan({})
        rules = replace(plan.rules, max_drop=None, min_agreement=None)
        sampling = replace(plan.sampling_settings, iterations=calls, warmup=1, time=None, all_inputs=False)
        (result,) = self._execute(replace(plan, sampling_settings=sampling, rules=rules, stage="baseline")).results
        if not result.error:
            self._baseline_call_seconds = result.metrics["latency"].value or 0.0
        return result

    def screen(self, reference: Point, candidates: Sequence[Point], time_limit: float) -> list[Outcome]:
        """Compare each candidate briefly with the reference, in a group of its own."""
        plans = [self._space.plan(reference, candidate) for candidate in candidates]
        combined = replace(plans[0], groups=[plan.groups[0] for plan in plans], error_share=len(plans))
        return self._compare(self._rough_plan(combined, "screen", _SCREENING_SECONDS), time_limit)

    def race(self, reference: Point, candidates: Sequence[Point], time_limit: float) -> list[Outcome]:
        """Compare all the candidates with the reference in one group, for longer than a screening does."""
        plan = replace(self._space.plan(reference, *candidates), error_share=len(candidates))
        return self._compare(self._rough_plan(plan, "race", _RACING_SECONDS), time_limit)

    def judge(self, candidate: Point, error_share: float) -> Outcome:
        """Compare a candidate's quality with the baseline's on the real inputs, with next to no timing."""
        plan = self._space.plan({}, candidate)
        sampling = _one_sample(plan.sampling_settings)
        plan = replace(
            plan, sampling_settings=sampling, stage="judge", error_share=error_share, accepts_equal_outputs=True
        )
        return self._compare(plan)[0]

    def confirm(self, candidate: Point, error_share: float, timing_seconds: float) -> Outcome:
        """Compare a candidate with the baseline in full: at the user's confidence, and on every real input.

        The timing is shortened to about `timing_seconds`, as far as that leaves enough calls for an interval.
        """
        plan = self._space.plan({}, candidate)
        sampling = self._sampling_within(plan, timing_seconds)
        if self._space.saves_winner:  # the winner is saved from this machine, so it is measured here too
            sampling = replace(sampling, cluster=None)
        if not (sampling.uncertainty or sampling.iterations):  # or it would stop as soon as it knew the direction
            sampling = replace(sampling, uncertainty=_CONFIRMATION_UNCERTAINTY)
        plan = replace(
            plan,
            sampling_settings=sampling,
            stage="confirm",
            error_share=error_share,
            runs_every_input=True,
            accepts_equal_outputs=True,
        )
        return self._compare(plan)[0]

    def _sampling_within(self, plan: Plan, seconds: float) -> SamplingSettings:
        """Return a plan's sampling, with less than the default time if that would take longer than `seconds` in all."""
        sampling = plan.sampling_settings
        case = plan.groups[0].cases[0]
        defaults = registry.workload(case.workload).sampling_defaults(case, True)
        least_seconds = max(_MIN_CONFIRMATION_SECONDS, _MIN_CONFIRMATION_CALLS * self._baseline_call_seconds)
        side_seconds = max(least_seconds, seconds / _CONFIRMATION_TIME_FACTOR)
        if sampling.time or sampling.iterations or defaults.wave or side_seconds >= defaults.budget:
            return sampling
        return replace(sampling, time=side_seconds)

    def run_baseline_on_every_input(self) -> Result:
        """Run the baseline on all the real inputs, as must be done before it is saved, and return its result."""
        plan = self._space.plan({})
        sampling = replace(_one_sample(plan.sampling_settings), cluster=None)
        return self._execute(
            replace(plan, sampling_settings=sampling, stage="every input", runs_every_input=True)
        ).results[0]

    def measure_layers(self, quantized: Point, time_limit: float) -> list[QuantizedLayer] | None:
        """Return the error and the saving of each layer that a quantised point changes, or None if time ran out."""
        try:
            record = self._execute(self._layers_plan(quantized), time_limit)
        except UsageError:
            return []
        if was_cut_short(record.results, record.comparisons):
            return None
        return quantized_layers(record.results, self._space.situation.goal)

    def _layers_plan(self, quantized: Point) -> Plan:
        """Return a plan that compares a quantised point with the baseline on the same runtime, layer by layer."""
        space = self._space
        unset = {name: registry.options()[name].unset for name in _OPTIONS_NOT_FOR_LAYERS}
        baseline_case = replace(
            space.baseline_case.changed({**unset, "depth": "all"}),
            workload="layers",
            max_inputs=_LAYER_ERROR_INPUTS,
            runtime=space.runtime(quantized),
        )
        candidate = {(name, key): value for (name, key), value in quantized.items() if name not in unset}
        plan = replace(space, baseline_case=baseline_case).plan({}, candidate)
        return self._rough_plan(plan, "layers", _SCREENING_SECONDS)

    def _rough_plan(self, plan: Plan, stage: str, seconds: float) -> Plan:
        """Return the plan cut down to about `seconds` for each side, at low confidence and without judging quality."""
        sampling = plan.sampling_settings
        if not (sampling.time or sampling.iterations):
            is_slow = self._baseline_call_seconds / seconds > _SLOW_CALL_SHARE
            if is_slow and not plan.groups[0].cases[0].instances:
                sampling = replace(sampling, iterations=round(_SLOW_CALL_SAMPLES_PER_SECOND * seconds))
            else:
                sampling = replace(sampling, time=seconds)
        rules = replace(plan.rules, confidence=_ROUGH_CONFIDENCE)
        return replace(plan, sampling_settings=sampling, rules=rules, stage=stage, judges_quality=False)

    def _compare(self, plan: Plan, time_limit: float | None = None) -> list[Outcome]:
        """Carry out a plan, and return each candidate's outcome. If the plan is refused, they all fail."""
        try:
            record = self._execute(plan, time_limit)
        except UsageError as refusal:
            candidate_count = sum(len(group.cases) - 1 for group in plan.groups)
            return [Outcome(failure=str(refusal))] * candidate_count
        return outcomes_of(plan, record)

    def _execute(self, plan: Plan, time_limit: float | None = None) -> Record:
        """Carry out a plan, keep its record with the rest of the search, and return that record."""
        delivery = replace(self._delivery, note=self.progress_note)
        with ExitStack() as stack:
            if self._pool and time_limit is not None:
                stack.enter_context(self._pool.with_time_limit(max(time_limit, _MIN_STEP_SECONDS)))
            step = execute(plan, delivery, self._live, self._pool)
        self._execution.add(step)
        return step.record


def _one_sample(sampling: SamplingSettings) -> SamplingSettings:
    """Return the settings for a step that is about outputs and not time: one sample, with no warm-up."""
    return replace(sampling, iterations=1, warmup=0, time=None)
