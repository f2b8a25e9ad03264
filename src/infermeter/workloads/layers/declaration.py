"""Declares the workload that times each layer, with its options."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from infermeter.core.spec.options import declared, option
from infermeter.core.spec.parts import Workload

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case


@dataclass(frozen=True)
class LayersOptions:
    """The case options of the `layers` command."""

    depth: int | str | None = option(
        "depth", "1 is the model's children; all is its leaves. Default: the repeated blocks.", "N"
    )
    only: str | None = option("text", "Time only layers whose path or type matches; | separates patterns.", "PATTERN")
    backward: bool = option("flag", "Time each layer's backward pass too.")


def _layers_error(case: Case) -> str | None:
    """Return why a case's layers cannot be timed as it asks, with the remedy; or None."""
    from infermeter.core.spec import registry  # The registry imports this module, by way of `Case`.

    if case.backward and case.runtime and not registry.runtime(case.runtime).times_layers_backward:
        return f"{case.runtime} runs no backward pass. Leave --backward out, or use --runtime torch."
    return None


WORKLOAD = Workload(
    "layers",
    "infermeter.workloads.layers.worker",
    control="infermeter.workloads.layers.control:LayersControl",
    analysis="infermeter.workloads.layers.analysis:LayersAnalysis",
    report="infermeter.workloads.layers.report:LayersReport",
    options=declared(LayersOptions),
    objection=_layers_error,
    judged_as="call",
    command="layers",
    converts=True,
)
