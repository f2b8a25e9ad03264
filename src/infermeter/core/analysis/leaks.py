"""Memory that grows with every call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from infermeter.core.spec.record import Block

# An allocator's own growth comes early and in jumps. A leak is steady, and the same in each process.
_LEAST_BYTES = 256 << 10
_FEWEST_CALLS = 8
_SLACK = 2.5

#: Calls so far, and the bytes held after them.
_Point = tuple[int, int]


@dataclass(frozen=True)
class Growth:
    place: str
    bytes_a_call: float


def _lives(blocks: Sequence[Block], place: str) -> list[list[_Point]]:
    calls: dict[int, int] = {}
    lives: dict[int, list[_Point]] = {}
    for block in blocks:
        calls[block.process] = calls.get(block.process, 0) + len(block.values) * block.calls
        if block.memory and place in block.memory:
            lives.setdefault(block.process, []).append((calls[block.process], block.memory[place]))
    return [points for points in lives.values() if points[-1][0] > points[0][0]]


def _slope(first: _Point, last: _Point) -> float:
    return (last[1] - first[1]) / (last[0] - first[0])


def _steady_slope(points: list[_Point]) -> float | None:
    """Where three stretches of one process's life, of about equal length, grow alike."""
    first, last = points[0], points[-1]
    if len(points) < 4 or last[0] - first[0] < _FEWEST_CALLS or last[1] - first[1] < _LEAST_BYTES:
        return None
    second = min(points[1:-2], key=lambda point: abs(3 * point[0] - 2 * first[0] - last[0]))
    later = (point for point in points[:-1] if point[0] > second[0])
    third = min(later, key=lambda point: abs(2 * point[0] - second[0] - last[0]))
    slopes = [_slope(*stretch) for stretch in ((first, second), (second, third), (third, last))]
    return median(slopes) if 0 < max(slopes) <= _SLACK * min(slopes) else None


def growth(blocks: Sequence[Block]) -> Growth | None:
    seen = [place for block in blocks for place in block.inputs or ()]
    if len(seen) < 2 * len(set(seen)):  # a cache may rightly grow for as long as inputs are new
        return None
    for place in ("device", "host"):
        lives = sorted(_lives(blocks, place), key=lambda points: points[0][0] - points[-1][0])
        if lives and (slope := _steady_slope(lives[0])):
            telling = [life for life in lives[1:] if slope * (life[-1][0] - life[0][0]) >= _LEAST_BYTES]
            if not telling or median(_slope(life[0], life[-1]) for life in telling) * _SLACK >= slope:
                return Growth(place, slope)
    return None
