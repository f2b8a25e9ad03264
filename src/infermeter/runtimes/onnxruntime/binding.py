"""Makes the timed call of a session, with its inputs in place and its outputs left where they are computed."""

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
_BFLOAT16_TYPE_NAME = "tensor(bfloat16)"
_BFLOAT16_TYPE_CODE = 16
#: The errors by which ONNX Runtime says that an output no longer fits the buffer of the previous call.
_OUTPUT_SHAPE_ERROR = "provided for output|shape verification|Shape mismatch"
#: NumPy's `dtype.kind` for objects and for strings.
_NON_NUMERIC_KINDS = "OU"


@dataclass(frozen=True)
class PreparedCall:
    """A session's call on one set of inputs, with the function that copies its result to NumPy arrays."""

    call: Callable[[], Any]
    to_host: Callable[[Any], list[Any]]
    #: How long the inputs took to reach the device. It is None without a binding: every call then makes the transfer.
    transfer_seconds: float | None = None


def contiguous_copies(inputs: dict[str, Any]) -> dict[str, Any]:
    """Return a C-contiguous NumPy copy of each input, by name."""
    import numpy

    return {name: numpy.array(value, order="C") for name, value in inputs.items()}


def can_bind(session: Any) -> bool:
    """Return whether the session's outputs can be bound. Sequences, maps and strings cannot."""
    return all(output.type.startswith("tensor") and "string" not in output.type for output in session.get_outputs())


def prepare(session: Any, inputs: dict[str, Any], gpu: int | None, use_binding: bool) -> PreparedCall:
    """Return the session's call on copies of the inputs, through an I/O binding if that is wanted and possible."""
    arrays = contiguous_copies(inputs)
    outputs = session.get_outputs()
    if use_binding and can_bind(session):
        values = {name: as_value(array) for name, array in arrays.items()}
        return bind_values(session, session.io_binding(), values, gpu)
    output_names = [output.name for output in outputs]
    if _has_bfloat16([*session.get_inputs(), *outputs]):
        values = {name: as_value(array) for name, array in arrays.items()}
        return PreparedCall(partial(session.run_with_ort_values, output_names, values), to_host=_as_arrays)
    return PreparedCall(partial(session.run, output_names, arrays), to_host=_owned_numeric_arrays)


def bind_values(session: Any, binding: Any, values: dict[str, Any], gpu: int | None) -> PreparedCall:
    """Bind these inputs and all outputs, and return the call through that binding."""
    started = time.perf_counter()
    # Binding copies each input to the device of the nodes that read it.
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.synchronize_inputs()
    transfer_seconds = time.perf_counter() - started

    # These are looked up here, so that the timed call need not.
    run = session.run_with_iobinding
    wait = binding.synchronize_outputs
    output_names = [output.name for output in session.get_outputs()]
    output_sizes_vary = False

    def bind_outputs() -> None:
        """Bind the outputs without buffers. The next call allocates those, and later calls write into them."""
        for name in output_names:
            binding.bind_output(name, "cpu" if gpu is None else "cuda", gpu or 0)

    bind_outputs()

    # On the host the binding only points into `values`, so the call has to keep them alive.
    def call(_keep_alive: object = values) -> Any:
        """Run the session and wait for it. Once an output has changed its size, each call gets new output buffers."""
        nonlocal output_sizes_vary
        if output_sizes_vary:
            bind_outputs()
        try:
            run(binding)
        except RuntimeError as error:  # a model that draws at random, such as a voice, may give another length
            if output_sizes_vary or not re.search(_OUTPUT_SHAPE_ERROR, str(error)):
                raise
            output_sizes_vary = True
            return call()
        wait()
        return binding

    def to_host(finished_binding: Any) -> list[Any]:
        if _has_bfloat16(session.get_outputs()):
            return _as_arrays(finished_binding.get_outputs())
        return _owned_numeric_arrays(finished_binding.copy_outputs_to_cpu())

    return PreparedCall(call, to_host, transfer_seconds)


def _has_bfloat16(inputs_or_outputs: list[Any]) -> bool:
    """Return whether any of these inputs or outputs of a session is a bfloat16 tensor."""
    return any(argument.type == _BFLOAT16_TYPE_NAME for argument in inputs_or_outputs)


def as_value(array: Any, gpu: int | None = None) -> Any:
    """Convert a NumPy array to an `OrtValue`, which on the host points into the array.

    On a GPU it is a copy, except that a bfloat16 value gets only the array's shape, and not its numbers.
    """
    from onnxruntime import OrtValue

    is_bfloat16 = array.dtype.name == "bfloat16"
    if gpu is not None:
        if is_bfloat16:
            return OrtValue.ortvalue_from_shape_and_type(array.shape, _BFLOAT16_TYPE_CODE, "cuda", gpu)
        return OrtValue.ortvalue_from_numpy(array, "cuda", gpu)
    if is_bfloat16:
        return OrtValue.ortvalue_from_numpy_with_onnx_type(array.view("uint16"), _BFLOAT16_TYPE_CODE)
    return OrtValue.ortvalue_from_numpy(array)


def as_array(value: Any) -> Any:
    """Copy an `OrtValue`, on the host or on a GPU, into a new NumPy array."""
    import ml_dtypes
    import numpy

    if value.data_type() != _BFLOAT16_TYPE_NAME:
        return value.numpy().copy()
    array = numpy.empty(value.shape(), ml_dtypes.bfloat16)
    if array.size:
        copy_bytes = ctypes.memmove if value.device_name() == "cpu" else copy_to_host
        copy_bytes(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


def _as_arrays(values: Any) -> list[Any]:
    """Copy each of several `OrtValue`s into a new NumPy array."""
    return [as_array(value) for value in values]


def _owned_numeric_arrays(outputs: list[Any]) -> list[Any]:
    """Flatten a session's outputs into NumPy arrays that own their memory, leaving out strings and objects."""
    import numpy

    arrays = []
    for _, leaf in leaves(outputs):
        array = leaf if is_tensor(leaf) else numpy.asarray(leaf)
        if array.dtype.kind in _NON_NUMERIC_KINDS:
            continue
        # What came from a device is a copy already, and a second one would count as transfer time.
        arrays.append(array if array.flags.owndata else array.copy())
    return arrays
