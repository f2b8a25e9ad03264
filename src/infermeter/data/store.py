"""Keeps prepared inputs in a file, in a run's private folder.

A worker reads a row at a time, so the inputs add nothing to its peak memory. The file holds the pickled rows, then
the task, then the index, and last the index's offset.
"""

from __future__ import annotations

import os
import pickle
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infermeter.core.exchange.tensors import is_tensor, leaves
from infermeter.sources.program import Inputs, Shapes

if TYPE_CHECKING:
    from infermeter.tasks.interface import Task

_MAX_STORE_BYTES = 4 << 30
_INDEX_OFFSET_BYTES = 8


@dataclass
class Example:
    """What belongs to a whole input, and not to one of its pieces."""

    #: The label in the form that its task scores.
    label: Any = None
    #: The label as the user gave it.
    raw_label: Any = None
    #: These are the fields of the task's `Prepared`.
    context: Any = None
    was_cut: bool = False
    is_decoded: bool = False
    #: Where the user finds it in the data, such as `line 12`.
    place: str = ""
    #: The text that stands for it in a report.
    shown: str = ""


@dataclass
class Encoded:
    """One row of a batch, ready for the model. Its arrays are NumPy's, and have their batch axis.

    Most inputs are one row. A long text or clip, or a query with its passages, is several in a run.
    """

    inputs: Inputs
    #: The number of its tokens or audio samples.
    length: int = 0
    #: The duration of a piece of sound.
    seconds: float = 0.0
    #: Only the first row of an input has this.
    example: Example | None = None


@dataclass
class Layout:
    """What holds for all the rows of a store: what they are for, and how they are batched and padded."""

    #: The name of the model's task, or `unknown` for the user's own code, which gets the inputs as they are.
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
    #: The most tokens that the decoder is fed while an answer is judged. It is 0 where no answer is decoded.
    max_decoded: int = 0


@dataclass
class Index:
    """Everything about a store's rows that a worker needs without reading them."""

    layout: Layout
    #: How many rows the data has, sampled or not.
    total: int = 0
    #: A hash of the sampled rows.
    digest: str = ""
    labelled: bool = False
    #: Maps each role, such as `label`, to the column that was used for it.
    columns: dict[str, str] = field(default_factory=dict)
    unused_columns: list[str] = field(default_factory=list)
    #: The name of a plug-in task's own measure.
    metric: str = ""
    #: Maps the text of each distinct label to its value, the place of its first row, and how many rows have it.
    labels: dict[str, tuple[Any, str, int]] = field(default_factory=dict)
    #: How many inputs were truncated.
    cut: int = 0
    #: The mean seconds that preparing one row took.
    seconds: float = 0.0
    #: The names of a row's arrays.
    names: list[str] = field(default_factory=list)
    #: The distinct sets of shapes that rows have.
    shapes: list[Shapes] = field(default_factory=list)
    #: Where each row begins in the file. One more offset follows them: that of the task.
    offsets: array[int] = field(default_factory=lambda: array("q", [0]))
    #: The position of each row's shapes in `shapes`.
    shape_of: array[int] = field(default_factory=lambda: array("l"))
    #: The number of each input's first row.
    first_rows: array[int] = field(default_factory=lambda: array("q"))
    #: These hold each row's length, its seconds of audio and the hash of its input.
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


def write_store(path: Path, inputs: Iterable[tuple[int, list[Encoded]]], index: Index, task: Task) -> None:
    """Write a new store, and complete its index. Inputs past the limit on a store's size are left out.

    `inputs` gives each one's hash and rows. It may fill in `index` as it is consumed, because that is written last.
    """
    draft = path.with_suffix(f".{os.urandom(4).hex()}")
    shape_ids: dict[Shapes, int] = {}
    with draft.open("wb") as file:
        for input_hash, rows in inputs:
            index.first_rows.append(len(index.lengths))
            for row in rows:
                pickle.dump(row, file, protocol=4)
                index.names = list(arrays_of(row.inputs))
                index.offsets.append(file.tell())
                index.shape_of.append(shape_ids.setdefault(shapes_of(row.inputs), len(shape_ids)))
                index.lengths.append(row.length)
                index.durations.append(row.seconds)
                index.hashes.append(input_hash)
            if file.tell() > _MAX_STORE_BYTES:
                break
        index.shapes = list(shape_ids)
        pickle.dump(task, file, protocol=4)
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

    @property
    def input_count(self) -> int:
        """The number of inputs, each of which is one row or more."""
        return len(self.index.first_rows)

    def rows_of(self, input_number: int) -> range:
        """Return the numbers of an input's rows."""
        first_rows = self.index.first_rows
        is_last = input_number + 1 == len(first_rows)
        return range(first_rows[input_number], len(self) if is_last else first_rows[input_number + 1])

    def _unpickle_at(self, offset: int) -> Any:
        """Return the object that is pickled at this offset in the store's file."""
        with open(self._path, "rb") as file:
            file.seek(offset)
            return pickle.load(file)

    def row(self, number: int) -> Encoded:
        """Read one prepared row from disk."""
        row: Encoded = self._unpickle_at(self.index.offsets[number])
        return row

    def task(self) -> Task:
        """Return the task that prepared the rows, and that turns the model's outputs into answers."""
        task: Task = self._unpickle_at(self.index.offsets[-1])
        return task
