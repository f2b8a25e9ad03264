"""Records the inputs and outputs of a torch module's layers, and can feed the layers other inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from infermeter.core.building.program import Built
from infermeter.core.exchange.tensors import leaves, map_tensors
from infermeter.runtimes.torch.wrapping import Forward, forwards_replaced, modules_by_path, with_signature_of
from infermeter.sources.program import Inputs
from infermeter.workloads.call import worker as call
from infermeter.workloads.interface import Job
from infermeter.workloads.layers.worker.tap import LayerTensors, Tap


def open_tap(job: Job, built: Built, layers: list[dict[str, Any]]) -> Tap:
    """Start a module, and return the tap on these layers of it."""
    return _ModuleTap(job, built, layers)


class _ModuleTap:
    """Runs a module with a recording `forward` in place of that of each layer."""

    def __init__(self, job: Job, built: Built, layers: list[dict[str, Any]]) -> None:
        self._runner = call.start(job, built)
        modules = modules_by_path(built.program.function)
        #: Each module that is called for a layer, with the path of that layer.
        self._layer_modules: list[tuple[str, Any]] = []
        for layer in layers:
            self._layer_modules += [(layer["path"], modules[path]) for path in layer["entries"] if path in modules]

    def run(self, inputs: Inputs, substitutes: Mapping[str, list[Any]]) -> dict[str, LayerTensors]:
        """Run the module once, and return each layer's tensors. The layers in `substitutes` get those inputs."""
        recorder = _PassRecorder(substitutes)
        assert self._runner.call_on
        with self._runner.context():
            replacements = [(module, recorder.wrap(path, module.forward)) for path, module in self._layer_modules]
            with forwards_replaced(replacements):
                # The model may write into its inputs, and they are used again.
                call_model = self._runner.call_on(map_tensors(inputs, _cloned))
                call_model()
        return recorder.tensors


class _PassRecorder:
    """Collects the tensors of the layers during one pass."""

    def __init__(self, substitutes: Mapping[str, list[Any]]) -> None:
        self.tensors: dict[str, LayerTensors] = {}
        #: A layer that is called several times uses up its substitutes in order.
        self._substitutes = {path: iter(arrays) for path, arrays in substitutes.items()}
        self._is_inside_layer = False

    def wrap(self, path: str, forward: Forward) -> Forward:
        """Return a `forward` that calls this one, and records its inputs and outputs under a layer's path."""

        def recording_forward(*args: Any, **kwargs: Any) -> Any:
            if self._is_inside_layer:  # A shared module is part of the layer that calls it.
                return forward(*args, **kwargs)
            if path in self._substitutes:
                args, kwargs = _with_substitutes((args, kwargs), self._substitutes[path])
            tensors = self.tensors.setdefault(path, LayerTensors())
            tensors.inputs.extend(_float_arrays((args, kwargs)))
            self._is_inside_layer = True
            try:
                output = forward(*args, **kwargs)
            finally:
                self._is_inside_layer = False
            tensors.outputs.extend(_float_arrays(output))
            return output

        return with_signature_of(forward, recording_forward)


def _cloned(value: Any) -> Any:
    """Return a copy of a torch tensor, and any other value as it is."""
    return value.clone() if torch.is_tensor(value) else value


def _is_float_tensor(value: Any) -> bool:
    """Return whether a value is a torch tensor with a floating-point dtype."""
    return bool(torch.is_tensor(value) and value.is_floating_point())


def _float_arrays(value: Any) -> list[Any]:
    """Return the floating tensors in a nested value as NumPy arrays of at least float32.

    They are copies, as a later layer may write into the tensors.
    """
    arrays = []
    for _, leaf in leaves(value):
        if _is_float_tensor(leaf):
            tensor = leaf.detach().to_dense()
            dtype = torch.promote_types(tensor.dtype, torch.float32)
            arrays.append(tensor.to("cpu", dtype, copy=True).numpy())
    return arrays


def _with_substitutes(value: Any, arrays: Iterator[Any]) -> Any:
    """Return a nested value with each floating tensor replaced by the next array, if that has the same shape."""

    def substitute(tensor: Any) -> Any:
        if not _is_float_tensor(tensor):
            return tensor
        array = next(arrays, None)
        if array is None or array.shape != tensor.shape:
            return tensor
        return torch.tensor(array).to(tensor.device, tensor.dtype)

    return map_tensors(value, substitute)
