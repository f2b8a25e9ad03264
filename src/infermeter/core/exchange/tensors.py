"""Tensors as plain bytes, so that processes with different frameworks can exchange and compare them.

A tensor file is the data, each tensor aligned to 64 bytes, then a JSON index, then the index's length.
"""

from __future__ import annotations

import json
import mmap
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_ALIGNMENT = 64
_LENGTH_BYTES = 8
#: In a saved output that has plain Python values: the text among them; and the paths of all its parts, which lie
#: between its arrays and those values.
EXACT, LAYOUT = "exact values", "layout"
#: In a saved output: the types of the objects in it that could not be read.
UNREAD = "unread types"
#: Follows the name of a list of numbers, for the entry that says which of them are integers.
WHOLE = " (integers)"


@dataclass(frozen=True)
class Tensor:
    """C-ordered bytes with NumPy's name for their type, or `bfloat16`."""

    dtype: str
    shape: tuple[int, ...]
    data: memoryview

    def numpy(self) -> Any:
        """A view of the same bytes. It is read-only where they come from a file."""
        import numpy

        if self.dtype == "bfloat16":
            import ml_dtypes

            return numpy.frombuffer(self.data, ml_dtypes.bfloat16).reshape(self.shape)
        return numpy.frombuffer(self.data, self.dtype).reshape(self.shape)


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_tensor(value: object) -> bool:
    """Whether this is an array of torch, NumPy, JAX or a library like them."""
    return hasattr(value, "__array__") and hasattr(value, "dtype") and not isinstance(value, type)


def as_tensor(value: Any) -> Tensor:
    """Bring a torch, NumPy or JAX array to the host, without a copy where it is there already."""
    if isinstance(value, Tensor):
        return value
    import numpy

    if is_torch_tensor(value):
        torch = sys.modules["torch"]
        value = value.detach()
        if value.is_quantized:
            value = value.dequantize()
        value = value.to_dense().cpu().resolve_conj().resolve_neg().contiguous()
        name = str(value.dtype).removeprefix("torch.")
        array = (value.view(torch.int16) if name == "bfloat16" else value).numpy()
    else:
        array = numpy.asarray(value, order="C")
        name = array.dtype.name
    return Tensor(name, tuple(value.shape), memoryview(array.reshape(-1).view(numpy.uint8)))


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """What nested lists, tuples, mappings and dataclasses hold, in order, with its path. None is left out."""
    children: Iterable[tuple[Any, Any]]
    if isinstance(value, Mapping):
        children = value.items()
    elif isinstance(value, (list, tuple)):
        children = enumerate(value)
    elif is_dataclass(value) and not isinstance(value, (type, Tensor)):
        children = ((f.name, getattr(value, f.name)) for f in fields(value))
    else:
        if value is not None:
            yield path, value
        return
    for key, child in children:
        yield from leaves(child, f"{path}.{key}" if path else str(key))


def output_parts(result: Any) -> Iterator[tuple[str, Any]]:
    """Yield an output's parts with their paths. An image, a data frame or the like comes as an array."""
    for path, value in leaves(result):
        if isinstance(value, SimpleNamespace):
            yield from ((f"{path}.{name}".lstrip("."), part) for name, part in output_parts(vars(value)))
        elif "numpy.ma" in sys.modules and isinstance(value, sys.modules["numpy.ma"].MaskedArray):
            yield path, value.filled(0)
            yield f"{path}.mask".lstrip("."), sys.modules["numpy.ma"].getmaskarray(value)
        elif not is_tensor(value) and (hasattr(type(value), "__array__") or hasattr(value, "__array_interface__")):
            yield path, sys.modules["numpy"].asarray(value) if "numpy" in sys.modules else value
        else:
            yield path, value


def map_tensors(value: Any, change: Callable[[Any], Any]) -> Any:
    """The same nesting with each array changed, in the order of `leaves`."""
    if is_tensor(value):
        return change(value)
    if not any(is_tensor(leaf) for _, leaf in leaves(value)):
        return value
    if isinstance(value, Mapping):
        return {key: map_tensors(child, change) for key, child in value.items()}
    if isinstance(value, (list, tuple)):
        children = [map_tensors(child, change) for child in value]
        return type(value)(*children) if hasattr(value, "_fields") else type(value)(children)
    return replace(value, **{f.name: map_tensors(getattr(value, f.name), change) for f in fields(value)})


def digest(values: Iterable[Any]) -> str:
    """A hash of these arrays' types, shapes and bytes."""
    import hashlib  # it loads OpenSSL, which most workers never need

    state = hashlib.sha256()
    for value in values:
        tensor = as_tensor(value)
        state.update(f"{tensor.dtype}{tensor.shape}".encode())
        state.update(tensor.data)
    return state.hexdigest()[:32]


def write_tensors(path: str | Path, values: Mapping[str, Any]) -> None:
    index = {}
    with open(path, "wb") as file:
        for name, value in values.items():
            tensor = as_tensor(value)
            file.write(bytes(-file.tell() % _ALIGNMENT))
            index[name] = [tensor.dtype, tensor.shape, file.tell(), tensor.data.nbytes]
            file.write(tensor.data)
        text = json.dumps(index).encode()
        file.write(text + len(text).to_bytes(_LENGTH_BYTES, "little"))


def read_index(path: str | Path) -> dict[str, tuple[str, tuple[int, ...], int, int]]:
    """Each tensor's type, shape, offset and size in bytes."""
    with open(path, "rb") as file:
        file.seek(-_LENGTH_BYTES, 2)
        length = int.from_bytes(file.read(), "little")
        file.seek(-_LENGTH_BYTES - length, 2)
        index = json.loads(file.read(length))
    return {name: (dtype, tuple(shape), at, size) for name, (dtype, shape, at, size) in index.items()}


def read_tensors(path: str | Path) -> dict[str, Tensor]:
    """Map a tensor file. Nothing is read until it is touched."""
    with open(path, "rb") as file:
        view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return {
        name: Tensor(dtype, shape, view[at : at + size]) for name, (dtype, shape, at, size) in read_index(path).items()
    }
