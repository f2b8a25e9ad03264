"""Gives a worker a memory layout of its own.

Where a model's small objects happen to lie is worth a percent or two of its speed. Each worker of one
environment would recycle the same free blocks, which its imports left behind, and so get the same draw
of that luck: two environments would then differ in every round, as if their code did.
"""

from __future__ import annotations

import random
from functools import cache

try:
    import ctypes
except ImportError:  # some builds of Python lack it
    ctypes = None  # type: ignore[assignment]

_SIZE_STEP_BYTES = 16
#: glibc keeps up to this many free blocks at hand, of each size up to the largest that it recycles.
_RECYCLED_BLOCKS_PER_SIZE = 7
_MAX_RECYCLED_BYTES = 1040
#: Python's own allocator serves the sizes under this.
_PYTHON_ALLOCATOR_LIMIT_BYTES = 512
#: This many blocks side by side are a fresh pool, and no holes.
_NEIGHBOURS_IN_FRESH_POOL = 200
#: A limit for an allocator that never gives blocks side by side.
_MAX_HOLES = 200_000
#: Keeps the blocks that have been taken alive.
_padding: list[object] = []


@cache
def shuffle_heap() -> None:
    """Randomise where later allocations lie, by taking the heap's free blocks and a random number more.

    That is done once in a process. The blocks are never freed, and come to well under a megabyte.
    """
    generator = random.Random()
    sizes = [*range(8, _MAX_RECYCLED_BYTES, _SIZE_STEP_BYTES)] * _RECYCLED_BLOCKS_PER_SIZE
    sizes += [generator.randrange(1, 1 << bits) for bits in range(5, 17) for _ in range(3)]
    sizes += [generator.randrange(1, _MAX_RECYCLED_BYTES) for _ in range(200)]
    generator.shuffle(sizes)
    if ctypes:
        malloc = ctypes.CDLL(None).malloc
        for size in sizes:
            malloc(size)
    for size in range(2, _PYTHON_ALLOCATOR_LIMIT_BYTES, _SIZE_STEP_BYTES):
        _padding.extend(bytes(size) for _ in range(generator.randrange(64)))


def fill_holes() -> None:
    """Take the scattered free blocks of the size that Python's numbers have, until it hands out a fresh pool.

    Arithmetic in Python is 3% slower while it draws on pools that are all but full. How many there are follows from
    all that a process has done, down to the length of its paths, so it would differ between two sides in every round.
    """
    numbers = [0.5]
    in_a_row = 0
    while in_a_row < _NEIGHBOURS_IN_FRESH_POOL and len(numbers) < _MAX_HOLES:
        numbers.append(numbers[-1] + 1)
        is_neighbour = 0 < id(numbers[-1]) - id(numbers[-2]) <= 4 * _SIZE_STEP_BYTES
        in_a_row = in_a_row + 1 if is_neighbour else 0
    _padding.append(numbers)
