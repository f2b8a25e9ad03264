"""Prepared inputs, in a run's private folder. A worker reads a row at a time, so they add nothing to its peak."""

from __future__ import annotations

import os
import pickle
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infermeter.core.exchange.tensors import is_tensor, leaves
from infermeter.sources.program import Inputs, Shapes

LARGEST = 4 << 30
_LENGTH_BYTES = 8


@dataclass
class Encoded:
    """One input, ready for the model. Its arrays are NumPy's, and have their batch axis."""

    inputs: Inputs
    #: As the scoring needs it, and as the user gave it.
    label: Any = None
    raw_label: Any = None
    #: Its tokens or samples, and of a clip its seconds.
    length: int = 0
    seconds: float = 0.0
    was_cut: bool = False
    #: Of a language model's text: the character at which each token ends.
    ends: list[int] | None = None
    place: str = ""
    shown: str = ""


@dataclass
class Layout:
    """What holds for all the rows."""

    #: What the outputs are: `classes`, `embeddings` and so on, or `unknown` where only they can tell.
    kind: str = "unknown"
    #: The inputs that may be padded, each with its filler; whether that goes in front; and the greatest length.
    pads: dict[str, float] = field(default_factory=dict)
    pad_left: bool = False
    limit: int | None = None
    #: The inputs that are the same for a whole batch.
    shared: tuple[str, ...] = ()
    #: The batch that the model's example has; and whether each row is a whole call already.
    batch: int | None = None
    whole_calls: bool = False
    #: What a length counts.
    unit: str = ""
    #: Whether any runtime that takes them gets torch's tensors.
    torch: bool = False


@dataclass
class Index:
    layout: Layout
    #: How many rows the data has, and a hash of those that were sampled.
    total: int = 0
    digest: str = ""
    labelled: bool = False
    #: By its text, each distinct label: its value, the place of its first row, and how many rows have it.
    labels: dict[str, tuple[Any, str, int]] = field(default_factory=dict)
    cut: int = 0
    #: The mean seconds that preparing one input took.
    seconds: float = 0.0
    #: The names of the arrays, and the distinct sets of shapes that they have.
    names: list[str] = field(default_factory=list)
    shapes: list[Shapes] = field(default_factory=list)
    #: For each row. A last offset and what follows it belong to `Store.reading`.
    offsets: array[int] = field(default_factory=lambda: array("q", [0]))
    shape_of: array[int] = field(default_factory=lambda: array("l"))
    lengths: array[int] = field(default_factory=lambda: array("q"))
    durations: array[float] = field(default_factory=lambda: array("d"))
    hashes: array[int] = field(default_factory=lambda: array("Q"))


def arrays_of(inputs: Inputs) -> dict[str, Any]:
    """Named as `runtimes.tensor_inputs` names them."""
    named = {**{f"arg{i}": value for i, value in enumerate(inputs[0])}, **inputs[1]}
    return {name: value for name, value in leaves(named) if is_tensor(value)}


def write_store(path: Path, rows: Iterable[Encoded], index: Index, reading: dict[str, Any]) -> None:
    """`rows` may fill in `index` as they go. Those past `LARGEST` bytes are left out."""
    draft, known = path.with_suffix(f".{os.urandom(4).hex()}"), dict[Shapes, int]()
    with draft.open("wb") as file:
        for row in rows:
            pickle.dump(row, file, 4)
            arrays = arrays_of(row.inputs)
            index.names = list(arrays)
            index.offsets.append(file.tell())
            index.shape_of.append(known.setdefault(tuple(each.shape for each in arrays.values()), len(known)))
            index.lengths.append(row.length)
            index.durations.append(row.seconds)
            index.cut += row.was_cut
            if file.tell() > LARGEST:
                break
        index.shapes = list(known)
        pickle.dump(reading, file, 4)
        start = file.tell()
        pickle.dump(index, file, 4)
        file.write(start.to_bytes(_LENGTH_BYTES, "little"))
    draft.rename(path)


class Store:
    def __init__(self, path: str) -> None:
        self._path = path
        with open(path, "rb") as file:
            file.seek(-_LENGTH_BYTES, os.SEEK_END)
            file.seek(int.from_bytes(file.read(), "little"))
            self.index: Index = pickle.load(file)

    def __len__(self) -> int:
        return len(self.index.lengths)

    def _at(self, offset: int) -> Any:
        with open(self._path, "rb") as file:
            file.seek(offset)
            return pickle.load(file)

    def row(self, number: int) -> Encoded:
        found: Encoded = self._at(self.index.offsets[number])
        return found

    def reading(self) -> dict[str, Any]:
        """What turns outputs into answers, such as the classes' names or a vocabulary."""
        found: dict[str, Any] = self._at(self.index.offsets[-1])
        return found
