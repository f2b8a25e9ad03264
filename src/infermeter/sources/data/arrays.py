"""Reads NumPy's `.npy` and `.npz` files row by row. An array's first axis counts the inputs."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from infermeter.errors import UsageError
from infermeter.sources.data.roles import roles_of
from infermeter.sources.data.sample import Arrays, Row

_MAX_READ_BYTES = 1 << 30


class _ArrayReader:
    """Reads one array in the `.npy` format from an open file, whole or a row at a time."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        from numpy.lib import format

        if format.read_magic(file) == (1, 0):
            header = format.read_array_header_1_0(file)
        else:
            header = format.read_array_header_2_0(file)
        self.shape, self._is_column_major, self._dtype = header
        self._file = file
        self._name = name
        if self._dtype.hasobject:  # Reading those would run the file's own code.
            raise UsageError(
                f"{name} holds Python objects. For inputs of unlike shapes, give a folder with an .npz file each."
            )

    def _read(self, shape: tuple[int, ...]) -> Any:
        """Read the file's next values as an array of this shape. Refuse one that would take too much memory."""
        import numpy

        byte_count = math.prod(shape) * self._dtype.itemsize
        if byte_count > _MAX_READ_BYTES:
            raise UsageError(
                f"{self._name} would take over {_MAX_READ_BYTES >> 30} GiB at once. Save it as rows, in C order."
            )
        values = numpy.frombuffer(self._file.read(byte_count), self._dtype)
        return values.reshape(shape, order="F" if self._is_column_major else "C")

    def read_all(self) -> Any:
        """Read the whole array into memory."""
        return self._read(self.shape)

    def rows(self) -> Iterator[Any]:
        """Return the array's rows, read one at a time. A column-major array has to be read whole first."""
        if self._is_column_major:
            rows: Iterator[Any] = iter(self.read_all())
            return rows
        return (self._read(self.shape[1:]) for _ in range(self.shape[0]))


@contextmanager
def _open_arrays(path: Path) -> Iterator[dict[str, _ArrayReader]]:
    """Open a NumPy file, and give a reader for each of its arrays by name. Damage raises `UsageError`."""
    try:
        with ExitStack() as stack:
            if path.suffix.lower() == ".npy":
                yield {"arr_0": _ArrayReader(stack.enter_context(path.open("rb")), path.name)}
                return
            archive = stack.enter_context(zipfile.ZipFile(path))
            readers = {}
            for member in archive.namelist():
                if member.endswith(".npy"):
                    name = member.removesuffix(".npy")
                    readers[name] = _ArrayReader(archive.open(member), f"{name} in {path.name}")
            yield readers
    except UsageError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path.name} is no whole NumPy file: {error}. Save it again with numpy.savez.") from None


def read_as_one_input(path: Path) -> Arrays:
    """Read all the arrays of a NumPy file, whole, as the inputs of a single call."""
    with _open_arrays(path) as readers:
        return Arrays({name: reader.read_all() for name, reader in readers.items()})


def numpy_rows(path: Path) -> Iterator[Row]:
    """Yield the rows of a NumPy file. The array with the most axes sets the number of rows.

    An array of another length, such as a model's settings, goes whole with every row.
    """
    with _open_arrays(path) as readers:
        if not readers:
            return
        main_shape = max((reader.shape for reader in readers.values()), key=len)
        per_row = {}
        shared = {}
        for name, reader in readers.items():
            if main_shape and reader.shape[:1] == main_shape[:1]:
                per_row[name] = reader.rows()
            else:
                shared[name] = reader.read_all()
        label = roles_of(readers, {}, None).get("label")
        if label in shared and shared[label].ndim:
            raise UsageError(
                f"{path.name} has {main_shape[0]} inputs and {len(shared[label])} labels. Give one for each."
            )
        # A file of scalars alone is one row.
        rows = zip(*per_row.values()) if per_row else [()]
        for number, row_arrays in enumerate(rows, 1):
            item = Arrays({**dict(zip(per_row, row_arrays)), **shared})
            item.whole = tuple(shared)
            yield Row(f"row {number}", item)
