"""Sides that pausing changes, as it does a rate limiter that saves up its allowance."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median

from infermeter.spec.record import Block
from infermeter.stats import warmup
from infermeter.stats.sequential import FIRST_LOOK
from infermeter.text.digits import quantity

_CHANGED = 1.15
#: With fewer rounds, noise alone can reach the usual limit in all of them.
_SURELY_CHANGED = 1.4


def changed_by_pauses(blocks: Sequence[Block], steady: float) -> str | None:
    """Warm-up runs without pauses. A side is changed if its timed calls differ from that in every process."""
    alone: dict[int, float] = {}
    timed: dict[int, list[float]] = {}
    for block in (block for block in blocks if block.values and not block.turns):
        if block.phase == "warmup" and len(block.values) > 1:
            alone[block.process] = warmup.level(block.values)
        elif block.phase == "timed" and not block.inputs and block.process in alone:
            timed.setdefault(block.process, []).extend(block.values)
    if len(timed) < 3:
        return None
    limit = _CHANGED if len(timed) >= FIRST_LOOK else _SURELY_CHANGED
    levels = [(median(values), alone[process]) for process, values in timed.items()]
    is_faster = all(paused * limit < min(own, steady) for paused, own in levels)
    if not is_faster and not all(paused > limit * max(own, steady) for paused, own in levels):
        return None
    return (
        f"Its calls took {quantity(median(paused for paused, _ in levels), 's', 2)} when it was paused between blocks, "
        f"and {quantity(steady, 's', 2)} when it was not. So the sides were measured again, without pauses."
    )
