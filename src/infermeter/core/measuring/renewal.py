"""Decides when compared sides get new fork servers, so that one server's luck does not pass for a difference."""

from __future__ import annotations

import math

from infermeter.core.analysis.pairing import pair_up, server_deviation
from infermeter.core.measuring.schedule import Schedule
from infermeter.core.spec.trace import Trace

#: New fork servers are worth their imports only where the interval may come within this many times their deviation.
_CLOSE_DEVIATIONS = 5
#: The rounds until the next renewal are the rounds so far, divided by this.
_RENEWAL_GAP_DIVISOR = 5
#: A schedule with more rounds than this waits one round longer.
_MANY_ROUNDS = 16


def next_renewal_round(rounds_done: int, schedule: Schedule) -> int:
    """Return after how many rounds to consider new fork servers again. Each costs an import, so the gaps grow."""
    gap = rounds_done // _RENEWAL_GAP_DIVISOR
    if schedule.rounds > _MANY_ROUNDS:
        gap += 1
    return rounds_done + max(1, gap)


def is_renewal_worthwhile(
    baseline: Trace, candidate: Trace, alpha: float, rounds_done: int, schedule: Schedule
) -> bool:
    """Return whether a comparison is close enough that the difference between two fork servers could decide it."""
    small_difference = _CLOSE_DEVIATIONS * server_deviation(baseline, candidate)
    if not small_difference:
        return False
    pair = pair_up(baseline, candidate, alpha).get("latency")
    if not pair:
        return False
    if schedule.samples:
        return abs(math.log(pair.ratio.value)) < small_difference
    final_half_width: float = pair.ratio.half_width * (rounds_done / schedule.rounds) ** 0.5
    return final_half_width < small_difference
