"""The timed call of a session: its inputs in place, its outputs left where they are made."""

from __future__ import annotations

import ctypes
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from infermeter.core.exchange.tensors import is_tensor, leaves
from infermeter.devices.cuda.driver import copy_to_host

# NumPy has no such type, so ONNX Runtime will not convert it either way.
_BFLOAT16 = "tensor(bfloat16)"
_ONNX_BFLOAT16 = 16


@dataclass(frozen=True)
class Prepared:
    call: Callable[[], Any]
    to_host: Callable[[Any], list[Any]]
    #: None without a binding: every call then makes the transfer.
    transfer_seconds: float | None = None


def contiguous_copies(inputs: dict[str, Any]) -> dict[str, Any]:
    import numpy

    return {name: numpy.array(value, order="C") for name, value in inputs.items()}


def can_bind(session: Any) -> bool:
    """Return whether the session's outputs can be bound. Sequences, maps and strings cannot."""
    return all(output.type.startswith("tensor") and "string" not in output.type for output in session.get_outputs())


def prepare(session: Any, inputs: dict[str, Any], gpu: int | None, bind: bool) -> Prepared:
    arrays = contiguous_copies(inputs)
    outputs = session.get_outputs()
    if bind and can_bind(session):
        values = {name: as_value(array) for name, array in arrays.items()}
        return bind_values(session, session.io_binding(), values, gpu)
    names = [output.name for output in outputs]
    if any(edge.type == _BFLOAT16 for edge in (*session.get_inputs(), *outputs)):
        values = {name: as_value(array) for name, array in arrays.items()}
        return Prepared(partial(session.run_with_ort_values, names, values), lambda got: [*map(as_array, got)])
    return Prepared(partial(session.run, names, arrays), _copies)


def bind_values(session: Any, binding: Any, values: dict[str, Any], gpu: int | None) -> Prepared:
    """Bind these inputs and all outputs, and return the call through that binding."""
    started = time.perf_counter()
    # Binding copies each input to the device of the nodes that read it.
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.synchronize_inputs()
    seconds = time.perf_counter() - started
    run, wait, names = session.run_with_iobinding, binding.synchronize_outputs, [o.name for o in session.get_outputs()]
    sizes_vary = False

    def bind_outputs() -> None:
        """The next call allocates them, and later ones write into them."""
        for name in names:
            binding.bind_output(name, "cpu" if gpu is None else "cuda", gpu or 0)

    bind_outputs()

    # On the host the binding only points into `values`, so the call has to keep them alive.
    def call(_inputs: object = values) -> Any:
        nonlocal sizes_vary
        if sizes_vary:
            bind_outputs()
        try:
            run(binding)
        except RuntimeError as error:  # a model that draws at random, such as a voice, may give another length
            if sizes_vary or not re.search("provided for output|shape verification|Shape mismatch", str(error)):
                raise
            sizes_vary = True
            return call()
        wait()
        return binding

    def to_host(done: Any) -> list[Any]:
        if any(output.type == _BFLOAT16 for output in session.get_outputs()):
            return [as_array(value) for value in done.get_outputs()]
        return _copies(done.copy_outputs_to_cpu())

    return Prepared(call, to_host, seconds)


def as_value(array: Any, gpu: int | None = None) -> Any:
    """On the host it points into the array. On a GPU, a bfloat16 value gets the shape and not the numbers."""
    from onnxruntime import OrtValue

    if gpu is not None and array.dtype.name == "bfloat16":
        return OrtValue.ortvalue_from_shape_and_type(array.shape, _ONNX_BFLOAT16, "cuda", gpu)
    if gpu is not None:
        return OrtValue.ortvalue_from_numpy(array, "cuda", gpu)
    if array.dtype.name == "bfloat16":
        return OrtValue.ortvalue_from_numpy_with_onnx_type(array.view("uint16"), _ONNX_BFLOAT16)
    return OrtValue.ortvalue_from_numpy(array)


def as_array(value: Any) -> Any:
    import ml_dtypes
    import numpy

    if value.data_type() != _BFLOAT16:
        return value.numpy().copy()
    array = numpy.empty(value.shape(), ml_dtypes.bfloat16)
    if array.size:
        copy = ctypes.memmove if value.device_name() == "cpu" else copy_to_host
        copy(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


def _copies(outputs: list[Any]) -> list[Any]:
    import numpy

    arrays = (value if is_tensor(value) else numpy.asarray(value) for _, value in leaves(outputs))
    # What came from a device is a copy already, and a second one would count as transfer time.
    return [a if a.flags.owndata else a.copy() for a in arrays if a.dtype.kind not in "OU"]
