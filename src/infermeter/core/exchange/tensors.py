"""Turns tensors into plain bytes, so that processes with different frameworks can exchange and compare them.

A tensor file is the data, each tensor aligned to 64 bytes, then a JSON index, then the index's length.
"""

from __future__ import annotations

import json
import mmap
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_ALIGNMENT_BYTES = 64
_LENGTH_BYTES = 8
#: NumPy's kinds of dtype that hold objects, texts or times.
_NON_NUMERIC_KINDS = "OUSMm"
#: In a saved output that has plain Python values, the entry for the text among them.
EXACT_VALUES_ENTRY = "exact values"
#: In such an output, the entry for the paths of all its parts. It lies between its arrays and those values.
LAYOUT_ENTRY = "layout"
#: In a saved output, the entry for the types of the objects in it that could not be read.
UNREAD_TYPES_ENTRY = "unread types"
#: Follows the name of a list of numbers, for the entry that says which of them are integers.
INTEGER_MASK_SUFFIX = " (integers)"


@dataclass(frozen=True)
class Tensor:
    """C-ordered bytes with NumPy's name for their type, or `bfloat16`."""

    dtype: str
    shape: tuple[int, ...]
    data: memoryview

    def numpy(self) -> Any:
        """Return a NumPy view of the same bytes. It is read-only where they come from a file."""
        import numpy

        if self.dtype == "bfloat16":
            import ml_dtypes

            return numpy.frombuffer(self.data, ml_dtypes.bfloat16).reshape(self.shape)
        return numpy.frombuffer(self.data, self.dtype).reshape(self.shape)


def is_torch_tensor(value: object) -> bool:
    """Return whether a value is a torch tensor, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_tensor(value: object) -> bool:
    """Return whether a value is an array of torch, NumPy, JAX or a library like them."""
    return hasattr(value, "__array__") and hasattr(value, "dtype") and not isinstance(value, type)


def is_numeric_tensor(value: Any) -> bool:
    """Return whether a value is an array of numbers, and not one of objects, texts or times."""
    return is_tensor(value) and getattr(value.dtype, "kind", "f") not in _NON_NUMERIC_KINDS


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
        if name == "bfloat16":  # NumPy lacks that type, and only the bytes are wanted
            value = value.view(torch.int16)
        array = value.numpy()
    else:
        array = numpy.asarray(value, order="C")
        name = array.dtype.name
    return Tensor(name, tuple(value.shape), memoryview(array.reshape(-1).view(numpy.uint8)))


def to_numpy(tensor: Any) -> Any:
    """Convert a tensor to a NumPy array, which may share its memory. Floats narrower than float32 become that."""
    import numpy

    if is_torch_tensor(tensor):
        is_narrow_float = tensor.is_floating_point() and tensor.element_size() < 4
        return as_tensor(tensor.float() if is_narrow_float else tensor).numpy()
    array = numpy.asarray(tensor)
    return array.astype("float32") if array.dtype.name in ("bfloat16", "float16") else array


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield what nested lists, tuples, mappings and dataclasses hold, in order, with its path. None is left out."""
    children: Iterable[tuple[Any, Any]]
    if isinstance(value, Mapping):
        children = value.items()
    elif isinstance(value, (list, tuple)):
        children = enumerate(value)
    elif is_dataclass(value) and not isinstance(value, (type, Tensor)):
        children = ((field.name, getattr(value, field.name)) for field in fields(value))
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
            for name, part in output_parts(vars(value)):
                yield f"{path}.{name}".lstrip("."), part
        elif _is_masked_array(value):
            yield path, value.filled(0)
            yield f"{path}.mask".lstrip("."), sys.modules["numpy.ma"].getmaskarray(value)
        elif _converts_to_array(value) and "numpy" in sys.modules:
            yield path, sys.modules["numpy"].asarray(value)
        else:
            yield path, value


def _is_masked_array(value: object) -> bool:
    """Return whether a value is one of NumPy's masked arrays, without importing NumPy."""
    masked_arrays = sys.modules.get("numpy.ma")
    return masked_arrays is not None and isinstance(value, masked_arrays.MaskedArray)


def _converts_to_array(value: object) -> bool:
    """Return whether a value is no array itself, but one that NumPy can read as an array."""
    if is_tensor(value):
        return False
    return hasattr(type(value), "__array__") or hasattr(value, "__array_interface__")


def map_tensors(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a nested value with `change` applied to each of its arrays, in the order of `leaves`."""
    if is_tensor(value):
        return change(value)
    if not any(is_tensor(leaf) for _, leaf in leaves(value)):
        return value
    if isinstance(value, Mapping):
        return {key: map_tensors(child, change) for key, child in value.items()}
    if isinstance(value, (list, tuple)):
        children = [map_tensors(child, change) for child in value]
        is_named_tuple = hasattr(value, "_fields")
        return type(value)(*children) if is_named_tuple else type(value)(children)
    changed_fields = {field.name: map_tensors(getattr(value, field.name), change) for field in fields(value)}
    return replace(value, **changed_fields)


def digest(values: Iterable[Any]) -> str:
    """Return a hash of these arrays' types, shapes and bytes."""
    import hashlib  # it loads OpenSSL, which most workers never need

    state = hashlib.sha256()
    for value in values:
        tensor = as_tensor(value)
        state.update(f"{tensor.dtype}{tensor.shape}".encode())
        state.update(tensor.data)
    return state.hexdigest()[:32]


def write_tensors(path: str | Path, values: Mapping[str, Any]) -> None:
    """Write arrays to a tensor file, each under its name."""
    index = {}
    with open(path, "wb") as file:
        for name, value in values.items():
            tensor = as_tensor(value)
            padding = bytes(-file.tell() % _ALIGNMENT_BYTES)
            file.write(padding)
            index[name] = [tensor.dtype, tensor.shape, file.tell(), tensor.data.nbytes]
            file.write(tensor.data)
        text = json.dumps(index).encode()
        file.write(text + len(text).to_bytes(_LENGTH_BYTES, "little"))


def read_index(path: str | Path) -> dict[str, tuple[str, tuple[int, ...], int, int]]:
    """Return the type, shape, offset and size in bytes of each tensor in a file, by its name."""
    with open(path, "rb") as file:
        file.seek(-_LENGTH_BYTES, os.SEEK_END)
        length = int.from_bytes(file.read(), "little")
        file.seek(-_LENGTH_BYTES - length, os.SEEK_END)
        index = json.loads(file.read(length))
    return {name: (dtype, tuple(shape), offset, size) for name, (dtype, shape, offset, size) in index.items()}


def read_tensors(path: str | Path) -> dict[str, Tensor]:
    """Map a tensor file into memory, and return its tensors by name. Nothing is read until it is touched."""
    with open(path, "rb") as file:
        view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    tensors = {}
    for name, (dtype, shape, offset, size) in read_index(path).items():
        tensors[name] = Tensor(dtype, shape, view[offset : offset + size])
    return tensors
