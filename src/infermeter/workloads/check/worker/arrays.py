"""Moves arrays between torch, JAX and NumPy and a plain form on the host, in which they are stored and compared."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy

from infermeter.core.exchange.tensors import is_tensor, is_torch_tensor, leaves, map_tensors

TORCH = "torch"
JAX = "jax"
NUMPY = "numpy"
#: A kernel that overruns an array does so by up to a tile, and then stays within this many elements.
GUARD_ELEMENTS = 8192
#: What fills uninitialised whole numbers, where floats get NaN.
POISON_INTEGER = 107
_NUMPY_FLOATS = ("float32", "float64")


class HostArray:
    """An array's values in NumPy, with the name of its real dtype. Floats of under 32 bits are held as float32."""

    def __init__(self, values: Any, dtype: str, strides: tuple[int, ...] | None = None) -> None:
        self.values = values
        self.dtype = dtype
        #: The strides, in elements, of an array that is not laid out row by row.
        self.strides = strides

    def __array__(self) -> Any:
        """Return the values. Having this lets code that walks over nested arrays find this one."""
        return self.values

    @property
    def is_floating(self) -> bool:
        """Return whether it holds real floating-point numbers."""
        return "float" in self.dtype

    def with_values(self, values: Any) -> HostArray:
        """Return an array like this one with other values."""
        return HostArray(values.astype(self.values.dtype, copy=False), self.dtype, self.strides)

    def has_values_of(self, other: HostArray) -> bool:
        """Return whether two arrays have the same shape and values. NaN equals NaN."""
        if numpy.array_equal(self.values, other.values):
            return True
        return self.is_floating and numpy.array_equal(self.values, other.values, equal_nan=True)


def library_of(array: Any) -> str:
    """Return the name of the library that an array belongs to."""
    if is_torch_tensor(array):
        return TORCH
    jax = sys.modules.get("jax")
    return JAX if jax and isinstance(array, jax.Array) else NUMPY


def arrays_in(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the arrays in nested lists, tuples and dicts, each with its path."""
    return ((path, leaf) for path, leaf in leaves(value) if is_tensor(leaf))


def input_arrays(inputs: Any) -> list[Any]:
    """Return the arrays among a call's positional and keyword arguments, in order."""
    return [array for _, array in arrays_in(inputs)]


def to_host(array: Any) -> HostArray:
    """Return an array of any library, or a plain number, on the host. It may share the array's memory."""
    if not is_torch_tensor(array):
        values = numpy.asarray(array)
        dtype = values.dtype.name
        strides = None if values.flags.c_contiguous else tuple(step // values.itemsize for step in values.strides)
        if "float" in dtype and dtype not in _NUMPY_FLOATS:
            values = values.astype(numpy.float32)
        return HostArray(numpy.asarray(values, order="C"), dtype, _if_distinct(strides))
    tensor = array.detach().to_dense()
    dtype = str(tensor.dtype).removeprefix("torch.")
    strides = None if tensor.is_contiguous() else tuple(tensor.stride())
    tensor = tensor.cpu().resolve_conj().resolve_neg().contiguous()
    if tensor.is_floating_point() and dtype not in _NUMPY_FLOATS:
        tensor = tensor.float()
    return HostArray(tensor.numpy(), dtype, _if_distinct(strides))


def _if_distinct(strides: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """Return strides that give each element a place of its own, and None for those of a broadcast or a reversal."""
    return strides if strides and min(strides) > 0 else None


def storage_length(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """Return how many elements the memory behind an array with these strides holds."""
    return 1 + sum((length - 1) * step for length, step in zip(shape, strides)) if all(shape) else 0


def from_host(array: HostArray, library: str, place: str, dtype: str | None = None) -> Any:
    """Return a new array of a library, on a device, with a host array's values and layout. `dtype` replaces its own."""
    dtype = dtype or array.dtype
    if library == TORCH:
        torch = import_module("torch")
        settings = {"dtype": getattr(torch, dtype), "device": place}
        shape = array.values.shape
        tensor = (
            torch.empty_strided(shape, array.strides, **settings) if array.strides else torch.empty(shape, **settings)
        )
        return tensor.copy_(as_torch_view(array))
    if library == JAX:
        jax = import_module("jax")
        device = jax.devices("cpu")[0] if place == "cpu" else jax.devices()[int(place.partition(":")[2] or 0)]
        return jax.device_put(array.values.astype(jax.numpy.dtype(dtype)), device).block_until_ready()
    if "float" in dtype and not hasattr(numpy, dtype):
        import_module("ml_dtypes")  # importing it teaches NumPy the name
    is_column_major = array.strides is not None and array.strides[0] == 1
    return numpy.array(array.values, dtype=dtype, order="F" if is_column_major else "C")


def as_torch_view(array: HostArray) -> Any:
    """Return a host array's values as a torch tensor, without a copy where they can be written to."""
    values = array.values if array.values.flags.writeable else array.values.copy()
    return import_module("torch").from_numpy(values)


def inputs_from_host(inputs: Any, library: str, place: str, float_dtype: str | None = None) -> Any:
    """Return a call's arguments with new arrays of a library. `float_dtype` replaces the dtype of floating ones."""
    return map_tensors(
        inputs, lambda array: from_host(array, library, place, float_dtype if array.is_floating else None)
    )


def shape_text(shape: tuple[int, ...]) -> str:
    """Return a shape in words, such as `128x1024`."""
    return "x".join(map(str, shape)) or "a scalar"
