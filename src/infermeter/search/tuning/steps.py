"""The measurements that `tune` asks for. Each is a plan, and all that they give is kept."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from infermeter.core.planning.plan import Plan
from infermeter.core.planning.request import Point
from infermeter.core.processes.pool import Pool
from infermeter.core.running.execution import Delivery, Execution, execute
from infermeter.core.spec import registry
from infermeter.core.spec.record import Comparison, Record, Result
from infermeter.core.stats.intervals import Estimate
from infermeter.errors import UsageError
from infermeter.search.tuning.space import Space
from infermeter.sources.program import Program

#: Seconds of timed calls for each side; and the confidence of intervals that only steer the search.
_SCREENING, _RACING, _ROUGH = 1.0, 3.0, 0.8
_SLOW_CALL = 0.2
_INPUTS_FOR_LAYERS = 16
_LEAST_TIMEOUT = 20.0
NO_TIME = "there was no time left. Raise --budget"


@dataclass(frozen=True)
class Outcome:
    """Of one candidate beside its reference. Without comparisons, `fault` says why."""

    base: Result | None = None
    result: Result | None = None
    comparisons: Mapping[str, Comparison] | None = None
    fault: str = ""
    #: Whether it was the search's budget that ended it.
    ran_out_of_time: bool = False

    @property
    def lead(self) -> Comparison:
        assert self.comparisons
        return self.comparisons["latency"]

    def measure(self, goal: str) -> Comparison | None:
        names = {"memory": ("peak_device_memory", "peak_memory"), "throughput": ("time_per_request", "mean_latency")}
        return next(
            (found for name in names.get(goal, ("latency",)) if (found := (self.comparisons or {}).get(name))), None
        )

    def ratio(self, goal: str) -> Estimate | None:
        """Lower is better. For throughput it is of the time for one input."""
        if not ((found := self.measure(goal)) and self.base and self.result):
            return None
        sizes = [each.case.get("batch") or 1 for each in (self.base, self.result)]
        scale = sizes[0] / sizes[1] if found.metric == "mean_latency" else 1.0
        return Estimate(found.ratio * scale, found.low and found.low * scale, found.high and found.high * scale)


class Steps:
    def __init__(
        self,
        space: Space,
        delivery: Delivery,
        done: Execution,
        pool: Pool | None,
        live: Mapping[str, Program] | None,
        deadline: float,
    ) -> None:
        self._space, self._delivery, self._done, self._pool, self._live = space, delivery, done, pool, live
        self._deadline = deadline
        self._call = 0.0
        #: What the progress bar says beside each step.
        self.note = ""

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    def _execute(self, plan: Plan, within: float | None = None) -> Record:
        delivery = replace(self._delivery, note=f"{max(0.0, self.left):.0f} s left. {self.note}")
        is_limited = self._pool and within is not None
        with self._pool.limiting(max(within or 0.0, _LEAST_TIMEOUT)) if self._pool and is_limited else nullcontext():
            step = execute(plan, delivery, self._live, self._pool)
        self._done.add(step)
        return step.record

    def _outcomes(self, plan: Plan, within: float | None = None) -> list[Outcome]:
        try:
            record = self._execute(plan, within)
        except UsageError as refusal:
            return [Outcome(fault=str(refusal))] * sum(len(group.cases) - 1 for group in plan.groups)
        sides = {(each.group, each.side): each for each in record.results}
        found = []
        for key, count in ((plan.key(group), len(group.cases)) for group in plan.groups):
            base = sides[key, 0]
            for result in (sides[key, side] for side in range(1, count)):
                own = {each.metric: each for each in record.comparisons if each.candidate == result.id}
                error = result.error or base.error
                fault = f"{error.kind.replace('_', ' ')}: {error.message}" if error else ""
                is_cut_short = within is not None and within < plan.effort.timeout
                if error and error.kind == "timeout" and is_cut_short:
                    found.append(Outcome(base, result, None, NO_TIME, ran_out_of_time=True))
                else:
                    found.append(Outcome(base, result, None if error else own, fault))
        return found

    def _quick(self, plan: Plan, stage: str, seconds: float) -> Plan:
        """Slow calls get the fewest samples that give an interval."""
        effort = plan.effort
        if not (effort.time or effort.iterations):
            is_slow = self._call * _SCREENING / seconds > _SLOW_CALL and not plan.groups[0].cases[0].instances
            effort = replace(effort, iterations=round(3 * seconds)) if is_slow else replace(effort, time=seconds)
        rules = replace(plan.rules, confidence=_ROUGH)
        return replace(plan, effort=effort, rules=rules, stage=stage, judges_quality=False)

    def baseline(self) -> Result:
        """Bad input shows here, and is the user's to mend."""
        plan = self._space.plan({})
        rules = replace(plan.rules, max_drop=None, min_agreement=None)
        effort = replace(plan.effort, iterations=1, warmup=1, time=None, all_inputs=False)
        (result,) = self._execute(replace(plan, effort=effort, rules=rules, stage="baseline")).results
        self._call = 0.0 if result.error else result.metrics["latency"].value or 0.0
        return result

    def screen(self, reference: Point, points: Sequence[Point], within: float) -> list[Outcome]:
        """Each beside the reference, in a group of its own."""
        plans = [self._space.plan(reference, point) for point in points]
        plan = replace(plans[0], groups=[each.groups[0] for each in plans], error_share=len(plans))
        return self._outcomes(self._quick(plan, "screen", _SCREENING), within)

    def race(self, reference: Point, points: Sequence[Point], within: float) -> list[Outcome]:
        plan = replace(self._space.plan(reference, *points), error_share=len(points))
        return self._outcomes(self._quick(plan, "race", _RACING), within)

    def judge(self, reference: Point, point: Point, share: float) -> Outcome:
        plan = self._space.plan(reference, point)
        effort = replace(plan.effort, iterations=1, warmup=0, time=None)
        return self._outcomes(
            replace(plan, effort=effort, stage="judge", error_share=share, accepts_equal_outputs=True)
        )[0]

    def confirm(self, point: Point, share: float, is_here: bool) -> Outcome:
        plan = self._space.plan({}, point)
        effort = replace(plan.effort, cluster=None) if is_here else plan.effort
        if not (effort.uncertainty or effort.iterations):  # or it would stop as soon as it knew the direction
            effort = replace(effort, uncertainty=0.03)
        plan = replace(plan, runs_every_input=True, accepts_equal_outputs=True)
        return self._outcomes(replace(plan, effort=effort, stage="confirm", error_share=share))[0]

    def run_every_input(self) -> Result:
        """Run the baseline on all the real inputs, as it is about to be saved."""
        plan = self._space.plan({})
        effort = replace(plan.effort, iterations=1, warmup=0, time=None, cluster=None)
        return self._execute(replace(plan, effort=effort, stage="every input", runs_every_input=True)).results[0]

    def worst_layers(self, point: Point) -> list[str]:
        """The paths of those that quantising changes, by their own error."""
        space = self._space
        unloaded = ("instances", "limit", "sort_by_length", "batch", "prompt_tokens", "new_tokens", "metric")
        base = space.base.changed({name: registry.options()[name].unset for name in unloaded})
        base = replace(base, workload="layers", max_inputs=_INPUTS_FOR_LAYERS, runtime=space.runtime(point))
        own = {axis: value for axis, value in point.items() if axis[0] not in unloaded}
        try:
            plan = replace(space, base=base).plan({}, own)
            effort = replace(plan.effort, iterations=1, warmup=0, time=None)
            rows = self._execute(replace(plan, effort=effort, stage="layers", judges_quality=False)).results
        except UsageError:
            return []
        errors = {
            row.case["layer"]: found.value for row in rows if (found := row.metrics.get("own_error")) and found.value
        }
        return sorted((path for path in errors if path and errors[path] > 1e-4), key=lambda path: -errors[path])
