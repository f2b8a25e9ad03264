"""Detects memory that grows with every call.

An allocator's own growth comes early and in jumps. A leak is steady, and the same in each process.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from infermeter.core.spec.record import Block

#: One process must grow by this many bytes, over this many calls and readings, to show a leak. A sound torch model
#: grows steadily by half of that in its first thousand calls, and then stops.
_MIN_GROWTH_BYTES = 1 << 20
_MIN_CALLS = 8
_MIN_READINGS = 4
#: Two rates of growth are alike if one is no more than this many times the other.
_MAX_SLOPE_RATIO = 2.5


class _Reading(NamedTuple):
    """The memory that a process held after some number of calls."""

    calls: int
    bytes_held: int


@dataclass(frozen=True)
class Growth:
    """A memory leak."""

    #: Which memory grows: `device` or `host`.
    place: str
    bytes_a_call: float


def growth(blocks: Sequence[Block]) -> Growth | None:
    """Return the memory leak that a side's blocks show, on the device or else on the host, or None."""
    inputs = [index for block in blocks for index in block.inputs or ()]
    if len(inputs) < 2 * len(set(inputs)):  # a cache may rightly grow for as long as inputs are new
        return None
    for place in ("device", "host"):
        processes = sorted(_readings_by_process(blocks, place), key=_calls_spanned, reverse=True)
        if not processes:
            continue
        slope = _steady_slope(processes[0])
        if slope and _others_confirm(slope, processes[1:]):
            return Growth(place, slope)
    return None


def _readings_by_process(blocks: Sequence[Block], place: str) -> list[list[_Reading]]:
    """Return the readings of `device` or `host` memory for each process that made calls between its readings."""
    calls: dict[int, int] = {}
    by_process: dict[int, list[_Reading]] = {}
    for block in blocks:
        calls[block.process] = calls.get(block.process, 0) + len(block.values) * block.calls
        if block.memory and place in block.memory:
            by_process.setdefault(block.process, []).append(_Reading(calls[block.process], block.memory[place]))
    return [readings for readings in by_process.values() if _calls_spanned(readings) > 0]


def _calls_spanned(readings: list[_Reading]) -> int:
    """Return the number of calls between a process's first memory reading and its last."""
    return readings[-1].calls - readings[0].calls


def _slope(earlier: _Reading, later: _Reading) -> float:
    """Return the bytes by which memory grew for each call between two readings."""
    return (later.bytes_held - earlier.bytes_held) / (later.calls - earlier.calls)


def _steady_slope(readings: list[_Reading]) -> float | None:
    """Return a process's growth in bytes a call, if three stretches of its life of about equal length grow alike."""
    first, last = readings[0], readings[-1]
    if len(readings) < _MIN_READINGS or _calls_spanned(readings) < _MIN_CALLS:
        return None
    if last.bytes_held - first.bytes_held < _MIN_GROWTH_BYTES:
        return None
    one_third = min(readings[1:-2], key=lambda reading: abs(3 * reading.calls - 2 * first.calls - last.calls))
    later = (reading for reading in readings[:-1] if reading.calls > one_third.calls)
    two_thirds = min(later, key=lambda reading: abs(2 * reading.calls - one_third.calls - last.calls))
    slopes = [_slope(first, one_third), _slope(one_third, two_thirds), _slope(two_thirds, last)]
    return median(slopes) if 0 < max(slopes) <= _MAX_SLOPE_RATIO * min(slopes) else None


def _others_confirm(slope: float, other_processes: list[list[_Reading]]) -> bool:
    """Return whether the other processes that lived long enough to show a leak grew about as fast, if any did."""
    slopes = [
        _slope(readings[0], readings[-1])
        for readings in other_processes
        if slope * _calls_spanned(readings) >= _MIN_GROWTH_BYTES
    ]
    return not slopes or median(slopes) * _MAX_SLOPE_RATIO >= slope
