"""The arrays that a candidate is called on. They keep their addresses from call to call, and get new values."""

from __future__ import annotations

import math
from typing import Any

from infermeter.core.exchange.tensors import map_tensors
from infermeter.sources.program import Inputs
from infermeter.workloads.check.worker.arrays import (
    GUARD_ELEMENTS,
    JAX,
    TORCH,
    HostArray,
    as_torch_view,
    from_host,
    input_arrays,
    storage_length,
    to_host,
)


class InputBuffers:
    """Holds one array for each input. Behind each of torch's lies a guard zone, which no kernel should touch."""

    def __init__(self, library: str, place: str) -> None:
        self._library = library
        self._place = place
        self._layout: list[object] = []
        self._arrays: list[Any] = []
        self._guards: list[Any] = []
        self._guard_value = 0.0

    def fill(self, inputs: Inputs, poisons_guards: bool = False) -> Inputs:
        """Return a call's arguments, whose arrays hold the values of these host arrays."""
        originals = input_arrays(inputs)
        layout: list[object] = [(array.values.shape, array.dtype, array.strides) for array in originals]
        if layout != self._layout or self._library == JAX or self._has_changed_shape(originals):
            self._layout = layout
            self._guards = []
            self._arrays = [self._allocate(original) for original in originals]
        for array, original in zip(self._arrays, originals):
            if self._library == TORCH:
                array.copy_(as_torch_view(original))
            elif self._library != JAX:
                array[...] = original.values
        self._guard_value = math.nan if poisons_guards else 0.0
        for guard in self._guards:
            guard.fill_(self._guard_value)
        arrays = iter(self._arrays)
        arguments: Inputs = map_tensors(inputs, lambda _: next(arrays))
        return arguments

    def _has_changed_shape(self, originals: list[HostArray]) -> bool:
        """Return whether a kernel has reshaped an input in place."""
        return any(tuple(array.shape) != original.values.shape for array, original in zip(self._arrays, originals))

    def _allocate(self, original: HostArray) -> Any:
        """Return a new array like this one. A floating tensor gets a guard zone."""
        array = from_host(original, self._library, self._place)
        if self._library != TORCH or not original.is_floating or not array.numel():
            return array
        length = storage_length(array.shape, array.stride())
        memory = array.new_zeros(length + GUARD_ELEMENTS)
        self._guards.append(memory[length:])
        return array.set_(memory.untyped_storage(), 0, array.shape, array.stride())

    def overwritten(self, inputs: Inputs) -> list[int]:
        """Return the positions of the arrays that no longer hold the values that they were filled with."""
        pairs = enumerate(zip(self._arrays, input_arrays(inputs)))
        if self._library == JAX:  # its arrays cannot be written to, but they can be donated
            return [position for position, (array, _) in pairs if array.is_deleted()]
        return [position for position, (array, original) in pairs if not to_host(array).has_values_of(original)]

    def is_overrun(self) -> bool:
        """Return whether anything was written beyond the end of an input."""
        if math.isnan(self._guard_value):
            return not all(bool(guard.isnan().all()) for guard in self._guards)
        return any(bool(guard.any()) for guard in self._guards)
