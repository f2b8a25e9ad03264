"""Draws a uniform sample from a stream of rows, and keeps the chosen ones on disk."""

from __future__ import annotations

import pickle
import random
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from infermeter.errors import UsageError

#: The size of a sample without `--max-inputs`: for a file's rows, and for a folder's files.
DEFAULT_MAX_ROWS = 5000
DEFAULT_MAX_FILES = 2000


class Row(NamedTuple):
    """One input of the data, as it was read."""

    #: Where the user finds it: `line 12`, `item 3`, or a file's name.
    place: str
    #: A mapping of columns, a text, a file's path, or whatever a function gave.
    item: Any


class Arrays(dict[str, Any]):
    """The arrays of one input from a NumPy file, by name."""

    #: The names of the arrays that are not cut into rows, and so are the same in every row.
    whole: tuple[str, ...] = ()


class Sample:
    """A reservoir sample of rows, kept in a temporary file in the folder `spill`.

    Its rows come in a seeded random order, so that any first part of it is a fair sample too.
    """

    def __init__(self, path: Path, rows: Iterable[Row], max_rows: int, seed: int, spill: Path | None) -> None:
        self.name = path.name
        #: The folder that relative paths in the rows start from.
        self.folder = path if path.is_dir() else path.parent
        #: How many rows were read, sampled or not.
        self.total = 0
        self._file = tempfile.TemporaryFile(dir=spill)  # noqa: SIM115 - `close` does it
        self._offsets: list[int] = []
        generator = random.Random(seed)
        for row in rows:
            self.total += 1
            if self.total <= max_rows:
                self._offsets.append(self._write(row))
                continue
            slot = generator.randrange(self.total)
            if slot < max_rows:
                self._offsets[slot] = self._write(row)
        generator.shuffle(self._offsets)

    def _write(self, row: Row) -> int:
        """Append a row to the temporary file, and return its offset there."""
        offset = self._file.tell()
        try:
            pickle.dump(row, self._file, protocol=4)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise self.refusal(row, f"it cannot go to another process ({error}). Give plain data.") from None
        return offset

    def __len__(self) -> int:
        """Return the number of sampled rows."""
        return len(self._offsets)

    def __iter__(self) -> Iterator[Row]:
        """Yield the sampled rows, reading one at a time from disk."""
        for offset in self._offsets:
            self._file.seek(offset)
            yield pickle.load(self._file)

    def refusal(self, row: Row, fault: object) -> UsageError:
        """Return the error for a fault in one row, which names the data and the row's place in it."""
        return UsageError(f"{self.name}, {row.place}: {fault}")

    def close(self) -> None:
        """Close and so delete the temporary file that holds the rows."""
        self._file.close()
