"""A uniform sample of a stream of rows. The chosen ones wait on disk."""

from __future__ import annotations

import pickle
import random
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from infermeter.errors import UsageError

MOST_ROWS, MOST_FILES = 5000, 2000


class Row(NamedTuple):
    #: Where the user finds it: `line 12`, `item 3`, or a file's name.
    place: str
    #: A mapping of columns, a text, a file's path, or whatever a function gave.
    item: Any


class Arrays(dict[str, Any]):
    """A row of an `.npz` file, with the file's arrays that are not cut into rows."""

    whole: tuple[str, ...] = ()


class Sample:
    """Its rows come in a seeded random order, so that any first part of it is a fair sample too."""

    def __init__(self, path: Path, rows: Iterable[Row], most: int, seed: int, spill: Path | None) -> None:
        self.name, self.folder = path.name, path if path.is_dir() else path.parent
        self.total = 0
        self._file = tempfile.TemporaryFile(dir=spill)  # noqa: SIM115 - `close` does it
        self._offsets: list[int] = []
        chance = random.Random(seed)
        for row in rows:
            slot = self.total if self.total < most else chance.randrange(self.total + 1)
            self.total += 1
            if slot < most:
                self._offsets[slot : slot + 1] = [self._file.tell()]
                try:
                    pickle.dump(row, self._file, 4)
                except (pickle.PicklingError, TypeError, AttributeError) as error:
                    raise self.refusal(row, f"it cannot go to another process ({error}). Give plain data.") from None
        chance.shuffle(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[Row]:
        for offset in self._offsets:
            self._file.seek(offset)
            yield pickle.load(self._file)

    def refusal(self, row: Row, fault: object) -> UsageError:
        return UsageError(f"{self.name}, {row.place}: {fault}")

    def close(self) -> None:
        self._file.close()
