"""Sides that pausing changes, as it does a rate limiter that saves up its allowance."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean, median

from infermeter.core.measuring.warming import Warmup
from infermeter.core.spec.record import Block
from infermeter.core.text.digits import quantity

_CHANGED = 1.15
_PROOFS, _FEWEST_PROOFS = 4, 2


def _is_unlike_warmup(block: Block) -> bool:
    return bool(block.turns or block.inputs or block.rate or block.concurrency)


class PauseCheck:
    """The first process is watched without pauses. While timed calls differ from that, so is each next process."""

    def __init__(self, warmup: Warmup) -> None:
        self._warmup = warmup
        #: The seconds a call in each process so far: with pauses, and without.
        self._levels: list[tuple[float, float]] = []
        self._is_cleared = False

    def after_round(self, blocks: Sequence[Block], was_paused: bool, is_last: bool) -> str | None:
        """What pausing does to the side, once that is proven."""
        if self._is_cleared:
            return None
        timed = [block for block in blocks if block.phase == "timed" and block.round == blocks[-1].round]
        if not (timed and self._warmup.was_watched and self._warmup.steady) or _is_unlike_warmup(timed[0]):
            self._is_cleared = True
            return None
        if not was_paused:  # it was warmed up last and timed first, which proves nothing either way
            self._warmup.steady = None if self._levels else self._warmup.steady
            return None
        self._levels.append(self._level(blocks, self._warmup.steady))
        ratios = [paused / alone for paused, alone in self._levels]
        if not (min(ratios) > _CHANGED or max(ratios) < 1 / _CHANGED):
            self._is_cleared = True
        elif len(ratios) >= (_FEWEST_PROOFS if is_last else _PROOFS):
            paused, alone = (quantity(median(each), "s", 2) for each in zip(*self._levels))
            return (
                f"Its calls took {paused} when it was paused between blocks, and {alone} when it was not. "
                "So the sides were measured again, without pauses."
            )
        else:
            self._warmup.steady = None
        return None

    def _level(self, blocks: Sequence[Block], steady: float) -> tuple[float, float]:
        own = [block for block in blocks if block.round == blocks[-1].round]
        timed = [value for block in own if block.phase == "timed" for value in block.values]
        every = [value for block in own if block.phase in ("timed", "switch") for value in block.values]
        # A limiter with a window stalls until its end. A pause hides that wait, and leaves the median as it is.
        if 0 < 2 * self._warmup.stall_period <= len(every) and fmean(every) * _CHANGED < self._warmup.mean:
            return fmean(every), self._warmup.mean
        # What a short pause saves up may speed fewer than half of the calls.
        if (quickest := min(median(timed), fmean(timed))) < steady:
            return quickest, steady
        # A pause that slows a side slows all of its calls. A stall of its own slows only some.
        return max(min(timed), steady), steady
