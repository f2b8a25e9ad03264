"""The controller's side of `layers`."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from infermeter.core.planning.control import Control
from infermeter.core.spec.case import Case
from infermeter.core.spec.options import declared
from infermeter.core.spec.settings import View
from infermeter.workloads.layers.error_pass import add_layer_errors

if TYPE_CHECKING:
    from infermeter.core.processes.live import LivePool
    from infermeter.core.processes.pool import Pool
    from infermeter.core.spec.trace import Trace


class LayersControl(Control):
    """Takes the options that arrange rows of layers, and measures each layer's error after the timing."""

    def view_options(self) -> Collection[str]:
        """Return every `View` option."""
        return declared(View)

    def why_no_energy(self) -> str:
        """Return the message that refuses `--energy`."""
        return "Energy counters are too slow to tell layers apart. Use infermeter run --energy."

    def after_timing(self, pool: Pool | LivePool, cases: list[Case], traces: list[Trace]) -> None:
        """Find how far each of a candidate's layers is from the baseline's, if there are real inputs."""
        add_layer_errors(pool, cases, traces)
