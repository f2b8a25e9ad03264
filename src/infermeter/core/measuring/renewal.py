"""Decides when compared sides get new fork servers, so that one server's luck does not pass for a difference."""

from __future__ import annotations

import math

from infermeter.core.analysis.pairing import needs_more_servers, pair_up
from infermeter.core.measuring.schedule import Schedule
from infermeter.core.spec.trace import Trace

#: New fork servers are worth their imports only where an interval this narrow is in reach, and is needed.
_SMALL_DIFFERENCE = 0.05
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
    if not needs_more_servers(baseline, candidate):
        return False
    pair = pair_up(baseline, candidate, alpha).get("latency")
    if not pair:
        return False
    if schedule.samples:
        return abs(math.log(pair.ratio.value)) < _SMALL_DIFFERENCE
    final_half_width: float = pair.ratio.half_width * (rounds_done / schedule.rounds) ** 0.5
    return final_half_width < _SMALL_DIFFERENCE
