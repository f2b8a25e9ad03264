"""Keeps prepared inputs in a file, in a run's private folder.

A worker reads a row at a time, so the inputs add nothing to its peak memory. The file holds the pickled rows, then
what turns outputs into answers, then the index, and last the index's offset.
"""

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

_MAX_STORE_BYTES = 4 << 30
_INDEX_OFFSET_BYTES = 8


@dataclass
class Encoded:
    """One input, ready for the model. Its arrays are NumPy's, and have their batch axis."""

    inputs: Inputs
    #: The label in the form that scoring needs.
    label: Any = None
    #: The label as the user gave it.
    raw_label: Any = None
    #: The number of its tokens or audio samples.
    length: int = 0
    #: The duration of an audio clip.
    seconds: float = 0.0
    #: Whether it was truncated to fit the model.
    was_cut: bool = False
    #: For a language model's text, this holds the character at which each token ends.
    ends: list[int] | None = None
    #: Where the user finds it in the data, such as `line 12`.
    place: str = ""
    #: The text that stands for it in a report.
    shown: str = ""


@dataclass
class Layout:
    """What holds for all the rows of a store: what they are for, and how they are batched and padded."""

    #: What the model's outputs are: `classes`, `embeddings` and so on, or `unknown` where only they can tell.
    kind: str = "unknown"
    #: Maps each input that may be padded to the value that pads it.
    pads: dict[str, float] = field(default_factory=dict)
    #: Whether padding goes in front of the values.
    pad_left: bool = False
    #: The greatest length that the model takes.
    limit: int | None = None
    #: The names of the inputs that are the same for a whole batch.
    shared: tuple[str, ...] = ()
    #: The batch size of the model's example inputs.
    batch: int | None = None
    #: Whether each row is a whole call already, and so is not batched with others.
    whole_calls: bool = False
    #: What a row's length counts, such as `tokens`. It is empty if rows have no length.
    unit: str = ""
    #: Whether any runtime that takes these inputs gets them as torch tensors.
    torch: bool = False


@dataclass
class Index:
    """Everything about a store's rows that a worker needs without reading them."""

    layout: Layout
    #: How many rows the data has, sampled or not.
    total: int = 0
    #: A hash of the sampled rows.
    digest: str = ""
    labelled: bool = False
    #: Maps the text of each distinct label to its value, the place of its first row, and how many rows have it.
    labels: dict[str, tuple[Any, str, int]] = field(default_factory=dict)
    #: How many rows were truncated.
    cut: int = 0
    #: The mean seconds that preparing one input took.
    seconds: float = 0.0
    #: The names of a row's arrays.
    names: list[str] = field(default_factory=list)
    #: The distinct sets of shapes that rows have.
    shapes: list[Shapes] = field(default_factory=list)
    #: Where each row begins in the file. One more offset follows them: that of what `Store.reading` returns.
    offsets: array[int] = field(default_factory=lambda: array("q", [0]))
    #: The position of each row's shapes in `shapes`.
    shape_of: array[int] = field(default_factory=lambda: array("l"))
    #: These hold each row's length, its seconds of audio and its hash.
    lengths: array[int] = field(default_factory=lambda: array("q"))
    durations: array[float] = field(default_factory=lambda: array("d"))
    hashes: array[int] = field(default_factory=lambda: array("Q"))


def arrays_of(inputs: Inputs) -> dict[str, Any]:
    """Return the tensors among a call's inputs, flattened and named as `runtimes.runner.tensor_inputs` names them."""
    args, kwargs = inputs
    positional = {f"arg{position}": value for position, value in enumerate(args)}
    return {name: value for name, value in leaves({**positional, **kwargs}) if is_tensor(value)}


def shapes_of(inputs: Inputs) -> Shapes:
    """Return the shape of each tensor among a call's inputs, in order."""
    return tuple(tuple(tensor.shape) for tensor in arrays_of(inputs).values())


def write_store(path: Path, rows: Iterable[Encoded], index: Index, reading: dict[str, Any]) -> None:
    """Write rows to a new store, and complete its index. Rows past the limit on a store's size are left out.

    `rows` may fill in `index` and `reading` as it is consumed, because those are written last.
    """
    draft = path.with_suffix(f".{os.urandom(4).hex()}")
    shape_ids: dict[Shapes, int] = {}
    with draft.open("wb") as file:
        for row in rows:
            pickle.dump(row, file, protocol=4)
            index.names = list(arrays_of(row.inputs))
            index.offsets.append(file.tell())
            shape_id = shape_ids.setdefault(shapes_of(row.inputs), len(shape_ids))
            index.shape_of.append(shape_id)
            index.lengths.append(row.length)
            index.durations.append(row.seconds)
            if row.was_cut:
                index.cut += 1
            if file.tell() > _MAX_STORE_BYTES:
                break
        index.shapes = list(shape_ids)
        pickle.dump(reading, file, protocol=4)
        index_offset = file.tell()
        pickle.dump(index, file, protocol=4)
        file.write(index_offset.to_bytes(_INDEX_OFFSET_BYTES, "little"))
    draft.rename(path)


class Store:
    """Reads a file that `write_store` wrote. Only its index is held in memory."""

    def __init__(self, path: str) -> None:
        self._path = path
        with open(path, "rb") as file:
            file.seek(-_INDEX_OFFSET_BYTES, os.SEEK_END)
            index_offset = int.from_bytes(file.read(), "little")
        self.index: Index = self._unpickle_at(index_offset)

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.index.lengths)

    def _unpickle_at(self, offset: int) -> Any:
        """Return the object that is pickled at this offset in the store's file."""
        with open(self._path, "rb") as file:
            file.seek(offset)
            return pickle.load(file)

    def row(self, number: int) -> Encoded:
        """Read one prepared input from disk."""
        row: Encoded = self._unpickle_at(self.index.offsets[number])
        return row

    def reading(self) -> dict[str, Any]:
        """Return what turns a model's outputs into answers, such as the classes' names or a vocabulary."""
        answer_settings: dict[str, Any] = self._unpickle_at(self.index.offsets[-1])
        return answer_settings
