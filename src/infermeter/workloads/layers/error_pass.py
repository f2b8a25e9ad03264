"""The pass that finds each layer's error. It follows the timing, and its failure costs none of that."""

from __future__ import annotations

import tempfile
from functools import partial
from typing import TYPE_CHECKING

from infermeter.core.measuring.workers import Failure
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import CompareLayers, RecordLayers
from infermeter.core.spec.trace import Trace
from infermeter.errors import UsageError
from infermeter.workloads.layers.rows import LAYER_ERRORS, LAYERS

if TYPE_CHECKING:
    from infermeter.core.processes.live import LivePool
    from infermeter.core.processes.pool import Pool


def add_layer_errors(pool: Pool | LivePool, cases: list[Case], traces: list[Trace]) -> None:
    """To the trace of each candidate that has layers and real inputs."""
    if traces[0].error or LAYERS not in traces[0].facts or not cases[0].data:
        return
    sides = [(case, trace) for case, trace in zip(cases[1:], traces[1:]) if not trace.error]
    for runtime in dict.fromkeys(trace.used["runtime"] for _, trace in sides):
        with tempfile.TemporaryDirectory(dir=pool.scratch) as folder:
            recorded = False
            for case, trace in (side for side in sides if side[1].used["runtime"] == runtime):
                try:
                    if not recorded:
                        layers = traces[0].facts[LAYERS]
                        pool.ask_untimed(cases[0], partial(RecordLayers, rows=layers, runtime=runtime, folder=folder))
                        recorded = True
                    errors = pool.ask_untimed(case, partial(CompareLayers, rows=trace.facts[LAYERS], folder=folder))
                    trace.facts[LAYER_ERRORS] = vars(errors)
                except (Failure, UsageError) as failure:
                    trace.findings["no_layer_errors"] = f"The layers' errors were not measured: {failure}"
