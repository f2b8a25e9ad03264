"""Detects a side whose speed changes when it is paused, like a rate limiter that saves up its allowance."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from infermeter.core.measuring.warming import Warmup
from infermeter.core.spec.record import Block
from infermeter.core.text.digits import quantity

#: Pausing has changed a side if its calls differ from those of its warm-up by this factor, either way.
_CHANGE_FACTOR = 1.15
#: So many processes in a row must show the change. After the last round, fewer will do.
_PROCESSES_FOR_PROOF = 4
_PROCESSES_FOR_PROOF_AT_END = 2


class _CallSeconds(NamedTuple):
    """The seconds of a call in one process, with pauses between blocks and without."""

    paused: float
    unpaused: float


class PauseCheck:
    """Compares a side's timed calls, which follow pauses, with its warm-up, which has none.

    The first process's warm-up is watched until it settles. While timed calls differ from it, so is each next one's.
    """

    def __init__(self, warmup: Warmup) -> None:
        self._warmup = warmup
        self._processes: list[_CallSeconds] = []
        #: Whether the check is over, without having found a change.
        self._is_cleared = False

    def after_round(self, blocks: Sequence[Block], was_paused: bool, is_last: bool) -> str | None:
        """Check the latest round. Once pausing is proven to change the side, return a message that says how."""
        if self._is_cleared:
            return None
        latest = [block for block in blocks if block.round == blocks[-1].round]
        timed = [block for block in latest if block.phase == "timed"]
        steady_seconds = self._warmup.steady if self._warmup.was_watched else None
        if not timed or not steady_seconds or _is_unlike_warmup(timed[0]):
            self._is_cleared = True
            return None
        if not was_paused:  # it was warmed up last and timed first, which proves nothing either way
            if self._processes:
                self._watch_next_warmup()
            return None
        self._processes.append(self._call_seconds(latest, steady_seconds))
        ratios = [process.paused / process.unpaused for process in self._processes]
        is_always_changed = min(ratios) > _CHANGE_FACTOR or max(ratios) < 1 / _CHANGE_FACTOR
        if not is_always_changed:
            self._is_cleared = True
            return None
        needed = _PROCESSES_FOR_PROOF_AT_END if is_last else _PROCESSES_FOR_PROOF
        if len(ratios) < needed:
            self._watch_next_warmup()
            return None
        return self._message()

    def _watch_next_warmup(self) -> None:
        """Forget the steady speed, so that the next process's warm-up measures its own."""
        self._warmup.steady = None

    def _message(self) -> str:
        """Return the finding's message, with the median seconds of a call with pauses and without."""
        paused = quantity(median(process.paused for process in self._processes), "s", 2)
        unpaused = quantity(median(process.unpaused for process in self._processes), "s", 2)
        return (
            f"Its calls took {paused} when it was paused between blocks, and {unpaused} when it was not. "
            "So the sides were measured again, without pauses."
        )

    def _call_seconds(self, blocks: Sequence[Block], steady_seconds: float) -> _CallSeconds:
        """Return the seconds of a call in one round's blocks and in its warm-up, measured so that a change shows."""
        timed = [value for block in blocks if block.phase == "timed" for value in block.values]
        with_dropped = [value for block in blocks if block.phase in ("timed", "switch") for value in block.values]
        # A limiter with a window stalls until its end. A pause hides that wait, and leaves the median as it is.
        should_hold_stalls = 0 < 2 * self._warmup.stall_period <= len(with_dropped)
        if should_hold_stalls and fmean(with_dropped) * _CHANGE_FACTOR < self._warmup.mean_seconds:
            return _CallSeconds(fmean(with_dropped), self._warmup.mean_seconds)
        # What a short pause saves up may speed fewer than half of the calls.
        typical = min(median(timed), fmean(timed))
        if typical < steady_seconds:
            return _CallSeconds(typical, steady_seconds)
        # A pause that slows a side slows all of its calls. A stall of its own slows only some.
        return _CallSeconds(max(min(timed), steady_seconds), steady_seconds)


def _is_unlike_warmup(block: Block) -> bool:
    """Return whether a timed block cannot be compared with the warm-up, as it had turns, other inputs or a load."""
    return bool(block.turns or block.inputs or block.rate or block.concurrency)
