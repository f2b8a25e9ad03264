"""What a runtime provides so that its layers can be timed. Its declaration names the module as `layer_timing`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast, runtime_checkable

from infermeter.core.building.program import Built
from infermeter.core.spec import registry
from infermeter.core.spec.messages import Export, Layers
from infermeter.core.spec.parts import import_named
from infermeter.workloads.interface import Job, Prepared

if TYPE_CHECKING:
    from infermeter.workloads.layers.worker.survey import Survey


@dataclass(frozen=True)
class ExportedModel:
    """A model whose export has been made, and whose layers are still to be found in it."""

    built: Built
    export: Export
    #: What a pass through the torch module showed. An `.onnx` file has none.
    survey: Survey | None
    #: The facts that are stored with the result. Finding the layers of an `.onnx` file adds them here.
    facts: dict[str, Any]
    #: A path that further files of inputs may be named after.
    inputs: Path


class LayerTiming(Protocol):
    """A way to time layers. It also implements `TimesInProcess`, `TimesExports`, or both."""

    #: Its name in the record: `in place`, `profiler`, `counters` or `alone`.
    METHOD: str


@runtime_checkable
class TimesInProcess(Protocol):
    """A way to time the layers of a module that runs in the process that built it."""

    def prepare_module(self, job: Job, built: Built, layers: list[dict[str, Any]]) -> Prepared:
        """Return the untouched model, with a sampler that also times each of these layers."""


@runtime_checkable
class TimesExports(Protocol):
    """A way to time the layers of an exported model."""

    def map_layers(self, job: Job, model: ExportedModel) -> Layers:
        """Work out once, before any timing, how the export's time will be split into layers."""

    def prepare_export(self, job: Job, export: Export, layers: Layers) -> Prepared:
        """Return the untouched export, with a sampler that also times each of its layers."""


def layer_timing_of(runtime: str) -> LayerTiming:
    """Import the module that times layers on the runtime with this name."""
    return cast(LayerTiming, import_named(registry.runtime(runtime).layer_timing))
