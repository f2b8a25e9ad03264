"""What is known of each candidate so far."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from infermeter.core.analysis.correctness import loses_quality, may_win, skips_work
from infermeter.core.planning.request import Point, spelt
from infermeter.core.spec.record import Comparison, Correct, Quality, Result, Tried, TriedState
from infermeter.core.stats.intervals import Estimate
from infermeter.report.ranking import as_clause
from infermeter.search.tuning.steps import Outcome

SAME = Estimate(1.0, 1.0, 1.0)
_AT_ANOTHER_BATCH = ", at another batch size."


def times(first: Estimate, second: Estimate) -> Estimate:
    """The product of two independent ratios."""
    value = first.value * second.value
    if not (first.low and first.high and second.low and second.high):
        return Estimate(value)
    reach = math.hypot(math.log(first.high / first.low), math.log(second.high / second.low)) / 2
    return Estimate(value, value / math.exp(reach), value * math.exp(reach))


@dataclass(eq=False)
class Trial:
    point: Point
    #: `unjudged` until it is known whether a lossy one is still right.
    state: TriedState
    reason: str = ""
    #: Over the baseline, in what the goal counts.
    ratio: Estimate = field(default=SAME)
    result: Result | None = None
    quality: Quality | None = None
    outputs: str | None = None
    correct: Correct | None = None
    correct_reason: str | None = None
    is_lossy: bool = False
    #: Whether the budget left no time to measure it.
    is_untried: bool = False
    #: Its part of the error rate. A setting shares that of the candidate that it adjusts.
    share: float = 0.5
    #: The candidate whose verdict on quality holds for it too, until it is confirmed itself.
    form: Trial | None = None

    @property
    def change(self) -> str:
        return spelt(self.point)

    @property
    def may_win(self) -> bool:
        return self.state in ("right", "unjudged") and (not self.form or self.form.may_win)

    @property
    def simplicity(self) -> tuple[bool, int, float]:
        return self.is_lossy, len(self.point), self.ratio.value

    def note(self, comparison: Comparison) -> None:
        """Keep the latest verdict on its correctness, with the evidence."""
        self.outputs, self.quality = comparison.outputs, comparison.quality or self.quality
        self.correct, self.correct_reason = comparison.correct, comparison.correct_reason

    def take_verdict(self, outcome: Outcome) -> None:
        """Let a step that checked it in full decide whether it may win."""
        if not outcome.comparisons:
            self.fail(outcome)
            return
        lead = outcome.lead
        self.note(lead)
        if may_win(lead):
            self.state, self.reason = "right", ""
        elif lead.correct != "no" and skips_work(lead):
            self.state, self.reason = "failed", "its timed calls, or the baseline's, skip the work. Turn the cache off"
        elif lead.correct == "unknown":
            self.state, self.reason = "open", as_clause(lead.correct_reason)
        else:
            self.state, self.reason = "lost" if loses_quality(lead) else "wrong", as_clause(lead.correct_reason)

    def inherit(self, twin: Trial) -> None:
        """Take the verdict of the same candidate at a batch size where it could be compared."""
        if twin.state in ("wrong", "lost", "open", "failed"):
            self.state, self.reason = "wrong" if twin.correct == "no" else "open", twin.reason
        if twin.correct_reason:
            self.correct, self.outputs = twin.correct, twin.outputs
            self.correct_reason = twin.correct_reason.removesuffix(_AT_ANOTHER_BATCH).rstrip(".") + _AT_ANOTHER_BATCH

    def fail(self, outcome: Outcome) -> None:
        """Record a step that gave no comparison."""
        self.state, self.reason = "skipped" if outcome.ran_out_of_time else "failed", outcome.fault
        self.is_untried = outcome.ran_out_of_time
        error = outcome.result.error if outcome.result else None
        if error and error.kind in ("exception", "crash") and outcome.base and not outcome.base.error:
            self.correct, self.correct_reason = "no", f"It fails where the baseline does not: {error.message}"

    def row(self) -> Tried:
        result, is_measured = self.result, self.result is not None and self.state not in ("failed", "skipped")
        peaks = (result.metrics.get(name) for name in ("peak_device_memory", "peak_memory")) if result else ()
        memory = next((each.value for each in peaks if each and each.value), None)
        ratio, low, high = (self.ratio.value, self.ratio.low, self.ratio.high) if is_measured else (None, None, None)
        quality = self.quality or (self.form.quality if self.form else None)
        state = self.form.state if self.form and self.state == "unjudged" and not self.form.may_win else self.state
        figures = (ratio, low, high, memory, quality)
        verdict = (self.outputs, self.correct, self.correct_reason)
        return Tried(self.change, state, result.id if result else None, *figures, self.reason or None, *verdict)
