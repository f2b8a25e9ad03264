"""What a runtime provides so that its layers' errors can be measured. It declares the module as `layer_tap`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from infermeter.core.building.program import Built
from infermeter.core.exchange.tensors import as_tensor
from infermeter.core.spec import registry
from infermeter.core.spec.parts import import_named
from infermeter.errors import Unsupported
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import Inputs, Program
from infermeter.workloads.interface import Job


@dataclass
class LayerTensors:
    """The floating-point NumPy arrays that a layer took and gave in one pass, in their order."""

    inputs: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)


class Tap(Protocol):
    """A model whose layers' inputs and outputs can be read, and whose layers can be fed other inputs."""

    def run(self, inputs: Inputs, substitutes: Mapping[str, list[Any]]) -> dict[str, LayerTensors]:
        """Run the model once, and return each layer's tensors by its path.

        A layer whose path is in `substitutes` gets those arrays in place of its own floating inputs.
        """


class TapsLayers(Protocol):
    """The module that a runtime's declaration names as `layer_tap`."""

    def open_tap(self, job: Job, built: Built, layers: list[dict[str, Any]]) -> Tap:
        """Start a model, and return the tap on these layers of it."""


def layer_tap_of(runtime: str) -> TapsLayers:
    """Import the module that taps layers on the runtime with this name, or raise `Unsupported` if it has none."""
    module_name = registry.runtime(runtime).layer_tap
    if not module_name:
        raise Unsupported(f"{runtime} does not show what its layers give. Use torch or onnxruntime.")
    return cast(TapsLayers, import_named(module_name))


def input_arrays(inputs: Inputs) -> list[Any]:
    """Return the tensors among a model's inputs as NumPy arrays, which may share their memory."""
    tensors = tensor_inputs(Program(None, *inputs))
    return [as_tensor(tensor).numpy() for tensor in tensors.values()]
