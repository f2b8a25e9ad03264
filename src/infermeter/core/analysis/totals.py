"""Adds up the total time of a side's calls, which shows the stalls that a median hides."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from infermeter.core.spec.record import Block
from infermeter.core.stats import warmup
from infermeter.core.stats.totals import Total

#: After a switch from another side, about this many calls run on cold caches.
_COLD_CALLS = 4
#: Fewer switches than this do not show what one usually costs.
_MIN_SWITCHES = 8
#: A cold call loses no more than this many seconds, or than the time of a typical call if that is longer.
_MAX_COLD_SECONDS = 0.001
#: A stall that comes at random once in n calls is very likely seen in this many times n calls.
_CALLS_PER_RANDOM_STALL = 3


class _Turn(NamedTuple):
    """The calls of one timed block."""

    round: int
    #: Whether the calls begin with those that were made right after a switch from another side.
    follows_switch: bool
    seconds: list[float]


def totals_by_round(blocks: Iterable[Block]) -> dict[int, Total]:
    """Return the total seconds and the number of calls in each round.

    A stall may fall on the call after a switch of sides, so that call counts too, less what a switch usually costs.
    Where that cost is not known, the call is left out.
    """
    turns = _timed_turns(blocks)
    cold_costs = _usual_cold_costs([turn.seconds for turn in turns if turn.follows_switch])
    totals: dict[int, Total] = {}
    for turn in turns:
        call_seconds = turn.seconds
        cold_seconds = 0.0
        if turn.follows_switch and cold_costs:
            cold_seconds = sum(min(cost, seconds / 2) for cost, seconds in zip(cold_costs, call_seconds))
        elif turn.follows_switch:
            call_seconds = call_seconds[1:]
        total_seconds, calls = totals.get(turn.round, (0.0, 0.0))
        totals[turn.round] = total_seconds + sum(call_seconds) - cold_seconds, calls + len(call_seconds)
    return totals


def _timed_turns(blocks: Iterable[Block]) -> list[_Turn]:
    """Return each timed block's calls, joined to those that warmed the caches just before it."""
    turns = []
    lead_in: list[float] = []
    for block in blocks:
        if block.phase == "timed" and block.values:
            if block.inputs or block.parts:  # the calls before such a block were of another kind
                lead_in = []
            turns.append(_Turn(block.round, bool(lead_in), lead_in + block.values))
        lead_in = block.values if block.phase == "switch" else []
    return turns


def _usual_cold_costs(turns: list[list[float]]) -> list[float]:
    """Return the seconds that each of the first calls after a switch usually loses, or nothing if too few were seen.

    That loss is small, and it fades, so no call's cost may be above that of the one before.
    """
    if len(turns) < _MIN_SWITCHES:
        return []
    typical_seconds = median(seconds for turn in turns for seconds in turn[1:])
    usual_turn_length = int(median(len(turn) for turn in turns))
    costs = []
    cost = max(typical_seconds, _MAX_COLD_SECONDS)
    for position in range(min(_COLD_CALLS, usual_turn_length - 1)):
        usual_seconds = median(turn[position] for turn in turns if len(turn) > position)
        cost = min(cost, max(0.0, usual_seconds - typical_seconds))
        costs.append(cost)
    return costs


def calls_timed(blocks: Iterable[Block]) -> int:
    """Return how many calls the timed blocks hold. One sample may be the mean of several calls."""
    return sum(len(block.values) * block.calls for block in blocks if block.phase == "timed")


def rarest_detectable_stall(blocks: Sequence[Block]) -> int:
    """Return the largest n for which a stall that comes once in n calls would very likely have been seen.

    If it comes at random, that takes three times as many calls. If it comes by count, one process must live that long.
    """
    calls_by_process: dict[int, int] = {}
    for block in blocks:
        calls_by_process[block.process] = calls_by_process.get(block.process, 0) + len(block.values) * block.calls
    return max(1, min(calls_timed(blocks) // _CALLS_PER_RANDOM_STALL, int(median(calls_by_process.values()))))


def warmup_stall_period(blocks: Sequence[Block]) -> float:
    """Return the number of calls from stall to stall in the first process's warm-up, or 0 if it had none."""
    first_warmup = (block for block in blocks if block.phase == "warmup" and block.process == blocks[0].process)
    times = [seconds for block in first_warmup for seconds in block.values]
    if not times:
        return 0.0
    settled_times = times[warmup.settled_after(times) :]
    return warmup.stall_period(settled_times or times)
