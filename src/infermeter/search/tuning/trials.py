"""What the search of `tune` knows of each candidate so far."""

from __future__ import annotations

import math
from dataclasses import dataclass

from infermeter.core.analysis.correctness import loses_quality, may_win, skips_work
from infermeter.core.planning.request import Point, point_text
from infermeter.core.spec.record import Comparison, Correct, Quality, Result, Tried, TriedState
from infermeter.core.stats.intervals import Estimate
from infermeter.report.ranking import as_clause
from infermeter.search.tuning.outcome import GOAL_METRICS, Outcome

#: The ratio of the baseline to itself.
EXACTLY_ONE = Estimate(1.0, 1.0, 1.0)
_AT_ANOTHER_BATCH_SIZE = ", at another batch size."


def multiply_ratios(first: Estimate, second: Estimate) -> Estimate:
    """Return the product of two independent ratios, with an interval if both have one."""
    product = first.value * second.value
    if not (first.low and first.high and second.low and second.high):
        return Estimate(product)
    log_half_width = math.hypot(math.log(first.high / first.low), math.log(second.high / second.low)) / 2
    return Estimate(product, product / math.exp(log_half_width), product * math.exp(log_half_width))


@dataclass(eq=False)
class Trial:
    """One candidate in the search, with its latest measurement and the latest verdict on its correctness."""

    point: Point
    #: A lossy candidate is `unjudged` until it is known whether it is still right.
    state: TriedState
    #: Why it is in that state, where that needs saying.
    reason: str = ""
    #: The candidate over the baseline, in what the goal counts. Lower is better.
    ratio: Estimate = EXACTLY_ONE
    result: Result | None = None
    quality: Quality | None = None
    outputs: str | None = None
    correct: Correct | None = None
    correct_reason: str | None = None
    is_lossy: bool = False
    #: Whether the budget left no time to measure it.
    is_untried: bool = False
    #: The part of the error rate that a lossy candidate took when it was judged.
    error_share: float | None = None
    #: The candidate that it adjusts by a setting, whose verdict on quality holds for it until it is confirmed itself.
    parent: Trial | None = None

    @property
    def change(self) -> str:
        """Return what it changes of the baseline, in the words of `--vs`."""
        return point_text(self.point)

    @property
    def may_win(self) -> bool:
        """Return whether nothing has ruled out this candidate, or the one that it adjusts."""
        if self.parent and not self.parent.may_win:
            return False
        return self.state in ("right", "unjudged")

    @property
    def failed_or_skipped(self) -> bool:
        """Return whether it could not be measured, so that its ratio means nothing."""
        return self.state in ("failed", "skipped")

    @property
    def quality_source(self) -> Trial:
        """Return the trial whose verdict on quality holds for this one: its parent, or else itself."""
        return self.parent or self

    @property
    def complexity(self) -> tuple[bool, int, float]:
        """Return a sort key that puts lossless candidates first, then those with fewer changes, then faster ones."""
        return self.is_lossy, len(self.point), self.ratio.value

    def set_state(self, state: TriedState, reason: str | None = None) -> None:
        """Set the state together with its reason."""
        self.state = state
        self.reason = reason or ""

    def keep_evidence(self, comparison: Comparison) -> None:
        """Keep a comparison's verdict on correctness and its evidence, without changing the state."""
        self.outputs = comparison.outputs
        self.quality = comparison.quality or self.quality
        self.correct = comparison.correct
        self.correct_reason = comparison.correct_reason

    def take_verdict(self, outcome: Outcome) -> None:
        """Set the state from a step that checked this candidate's correctness in full."""
        if not outcome.comparisons:
            self.fail(outcome)
            return
        lead = outcome.lead
        self.keep_evidence(lead)
        if may_win(lead):
            self.set_state("right")
        elif lead.correct != "no" and skips_work(lead):
            self.set_state("failed", "its timed calls, or the baseline's, skip the work. Turn the cache off")
        elif lead.correct == "unknown":
            self.set_state("open", as_clause(lead.correct_reason))
        elif loses_quality(lead):
            self.set_state("lost", as_clause(lead.correct_reason))
        else:
            self.set_state("wrong", as_clause(lead.correct_reason))

    def inherit_verdict(self, twin: Trial) -> None:
        """Take the verdict of the same candidate at a batch size where its outputs could be compared."""
        if twin.state in ("wrong", "lost", "open", "failed"):
            self.set_state("wrong" if twin.correct == "no" else "open", twin.reason)
        if twin.correct_reason:
            self.correct = twin.correct
            self.outputs = twin.outputs
            clause = twin.correct_reason.removesuffix(_AT_ANOTHER_BATCH_SIZE).rstrip(".")
            self.correct_reason = clause + _AT_ANOTHER_BATCH_SIZE

    def fail(self, outcome: Outcome) -> None:
        """Rule the candidate out after a step that gave no comparison. It is incorrect if it alone crashed."""
        self.set_state("skipped" if outcome.ran_out_of_time else "failed", outcome.failure)
        self.is_untried = outcome.ran_out_of_time
        error = outcome.candidate.error if outcome.candidate else None
        reference_ran = outcome.reference is not None and not outcome.reference.error
        if error and error.kind in ("exception", "crash") and reference_ran:
            self.correct = "no"
            self.correct_reason = f"It fails where the baseline does not: {error.message}"

    def to_stored(self) -> Tried:
        """Return the candidate as the record stores it."""
        state = self.state
        if state == "unjudged" and self.parent and not self.parent.may_win:
            state = self.parent.state
        has_ratio = self.result is not None and not self.failed_or_skipped
        return Tried(
            change=self.change,
            state=state,
            result=self.result.id if self.result else None,
            ratio=self.ratio.value if has_ratio else None,
            low=self.ratio.low if has_ratio else None,
            high=self.ratio.high if has_ratio else None,
            memory=_peak_bytes(self.result) if self.result else None,
            quality=self.quality or (None if state == "unjudged" else self.quality_source.quality),
            reason=self.reason or None,
            outputs=self.outputs,
            correct=self.correct,
            correct_reason=self.correct_reason,
        )


def _peak_bytes(result: Result) -> float | None:
    """Return a result's peak memory on its device, or else on the host, or None if neither was measured."""
    for name in GOAL_METRICS["memory"]:
        metric = result.metrics.get(name)
        if metric and metric.value:
            return metric.value
    return None
