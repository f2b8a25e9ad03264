"""The pass that measures each layer's error. It follows the timing, whose results are kept if it fails."""

from __future__ import annotations

import tempfile
from functools import partial
from typing import TYPE_CHECKING

from infermeter.core.measuring.workers import Failure
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import CompareLayers, RecordLayers
from infermeter.core.spec.trace import Trace
from infermeter.errors import UsageError
from infermeter.workloads.layers.rows import ERRORS_FACT, LAYERS_FACT

if TYPE_CHECKING:
    from infermeter.core.processes.live import LivePool
    from infermeter.core.processes.pool import Pool

#: A side's case, and what was measured of it.
_Side = tuple[Case, Trace]


def add_layer_errors(pool: Pool | LivePool, cases: list[Case], traces: list[Trace]) -> None:
    """Add each candidate's layer errors to its trace. This needs a baseline that has layers and real inputs."""
    baseline_case, baseline_trace = cases[0], traces[0]
    if baseline_trace.error or LAYERS_FACT not in baseline_trace.facts or not baseline_case.data:
        return
    candidates_by_runtime: dict[str, list[_Side]] = {}
    for case, trace in zip(cases[1:], traces[1:]):
        if not trace.error:
            candidates_by_runtime.setdefault(trace.used["runtime"], []).append((case, trace))
    for runtime, candidates in candidates_by_runtime.items():
        _compare_on_runtime(pool, runtime, (baseline_case, baseline_trace), candidates)


def _compare_on_runtime(pool: Pool | LivePool, runtime: str, baseline: _Side, candidates: list[_Side]) -> None:
    """Record the baseline's layers once on a runtime, and compare that runtime's candidates with the recording.

    A candidate for which either step fails gets a finding in place of its errors.
    """
    baseline_case, baseline_trace = baseline
    with tempfile.TemporaryDirectory(dir=pool.scratch) as folder:
        record = partial(RecordLayers, rows=baseline_trace.facts[LAYERS_FACT], runtime=runtime, folder=folder)
        is_recorded = False
        for case, trace in candidates:
            try:
                if not is_recorded:
                    pool.ask_untimed(baseline_case, record)
                    is_recorded = True
                errors = pool.ask_untimed(case, partial(CompareLayers, rows=trace.facts[LAYERS_FACT], folder=folder))
                trace.facts[ERRORS_FACT] = vars(errors)
            except (Failure, UsageError) as failure:
                trace.findings["no_layer_errors"] = f"The layers' errors were not measured: {failure}"
