"""The total time of a side's calls, which a median does not show."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import median

from infermeter.core.spec.record import Block
from infermeter.core.stats import warmup
from infermeter.core.stats.totals import Total

# After a change of side, about this many calls run on cold caches.
_COLD_CALLS = 4
_FEWEST_SWITCHES = 8
_MOST_COLD_SECONDS = 0.001


def _cold_excess(turns: list[list[float]]) -> list[float]:
    """The seconds that each of the first calls usually loses to the switch. That loss is small, and it fades."""
    if len(turns) < _FEWEST_SWITCHES:
        return []
    typical = median(value for values in turns for value in values[1:])
    excess = [max(typical, _MOST_COLD_SECONDS)]
    for position in range(min(_COLD_CALLS, int(median(map(len, turns))) - 1)):
        usual = median(values[position] for values in turns if len(values) > position)
        excess.append(min(excess[-1], max(0.0, usual - typical)))
    return excess[1:]


def totals_by_round(blocks: Iterable[Block]) -> dict[int, Total]:
    """A stall may fall on the call after a switch, so that call counts too, less what a switch usually costs."""
    turns: list[tuple[int, bool, list[float]]] = []
    before: list[float] = []
    for block in blocks:
        if block.phase == "timed" and block.values:
            before = [] if block.inputs or block.parts else before  # those were calls of another kind
            turns.append((block.round, bool(before), before + block.values))
        before = block.values if block.phase == "switch" else []
    excess = _cold_excess([values for _, switched, values in turns if switched])
    totals: dict[int, Total] = {}
    for round, switched, values in turns:
        values = values[1:] if switched and not excess else values
        lost = sum(min(cold, value / 2) for cold, value in zip(excess, values)) if switched else 0.0
        seconds, calls = totals.get(round, (0.0, 0.0))
        totals[round] = seconds + sum(values) - lost, calls + len(values)
    return totals


def calls_timed(blocks: Iterable[Block]) -> int:
    return sum(len(block.values) * block.calls for block in blocks if block.phase == "timed")


def rarest_stall(blocks: Sequence[Block]) -> int:
    """A stall that comes once in this many calls would very likely have been seen.

    If it comes at random, it takes three times as many calls. If it comes by count, one process must live that long.
    """
    lives: dict[int, int] = {}
    for block in blocks:
        lives[block.process] = lives.get(block.process, 0) + len(block.values) * block.calls
    return max(1, min(calls_timed(blocks) // 3, int(median(lives.values()))))


def stalls_in_warmup(blocks: Sequence[Block]) -> float:
    """The calls from stall to stall while the first process was watched, or 0."""
    own = (block for block in blocks if block.phase == "warmup" and block.process == blocks[0].process)
    times = [value for block in own for value in block.values]
    return warmup.stall_period(times[warmup.settled_after(times) :] or times) if times else 0.0
