"""Makes one untimed call, to learn what an operator runs on, what it writes into, and how much work it does."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from infermeter.core.building.program import Built
from infermeter.core.exchange.tensors import is_tensor, is_torch_tensor, leaves
from infermeter.core.spec.messages import Probe
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import Program, is_module, module_weights
from infermeter.workloads.op.worker.backward import derive_backward, needs_derived_backward
from infermeter.workloads.op.worker.inputs import buffers_of, copy_buffer, have_same_contents, restore_buffer

if TYPE_CHECKING:
    from infermeter.runtimes.torch.counting import WorkCounter

_ZERO_INPUTS_MESSAGE = (
    "An input is all zeros, on which hardware and libraries can run at another speed. Fill it with random values."
)


@dataclass(frozen=True)
class _ObservedCall:
    """The arrays that one forward call of an operator had to do with."""

    inputs: list[Any]
    weights: list[Any]
    outputs: list[Any]
    #: Everything that the call could have written into, which includes what its function has captured.
    buffers: list[Any]
    #: The positions of the buffers that it did write into.
    written: list[int]
    #: What torch dispatched during the call. It is None for an operator without torch tensors.
    counter: WorkCounter | None

    @property
    def arrays(self) -> list[Any]:
        """Return all the arrays of the call. One may appear more than once."""
        buffer_arrays = [buffer for buffer in self.buffers if is_tensor(buffer)]
        return [*self.inputs, *self.weights, *buffer_arrays, *self.outputs]


def probe_operator(built: Built) -> tuple[Probe, dict[str, Any], dict[str, str]]:
    """Call an operator once. Return what it runs on and writes into, the work that was counted, and any findings."""
    program = built.program
    observed = _observe_call(program)
    device = _device_of(observed.arrays, program.facts.get("device"))
    library = _library_of(observed.arrays, device)
    work = _backward_work(program, library, observed) if needs_derived_backward(built) else _forward_work(observed)
    findings = {"zero_inputs": _ZERO_INPUTS_MESSAGE} if _has_zero_input(observed) else {}
    dtype = _dtype_of(observed, program.facts.get("dtype"))
    return Probe(library, device, dtype, observed.written), work, findings


def _observe_call(program: Program) -> _ObservedCall:
    """Call a program once, note which of its buffers changed, and restore them."""
    inputs = list(tensor_inputs(program).values())
    weights = list(module_weights(program.function)) if is_module(program.function) else []
    buffers = buffers_of(program)
    originals = [copy_buffer(buffer) for buffer in buffers]
    counter = None
    if any(is_torch_tensor(value) for value in (*inputs, *weights, *buffers)):
        result, counter = _call_and_count(program.bound())
    else:
        result = program.bound()()
    outputs = [leaf for _, leaf in leaves(result) if is_tensor(leaf)]

    written = []
    for position, (buffer, original) in enumerate(zip(buffers, originals)):
        if not have_same_contents(buffer, original):
            written.append(position)
    # A live object's inputs are the user's. Buffers may share memory, so none is restored before all are compared.
    for position in written:
        restore_buffer(buffers[position], originals[position])
    return _ObservedCall(inputs, weights, outputs, buffers, written, counter)


def _call_and_count(call: Callable[[], Any]) -> tuple[Any, WorkCounter]:
    """Make a call, and return its result with the count of what torch dispatched meanwhile."""
    from infermeter.runtimes.torch.counting import WorkCounter

    counter = WorkCounter()
    with counter:
        result = call()
    return result, counter


def _jax_arrays(arrays: list[Any]) -> list[Any]:
    """Return those of the arrays that are JAX's, without importing JAX."""
    jax = sys.modules.get("jax")
    if jax is None:
        return []
    return [array for array in arrays if isinstance(array, jax.Array)]


def _library_of(arrays: list[Any], device: str) -> str | None:
    """Return `torch` or `jax` if an operator's arrays or its device show that it runs in that library, or None."""
    if any(is_torch_tensor(array) for array in arrays):
        return "torch"
    if _jax_arrays(arrays):
        return "jax"
    if device != "cpu" and "torch" in sys.modules:
        return "torch"
    return None


def _device_of(arrays: list[Any], declared_device: str | None) -> str:
    """Return the name of the first accelerator that holds one of an operator's arrays, or else `cpu`."""
    if not arrays:
        return _accelerator_in_use() or declared_device or "cpu"
    for array in arrays:
        if is_torch_tensor(array) and array.device.type != "cpu":
            return str(array.device)
    for array in _jax_arrays(arrays):
        for device in array.devices():
            if device.platform != "cpu":
                return f"cuda:{device.id}"
    return "cpu"


def _accelerator_in_use() -> str | None:
    """Return the name of the accelerator on which torch has kept tensors in this process, or None."""
    if "torch" not in sys.modules:
        return None
    from infermeter.devices.torch_devices import place_in_use

    place = place_in_use()
    return None if place.type == "cpu" else str(place)


def _is_floating(array: Any) -> bool:
    """Return whether an array of any library has a floating-point dtype."""
    return "float" in str(array.dtype)


def _size_in_bytes(array: Any) -> int:
    """Return the bytes that an array of any library holds."""
    if is_torch_tensor(array):
        from infermeter.runtimes.torch.counting import bytes_of

        return bytes_of([array])
    return int(array.nbytes)


def _dtype_of(observed: _ObservedCall, declared_dtype: str | None) -> str | None:
    """Return an operator's dtype: that of its largest floating array, or else of its largest array.

    The dtype that its factory was given holds, unless the floating arrays show that the factory did not honour it.
    """
    arrays = [*observed.inputs, *observed.weights] or observed.arrays
    if not arrays:
        return declared_dtype
    main_array = sorted(arrays, key=lambda array: (_is_floating(array), _size_in_bytes(array)))[-1]
    if declared_dtype and not (observed.inputs and _is_floating(main_array)):
        return declared_dtype
    return str(main_array.dtype).removeprefix("torch.")


def _counted_flops(counter: WorkCounter | None) -> dict[str, Any]:
    """Return the `flops` that were counted, or the first product that is `uncounted`, or nothing if there was none."""
    if counter is None:
        return {}
    if counter.uncounted:
        return {"uncounted": counter.uncounted[0]}
    return {"flops": counter.flops} if counter.flops else {}


def _backward_work(program: Program, library: str | None, observed: _ObservedCall) -> dict[str, Any]:
    """Derive and run a program's backward pass, and return its FLOPs where torch can count them."""
    backward = derive_backward(program, library, writes_inputs=bool(observed.written)).bound()
    backward()  # The first call includes the forward pass.
    if observed.counter is None:
        backward()
        return {}
    _, counter = _call_and_count(backward)
    return _counted_flops(counter)


def _forward_work(observed: _ObservedCall) -> dict[str, Any]:
    """Return the `bytes` and the FLOPs of a forward call, as far as they can be counted."""
    work = {}
    only_makes_views = observed.counter is not None and not observed.counter.kernels
    if observed.inputs and observed.outputs and not only_makes_views:
        work["bytes"] = _bytes_read(observed) + sum(_size_in_bytes(output) for output in observed.outputs)
    return {**work, **_counted_flops(observed.counter)}


def _bytes_read(observed: _ObservedCall) -> int:
    """Return the bytes that a call read of its inputs, its weights and the captured tensors that it used."""
    counter = observed.counter
    arrays = [*observed.inputs, *observed.weights]
    if counter is not None:
        arrays += [buffer for buffer in observed.buffers if counter.was_used(buffer)]
    total = 0
    for array in {id(array): array for array in arrays}.values():
        if counter is not None and is_torch_tensor(array):
            total += counter.bytes_read([array])
        else:
            total += _size_in_bytes(array)
    return total


def _has_zero_input(observed: _ObservedCall) -> bool:
    """Return whether a floating array that the operator does not write into is all zeros, and is not a bias."""
    largest_bytes = max((_size_in_bytes(array) for array in observed.arrays), default=0)
    for position, buffer in enumerate(observed.buffers):
        if position in observed.written or not is_tensor(buffer) or not _is_floating(buffer):
            continue
        rank, size = len(buffer.shape), _size_in_bytes(buffer)
        # A vector beside something larger may well be a bias.
        may_be_bias = rank == 0 or (rank == 1 and size < largest_bytes)
        if size and not may_be_bias and not buffer.any():
            return True
    return False
