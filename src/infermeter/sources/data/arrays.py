"""NumPy's files, row by row. Their first axis counts the inputs."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from infermeter.errors import UsageError
from infermeter.sources.data.roles import roles_of
from infermeter.sources.data.sample import Arrays, Row

_LARGEST_READ = 1 << 30


class _Array:
    def __init__(self, file: IO[bytes], name: str) -> None:
        from numpy.lib import format

        header = format.read_array_header_1_0 if format.read_magic(file) == (1, 0) else format.read_array_header_2_0
        self._file, self._name = file, name
        self.shape, self._by_column, self._dtype = header(file)
        if self._dtype.hasobject:  # reading those would run the file's own code
            raise UsageError(
                f"{name} holds Python objects. For inputs of unlike shapes, give a folder with an .npz file each."
            )

    def _read(self, shape: tuple[int, ...]) -> Any:
        import numpy

        if (size := math.prod(shape) * self._dtype.itemsize) > _LARGEST_READ:
            raise UsageError(
                f"{self._name} would take over {_LARGEST_READ >> 30} GiB at once. Save it as rows, in C order."
            )
        return numpy.frombuffer(self._file.read(size), self._dtype).reshape(
            shape, order="F" if self._by_column else "C"
        )

    def whole(self) -> Any:
        return self._read(self.shape)

    def rows(self) -> Iterator[Any]:
        return iter(self.whole()) if self._by_column else (self._read(self.shape[1:]) for _ in range(self.shape[0]))


@contextmanager
def _opened(path: Path) -> Iterator[dict[str, _Array]]:
    try:
        with ExitStack() as stack:
            if path.suffix.lower() == ".npy":
                yield {"arr_0": _Array(stack.enter_context(path.open("rb")), path.name)}
                return
            archive = stack.enter_context(zipfile.ZipFile(path))
            names = {name.removesuffix(".npy"): name for name in archive.namelist() if name.endswith(".npy")}
            yield {own: _Array(archive.open(name), f"{own} in {path.name}") for own, name in names.items()}
    except UsageError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path.name} is no whole NumPy file: {error}. Save it again with numpy.savez.") from None


def one_call(path: Path) -> Arrays:
    with _opened(path) as arrays:
        return Arrays({name: array.whole() for name, array in arrays.items()})


def rows(path: Path, columns: Mapping[str, str]) -> Iterator[Row]:
    """An array of another length than the one with the most axes, such as a model's settings, goes with every row."""
    with _opened(path) as arrays:
        if not arrays:
            return
        length = max((array.shape for array in arrays.values()), key=len)[:1]
        cut = {name: array.rows() for name, array in arrays.items() if length and array.shape[:1] == length}
        whole = {name: array.whole() for name, array in arrays.items() if name not in cut}
        if (label := roles_of(arrays, {}, None).get("label")) in whole and whole[label].ndim:
            raise UsageError(f"{path.name} has {length[0]} inputs and {len(whole[label])} labels. Give one for each.")
        for number, found in enumerate(zip(*cut.values()) if cut else [()], 1):
            item = Arrays({**dict(zip(cut, found)), **whole})
            item.whole = tuple(whole)
            yield Row(f"row {number}", item)
