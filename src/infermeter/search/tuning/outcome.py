"""What one measurement of `tune` shows about one candidate."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from infermeter.core.planning.plan import Plan
from infermeter.core.processes.process import PAST_DEADLINE
from infermeter.core.running.deadline import was_cut_short
from infermeter.core.spec.record import Comparison, Record, Result
from infermeter.core.stats.intervals import Estimate

#: For each goal, the metrics that stand for it. The first one that was measured counts.
GOAL_METRICS = {
    "latency": ("latency",),
    "throughput": ("time_per_request", "mean_latency"),
    "memory": ("peak_device_memory", "peak_memory"),
}


@dataclass(frozen=True)
class Outcome:
    """The results of one candidate and of the reference that it was measured beside, with their comparisons."""

    reference: Result | None = None
    candidate: Result | None = None
    #: The comparisons by metric. If there are none, `failure` says why.
    comparisons: Mapping[str, Comparison] = field(default_factory=dict)
    failure: str = ""
    #: Whether it was the search's budget that ended the measurement.
    ran_out_of_time: bool = False

    @property
    def lead(self) -> Comparison:
        """Return the comparison of latency, which holds the evidence on correctness."""
        return self.comparisons["latency"]

    def goal_comparison(self, goal: str) -> Comparison | None:
        """Return the comparison of the metric that stands for the goal, or None if no such metric was measured."""
        for metric in GOAL_METRICS[goal]:
            if metric in self.comparisons:
                return self.comparisons[metric]
        return None

    def ratio(self, goal: str) -> Estimate | None:
        """Return the candidate over the reference in what the goal counts, or None if that was not measured.

        Lower is better. For throughput it is the ratio of the times for one input.
        """
        comparison = self.goal_comparison(goal)
        if not (comparison and self.reference and self.candidate):
            return None
        scale = 1.0
        if comparison.metric == "mean_latency":  # the time for a whole batch
            scale = _batch_size(self.reference) / _batch_size(self.candidate)
        low = None if comparison.low is None else comparison.low * scale
        high = None if comparison.high is None else comparison.high * scale
        return Estimate(comparison.ratio * scale, low, high)


def outcomes_of(plan: Plan, record: Record) -> list[Outcome]:
    """Return the outcome of each candidate of a plan, in order."""
    results = {(result.group, result.side): result for result in record.results}
    outcomes = []
    for group in plan.groups:
        key = plan.key(group)
        for side in range(1, len(group.cases)):
            outcomes.append(_outcome(results[key, 0], results[key, side], record))
    return outcomes


def _outcome(reference: Result, candidate: Result, record: Record) -> Outcome:
    """Return a candidate's comparisons from the record, or else the error of whichever side failed."""
    comparisons = [comparison for comparison in record.comparisons if comparison.candidate == candidate.id]
    if was_cut_short([reference, candidate], comparisons):
        return Outcome(reference, candidate, failure=PAST_DEADLINE, ran_out_of_time=True)
    if error := candidate.error or reference.error:
        return Outcome(reference, candidate, failure=f"{error.kind.replace('_', ' ')}: {error.message}")
    return Outcome(reference, candidate, {comparison.metric: comparison for comparison in comparisons})


def _batch_size(result: Result) -> int:
    """Return the number of inputs in one call of a result."""
    return result.case.get("batch") or 1
