"""Turns a store's rows into calls: batched, and padded as a server would pad them."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, overload

from infermeter.core.exchange.tensors import map_tensors
from infermeter.core.spec.messages import Batching
from infermeter.data.store import Encoded, Store, arrays_of
from infermeter.errors import UsageError
from infermeter.sources.program import Inputs, Shapes
from infermeter.tasks.common.batching import stack

#: This value of `Batching.multiple` pads lengths to a power of two.
POWER_OF_TWO_PADDING = 0
_MIN_POWER_OF_TWO_LENGTH = 16


class Batches:
    """A store's rows, grouped into batches. A batch is given as a list of row numbers.

    `store` is the path of another store to batch in the same way, such as the one for calibration.
    """

    def __init__(self, batching: Batching, store: str | None = None) -> None:
        self.batching = batching
        self.store = Store(store or batching.store)
        self.index = self.store.index
        self.layout = self.index.layout

    def in_order(self, start: int = 0) -> list[list[int]]:
        """Return the batches of the store's rows in their stored order, from the row `start` on."""
        return self._group(list(range(start, len(self.store))))

    def _group(self, rows: list[int]) -> list[list[int]]:
        """Cut these rows into full batches. The last one is filled up with the rows before it, going backwards."""
        size = self.batching.batch
        groups = [rows[start : start + size] for start in range(0, len(rows), size)]
        last_group = groups[-1]
        while len(last_group) < size:
            last_group.append(rows[(-len(last_group) - 1) % len(rows)])
        return groups

    @cached_property
    def timed(self) -> list[list[int]]:
        """Return the batches to time. They are in a random order, so that any part of them is a fair sample."""
        if not self.batching.sort or self.batching.batch == 1:
            return self.in_order()  # The store's own order is random.
        rows_by_length = sorted(range(len(self.store)), key=self.index.lengths.__getitem__)
        groups = self._group(rows_by_length)
        random.Random(self.batching.seed).shuffle(groups)
        return groups

    @cached_property
    def calibrated_on(self) -> set[int]:
        """Return the hashes of the inputs that calibrate this side."""
        if not self.batching.calibration:
            return set()
        return set(Store(self.batching.calibration).index.hashes[self.batching.calibrates_from :])

    def longest(self, rows: list[int]) -> int:
        """Return the length of the longest of these rows, before padding."""
        return max(self.index.lengths[row] for row in rows)

    def typical(self) -> list[int]:
        """Return the batch of median length. Sides that sort by length get the same one as those that do not."""
        groups = self.in_order()
        return sorted(groups, key=self.longest)[len(groups) // 2]

    @cached_property
    def _max_length(self) -> int:
        """Return the length of the longest row in the store."""
        return max(self.index.lengths)

    def padded(self, length: int) -> int:
        """Return the length to which a batch of this length is padded. Padding never goes past the model's limit."""
        multiple = self.batching.multiple
        if multiple == POWER_OF_TWO_PADDING:
            padded_length = max(_MIN_POWER_OF_TWO_LENGTH, 1 << (length - 1).bit_length())
            if length <= self._max_length:
                padded_length = min(padded_length, self._max_length)
        else:
            padded_length = math.ceil(length / multiple) * multiple
        if self.layout.limit:
            padded_length = min(padded_length, max(length, self.layout.limit))
        return padded_length

    def shapes(self, rows: list[int]) -> Shapes:
        """Return the shape of each input of the batch that holds these rows. Refuse rows that cannot be batched."""
        shape_ids = {self.index.shape_of[row] for row in rows}
        distinct_row_shapes = [self.index.shapes[shape_id] for shape_id in shape_ids]
        batch_shapes = []
        for name, *input_shapes in zip(self.index.names, *distinct_row_shapes):
            can_be_padded = name in self.layout.pads
            if not can_be_padded and len(set(input_shapes)) > 1:
                raise UsageError(f"The inputs differ in the shape of {name}, and cannot be padded. Give --batch 1.")
            shape = [max(axis_sizes) for axis_sizes in zip(*input_shapes)]
            if can_be_padded and len(shape) == 2:
                shape[1] = self.padded(shape[1])
            if name not in self.layout.shared and not self.layout.whole_calls:
                shape[0] = len(rows)
            batch_shapes.append(tuple(shape))
        return tuple(batch_shapes)

    def padding_share(self) -> float | None:
        """Return the share of all the timed batches' positions that are padding, or None if inputs have no length."""
        if not self.layout.pads or not self.layout.unit:
            return None
        real_positions = sum(self.index.lengths[row] for rows in self.timed for row in rows)
        all_positions = sum(self.padded(self.longest(rows)) * len(rows) for rows in self.timed)
        return 1 - real_positions / all_positions

    def inputs(self, rows: list[int]) -> Inputs:
        """Read these rows from the store, and return them as the padded NumPy inputs of one call."""
        return self.collated([self.store.row(row) for row in rows], self.shapes(rows))

    def collated(self, rows: list[Encoded], shapes: Shapes) -> Inputs:
        """Stack these rows into the inputs of one call, padded to these shapes."""
        if self.layout.whole_calls:
            return rows[0].inputs
        arrays_by_row = [arrays_of(row.inputs) for row in rows]
        batch_arrays = []
        for (name, first_array), shape in zip(arrays_by_row[0].items(), shapes):
            if name in self.layout.shared:
                batch_arrays.append(first_array)
            else:
                row_arrays = [arrays[name] for arrays in arrays_by_row]
                batch_arrays.append(stack(row_arrays, shape, self.layout.pads.get(name, 0), self.layout.pad_left))
        arrays_in_order = iter(batch_arrays)
        inputs: Inputs = map_tensors(rows[0].inputs, lambda _: next(arrays_in_order))
        return inputs


class Calls(Sequence[Inputs]):
    """A lazy sequence of calls' inputs. `make` reads each from its batch of row numbers when it is asked for."""

    def __init__(self, groups: list[list[int]], make: Callable[[list[int]], Inputs]) -> None:
        self.groups = groups
        self.make = make

    def __len__(self) -> int:
        """Return the number of batches."""
        return len(self.groups)

    @overload
    def __getitem__(self, index: int) -> Inputs: ...

    @overload
    def __getitem__(self, index: slice) -> Calls: ...

    def __getitem__(self, index: Any) -> Any:
        """Read and return one batch's inputs. A slice gives another lazy sequence."""
        if isinstance(index, slice):
            return Calls(self.groups[index], self.make)
        return self.make(self.groups[index])
