"""Sessions that record a CUDA graph. A replay uses the addresses of the recorded call, whatever is bound later."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.errors import Unsupported, UsageError
from infermeter.runtimes.onnxruntime import binding, options
from infermeter.runtimes.onnxruntime.declaration import graph_capture_clash, graph_capture_option


def check(case: Case) -> None:
    """Raise `UsageError` for an option with which a replay would read other memory than the call's inputs."""
    if not graph_capture_option(case):
        return
    if case.data and case.workload != "generate":  # A generation is up to its decoder.
        raise UsageError(graph_capture_clash(case, "the batches of --data can differ in shape"))
    if case.io_binding == "off":
        raise UsageError(graph_capture_clash(case, "--io-binding off makes new ones for each call"))
    if options.wanted_provider(case) not in options.NVIDIA:
        raise UsageError(graph_capture_clash(case, "only the cuda and tensorrt providers are given such buffers"))


class FixedBuffers:
    """One binding for all the calls of a session. Other inputs are copied into its buffers on the GPU."""

    def __init__(self, session: Any, inputs: dict[str, Any], gpu: int) -> None:
        if not binding.can_bind(session) or any(array.dtype.name == "bfloat16" for array in inputs.values()):
            raise Unsupported(
                "A CUDA graph needs fixed buffers, which cannot be made for bfloat16 inputs or for outputs that are "
                "no tensors. Leave the graph's option out."
            )
        self._first_arrays = binding.contiguous_copies(inputs)
        #: The arrays whose numbers the buffers hold now.
        self._loaded_arrays = self._first_arrays
        started = time.perf_counter()
        self._buffers = {name: binding.as_value(array, gpu) for name, array in self._first_arrays.items()}
        transfer_seconds = time.perf_counter() - started
        self._binding = session.io_binding()
        self._bound = binding.bind_values(session, self._binding, self._buffers, gpu)
        #: The call on the inputs that the buffers were made for.
        self.prepared = replace(
            self._bound, call=self._make_call(self._first_arrays), transfer_seconds=transfer_seconds
        )

    def call_on(self, inputs: dict[str, Any]) -> Callable[[], Any]:
        """Copy other inputs to the GPU, and return the call on them."""
        arrays = binding.contiguous_copies(inputs)
        for name, array in arrays.items():
            first_array = self._first_arrays[name]
            if array.shape != first_array.shape or array.dtype != first_array.dtype:
                raise Unsupported(
                    f"A CUDA graph was recorded with {name} of shape {list(first_array.shape)}, and cannot take "
                    "another shape or type. Leave the graph's option out."
                )
        self._load_into_buffers(arrays)
        return self._make_call(arrays)

    def _load_into_buffers(self, arrays: dict[str, Any]) -> None:
        """Copy the arrays into the input buffers on the GPU, and wait for the copy."""
        for name, array in arrays.items():
            self._buffers[name].update_inplace(array)
        self._binding.synchronize_inputs()
        self._loaded_arrays = arrays

    def _make_call(self, arrays: dict[str, Any]) -> Callable[[], Any]:
        """Return a call on these arrays, which first reloads them if the buffers hold other inputs by then."""

        def call() -> Any:
            if self._loaded_arrays is not arrays:
                self._load_into_buffers(arrays)
            return self._bound.call()

        return call
