"""Reads the arrays of a saved output, a chunk at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infermeter.core.exchange.tensors import read_index

#: The relative error that each kind of floating-point arithmetic is allowed. The coarsest on either side counts.
#: `float` is Python's own, which often holds a float32 result.
TOLERANCES = {
    "float64": 1e-7,
    "complex128": 1e-7,
    "float": 1e-5,
    "float32": 5e-4,
    "complex64": 5e-4,
    "tf32": 1e-2,
    "float16": 1e-2,
    "bfloat16": 6e-2,
}
_CHUNK_ELEMENTS = 1 << 18


@dataclass(frozen=True)
class SavedArray:
    """One array in a tensor file. It is read in chunks, as logits can be larger than the controller should ever be."""

    path: Path
    dtype: str
    shape: tuple[int, ...]
    offset: int
    byte_count: int

    @property
    def size(self) -> int:
        """Return the number of elements."""
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        """Return whether the elements are floating-point numbers, real or complex."""
        return self.dtype in TOLERANCES

    def byte_chunks(self) -> Iterator[bytes]:
        """Yield the array's raw bytes, a fixed number of elements at a time."""
        chunk_bytes = _CHUNK_ELEMENTS * (self.byte_count // max(1, self.size))
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            for start in range(0, self.byte_count, max(1, chunk_bytes)):
                yield file.read(min(chunk_bytes, self.byte_count - start))

    def chunks(self, widen: bool = True) -> Iterator[Any]:
        """Yield the elements as flat NumPy arrays. With `widen`, they are converted to double precision."""
        import numpy

        for chunk in self.byte_chunks():
            if self.dtype == "bfloat16":  # the upper half of a float32
                values = (numpy.frombuffer(chunk, numpy.uint16).astype(numpy.uint32) << 16).view(numpy.float32)
            else:
                values = numpy.frombuffer(chunk, self.dtype)
            yield values.astype(numpy.result_type(values, numpy.float64)) if widen else values

    def is_identical_to(self, other: SavedArray) -> bool:
        """Return whether another array with as many elements has the same type and the same bytes."""
        pairs = zip(self.byte_chunks(), other.byte_chunks())
        return self.dtype == other.dtype and all(first == second for first, second in pairs)


def saved_arrays(path: Path) -> dict[str, SavedArray]:
    """Return the arrays of a saved output by name, in the order of its file, without reading their elements."""
    return {name: SavedArray(path, *entry) for name, entry in read_index(path).items()}


def float_dtypes(path: Path) -> list[str]:
    """Return the floating-point types of a saved output's arrays."""
    return [array.dtype for array in saved_arrays(path).values() if array.is_float]
