"""Detects calls whose mean and median disagree: within one side, and between two that are compared."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median

from infermeter.core.spec.record import Block, Comparison, Finding, Metric
from infermeter.core.stats.describe import percentile
from infermeter.core.text.digits import quantity, rough_percent

#: Fewer calls than this say nothing of the shape of their distribution.
_MIN_CALLS = 30
#: Calls are uneven if their mean is more than this many times their median.
_MAX_MEAN_OVER_MEDIAN = 1.15
#: A call is slow if it takes this many times as long as a typical or a quick one.
_SLOW_CALL_FACTOR = 1.5
#: Calls have two speeds if their sorted times jump by this factor within a twentieth of them.
_SPEED_GAP_FACTOR = 1.4
#: A mean and a median surely differ only if they lie this share apart.
_MIN_SURE_GAP = 0.05


def uneven_calls_finding(blocks: Sequence[Block], mean: Metric) -> Finding | None:
    """Return a finding if calls on one input have two speeds, or so many are slow that the median misleads."""
    timed = [block for block in blocks if block.phase == "timed"]
    ordered = sorted(seconds for block in timed for seconds in block.values)
    if len(ordered) < _MIN_CALLS or any(block.inputs for block in timed) or not mean.value:
        return None
    remedy = f"The mean is {quantity(mean.value, 's', 3)}: plan with that."
    if speeds := _find_two_speeds(ordered):
        quick, slow = (quantity(seconds, "s", 2) for seconds in speeds)
        message = f"Calls have two speeds, {quick} and {slow}, so the median says little. {remedy}"
        return Finding("uneven_calls", message)

    typical = median(ordered)
    # One burst of the machine's moves the mean, but not its interval's lower end.
    is_mean_high = mean.value > _MAX_MEAN_OVER_MEDIAN * typical and (mean.low or 0.0) > typical * (1 + _MIN_SURE_GAP)
    if not is_mean_high:
        return None
    slow_calls = [seconds for seconds in ordered if seconds > _SLOW_CALL_FACTOR * typical]
    if not slow_calls:
        return None
    return Finding(
        "uneven_calls",
        f"{rough_percent(len(slow_calls) / len(ordered))} of the calls take about "
        f"{quantity(median(slow_calls), 's', 2)}, where the typical one takes {quantity(typical, 's', 2)}. {remedy}",
    )


def _find_two_speeds(ordered: list[float]) -> tuple[float, float] | None:
    """Return the medians below and above a wide gap near the middle of these sorted times, or None if there is none."""
    if percentile(ordered, 70) < _SLOW_CALL_FACTOR * percentile(ordered, 30):
        return None
    count = len(ordered)
    step = max(1, count // 20)
    middle_indices = range(count * 3 // 10, count * 7 // 10 - step)
    last_quick = max(middle_indices, key=lambda index: ordered[index + step] / ordered[index])
    first_slow = last_quick + step
    if ordered[first_slow] > _SPEED_GAP_FACTOR * ordered[last_quick]:
        return median(ordered[: last_quick + 1]), median(ordered[first_slow:])
    return None


def median_and_mean_disagree(typical: Comparison, total: Comparison) -> bool:
    """Return whether the ratio of two sides' typical calls and that of their total times differ enough to report."""
    if not (typical.low and typical.high and total.low and total.high):
        return False
    gap = abs(math.log(total.ratio / typical.ratio))
    # A gap must be large beside the change itself: between 3.0 and 3.1 times as fast there is nothing to report.
    smaller_change = min(abs(math.log(typical.ratio)), abs(math.log(total.ratio)))
    min_gap = max(typical.margin or 0.0, smaller_change / 10)
    if total.low > typical.high or total.high < typical.low:
        return gap > min_gap
    is_outside = not total.low <= typical.ratio <= total.high
    return is_outside and total.verdict != typical.verdict and gap > max(2 * min_gap, _MIN_SURE_GAP)
