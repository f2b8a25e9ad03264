"""A store's rows as calls: batched, and padded as a server would pad them."""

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

_LEAST_BUCKET = 16


class Batches:
    def __init__(self, batching: Batching, store: str | None = None) -> None:
        self.batching, self.store = batching, Store(store or batching.store)
        self.index, self.layout = self.store.index, self.store.index.layout

    def in_order(self, start: int = 0, order: Sequence[int] | None = None) -> list[list[int]]:
        """The rows of each batch. The last one is filled up with the rows before it."""
        rows, size = list(range(start, len(self.store)) if order is None else order), self.batching.batch
        groups = [rows[at : at + size] for at in range(0, len(rows), size)]
        groups[-1] += [rows[(-len(groups[-1]) - 1 - at) % len(rows)] for at in range(size - len(groups[-1]))]
        return groups

    @cached_property
    def timed(self) -> list[list[int]]:
        """In a random order, so that any part of them is a fair sample."""
        if not self.batching.sort or self.batching.batch == 1:
            return self.in_order()
        groups = self.in_order(order=sorted(range(len(self.store)), key=self.index.lengths.__getitem__))
        random.Random(self.batching.seed).shuffle(groups)
        return groups

    @cached_property
    def calibrated_on(self) -> set[int]:
        """The hashes of the inputs that calibrate this side."""
        store, first = self.batching.calibration, self.batching.calibrates_from
        return set(Store(store).index.hashes[first:] if store else ())

    def longest(self, rows: list[int]) -> int:
        return max(self.index.lengths[row] for row in rows)

    def typical(self) -> list[int]:
        """The batch of median length. Sides that sort get the same one as those that do not."""
        groups = self.in_order()
        return sorted(groups, key=self.longest)[len(groups) // 2]

    @cached_property
    def _longest(self) -> int:
        return max(self.index.lengths)

    def padded(self, length: int) -> int:
        if multiple := self.batching.multiple:
            wanted = math.ceil(length / multiple) * multiple
        else:
            wanted = max(_LEAST_BUCKET, 1 << (length - 1).bit_length())
            wanted = min(wanted, self._longest) if length <= self._longest else wanted
        return min(wanted, max(length, self.layout.limit or wanted))

    def shapes(self, rows: list[int]) -> Shapes:
        found = []
        for name, *own in zip(
            self.index.names, *(self.index.shapes[kind] for kind in {self.index.shape_of[r] for r in rows})
        ):
            shape = [max(sizes) for sizes in zip(*own)]
            if name not in self.layout.pads and len(set(own)) > 1:
                raise UsageError(f"The inputs differ in the shape of {name}, and cannot be padded. Give --batch 1.")
            if name in self.layout.pads and len(shape) == 2:
                shape[1] = self.padded(shape[1])
            if name not in self.layout.shared and not self.layout.whole_calls:
                shape[0] = len(rows)
            found.append(tuple(shape))
        return tuple(found)

    def padding_share(self) -> float | None:
        """Of the positions in all the timed batches."""
        if not self.layout.pads or not self.layout.unit:
            return None
        real = sum(self.index.lengths[row] for rows in self.timed for row in rows)
        return 1 - real / sum(self.padded(self.longest(rows)) * len(rows) for rows in self.timed)

    def inputs(self, rows: list[int]) -> Inputs:
        return self.collated([self.store.row(row) for row in rows], self.shapes(rows))

    def collated(self, rows: list[Encoded], shapes: Shapes) -> Inputs:
        if self.layout.whole_calls:
            return rows[0].inputs
        import numpy

        own, merged = [arrays_of(row.inputs) for row in rows], []
        for (name, first), shape in zip(own[0].items(), shapes):
            if name in self.layout.shared:
                merged.append(first)
                continue
            merged.append(numpy.full(shape, self.layout.pads.get(name, 0), first.dtype))
            for at, array in enumerate(each[name][0] for each in own):
                where = (slice(-size, None) if self.layout.pad_left else slice(size) for size in array.shape)
                merged[-1][(at, *where)] = array
        given = iter(merged)
        inputs: Inputs = map_tensors(rows[0].inputs, lambda _: next(given))
        return inputs


class Calls(Sequence[Inputs]):
    """The inputs of each of these batches, read when they are asked for."""

    def __init__(self, groups: list[list[int]], make: Callable[[list[int]], Inputs]) -> None:
        self.groups, self.make = groups, make

    def __len__(self) -> int:
        return len(self.groups)

    @overload
    def __getitem__(self, place: int) -> Inputs: ...

    @overload
    def __getitem__(self, place: slice) -> Calls: ...

    def __getitem__(self, place: Any) -> Any:
        return Calls(self.groups[place], self.make) if isinstance(place, slice) else self.make(self.groups[place])
