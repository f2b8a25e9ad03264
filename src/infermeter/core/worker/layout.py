"""Give a worker a memory layout of its own.

Where a model's small objects happen to lie is worth a percent or two of its speed. Each worker of one
environment would recycle the same free blocks, which its imports left behind, and so get the same draw
of that luck: two environments would then differ in every round, as if their code did.
"""

from __future__ import annotations

import random
from contextlib import suppress
from functools import cache

# glibc keeps up to 7 free blocks of each size at hand. Python's allocator serves the sizes under 512.
_SIZE_STEP, _LARGEST_RECYCLED, _KEPT_AT_HAND, _LARGEST_OF_PYTHONS = 16, 1040, 7, 512
# So many neighbours in a row are no holes. The limit is for an allocator that never gives any.
_FRESH_POOL, _MOST_HOLES = 200, 200_000
_padding: list[object] = []


@cache
def shuffle_heap() -> None:
    """Once in a process, take the free blocks, and a random number more, for good: well under a megabyte."""
    chance = random.Random()
    sizes = [*range(8, _LARGEST_RECYCLED, _SIZE_STEP)] * _KEPT_AT_HAND
    sizes += [chance.randrange(1, 1 << bits) for bits in range(5, 17) for _ in range(3)]
    sizes += [chance.randrange(1, _LARGEST_RECYCLED) for _ in range(200)]
    chance.shuffle(sizes)
    with suppress(ImportError):  # some builds of Python lack it
        import ctypes

        malloc = ctypes.CDLL(None).malloc
        for size in sizes:
            malloc(size)
    for size in range(2, _LARGEST_OF_PYTHONS, _SIZE_STEP):
        _padding.extend(bytes(size) for _ in range(chance.randrange(64)))


def fill_holes() -> None:
    """Take the scattered free blocks of the size that Python's numbers have, until it hands out a fresh pool.

    Arithmetic in Python is 3% slower while it draws on pools that are all but full. How many there are follows from
    all that a process has done, down to the length of its paths, so it would differ between two sides in every round.
    """
    numbers, in_a_row = [0.5], 0
    while in_a_row < _FRESH_POOL and len(numbers) < _MOST_HOLES:
        numbers.append(numbers[-1] + 1)
        in_a_row = in_a_row + 1 if 0 < id(numbers[-1]) - id(numbers[-2]) <= 4 * _SIZE_STEP else 0
    _padding.append(numbers)
