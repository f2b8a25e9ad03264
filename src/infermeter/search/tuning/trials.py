"""What is known of each candidate so far."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from infermeter.engine.planning.request import Point, spelt
from infermeter.search.tuning.steps import Outcome
from infermeter.spec.record import Quality, Result, Tried, TriedState
from infermeter.stats.intervals import Estimate

SAME = Estimate(1.0, 1.0, 1.0)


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
    is_lossy: bool = False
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

    def take_quality(self, outcome: Outcome) -> None:
        if not outcome.comparisons:
            self.state, self.reason = "failed", outcome.fault
            return
        self.quality = quality = outcome.lead.quality
        if quality and quality.verdict == "lost":
            self.state = "lost"
        elif outcome.lead.outputs == "differ":
            self.take_difference(outcome)
        elif self.is_lossy and not (quality and quality.verdict == "kept"):
            unjudged = (each.message for each in outcome.lead.findings if each.code == "quality_unjudged")
            self.state, self.reason = "open", next(unjudged, "")
        else:
            self.state = "right"

    def take_difference(self, outcome: Outcome) -> None:
        check = outcome.lead.output_check
        self.state, self.reason = "wrong", f"its outputs differ: {check.message}" if check else "its outputs differ"

    def row(self) -> Tried:
        result, is_measured = self.result, self.result is not None and self.state not in ("failed", "skipped")
        peaks = (result.metrics.get(name) for name in ("peak_device_memory", "peak_memory")) if result else ()
        memory = next((each.value for each in peaks if each and each.value), None)
        ratio, low, high = (self.ratio.value, self.ratio.low, self.ratio.high) if is_measured else (None, None, None)
        quality = self.quality or (self.form.quality if self.form else None)
        state = self.form.state if self.form and self.state == "unjudged" and not self.form.may_win else self.state
        figures = (ratio, low, high, memory, quality)
        return Tried(self.change, state, result.id if result else None, *figures, self.reason or None, self.outputs)
