"""Calls whose mean and median tell different stories: of one side, and of two that are compared."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median

from infermeter.core.spec.record import Block, Comparison, Finding, Metric
from infermeter.core.stats.describe import percentile
from infermeter.core.text.digits import quantity, rough_percent

_FEWEST_CALLS = 30
_ABOVE_MEDIAN = 1.15
_SLOW_CALL = 1.5
_SURELY_APART = 0.05


def _two_speeds(ordered: list[float]) -> tuple[float, float] | None:
    """The medians below and above a wide gap that lies near the middle."""
    count = len(ordered)
    if percentile(ordered, 70) < _SLOW_CALL * percentile(ordered, 30):
        return None
    step = max(1, count // 20)
    at = max(range(count * 3 // 10, count * 7 // 10 - step), key=lambda i: ordered[i + step] / ordered[i])
    return (median(ordered[: at + 1]), median(ordered[at + step :])) if ordered[at + step] > 1.4 * ordered[at] else None


def uneven_calls(blocks: Sequence[Block], mean: Metric) -> Finding | None:
    timed = [block for block in blocks if block.phase == "timed"]
    ordered = sorted(value for block in timed for value in block.values)
    if len(ordered) < _FEWEST_CALLS or any(block.inputs for block in timed) or not mean.value:
        return None
    typical, remedy = median(ordered), f"The mean is {quantity(mean.value, 's', 3)}: plan with that."
    if speeds := _two_speeds(ordered):
        quick, slow = (quantity(each, "s", 2) for each in speeds)
        return Finding(
            "uneven_calls", f"Calls have two speeds, {quick} and {slow}, so the median says little. {remedy}"
        )
    # One burst of the machine's moves the mean, but not its interval's lower end.
    if mean.value > _ABOVE_MEDIAN * typical and (mean.low or 0.0) > typical * (1 + _SURELY_APART):
        slow_calls = [value for value in ordered if value > _SLOW_CALL * typical]
        if slow_calls:
            return Finding(
                "uneven_calls",
                f"{rough_percent(len(slow_calls) / len(ordered))} of the calls take about "
                f"{quantity(median(slow_calls), 's', 2)}, where the typical one takes {quantity(typical, 's', 2)}. "
                + remedy,
            )
    return None


def tell_different_stories(typical: Comparison, total: Comparison) -> bool:
    if not (typical.low and typical.high and total.low and total.high):
        return False
    apart, margin = abs(math.log(total.ratio / typical.ratio)), typical.margin or 0.0
    # Between 3.0 and 3.1 times as fast there is nothing to tell.
    least = max(margin, min(abs(math.log(each.ratio)) for each in (typical, total)) / 10)
    if total.low > typical.high or total.high < typical.low:
        return apart > least
    is_outside = not total.low <= typical.ratio <= total.high
    return is_outside and total.verdict != typical.verdict and apart > max(2 * least, _SURELY_APART)
