"""Times layers with OpenVINO's performance counters, in a second compilation.

The counters hold only each node's running mean, in whole microseconds.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from infermeter.core.building.program import on_host
from infermeter.core.spec.messages import Export, Layers, Parts
from infermeter.runtimes.interface import runtime_of
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Inputs
from infermeter.workloads.call.worker import start_exported, unpack
from infermeter.workloads.interface import Job, Prepared
from infermeter.workloads.layers.rows import TIMED_BY_COUNTERS, UNMAPPED_ROW
from infermeter.workloads.layers.worker.node_origins import NodeOrigins, origins_of
from infermeter.workloads.layers.worker.sampler import LayerSampler, PassTimes, RunPass, ShapeHistory
from infermeter.workloads.layers.worker.timing import ExportedModel

METHOD = TIMED_BY_COUNTERS
#: Each untimed run adds to the error with which a total is known, so there are only a few.
_MAX_WARMUP_RUNS = 4


def map_layers(job: Job, model: ExportedModel) -> Layers:
    """Compile the model once more with counters, and return that export with the row of each of its nodes."""
    origins = origins_of(job, model)
    case = model.built.case
    artifact = runtime_of(case).convert(case, on_host(model.built.program), job.open_cache(), counted=True)
    counted = replace(model.export, artifact=artifact)
    request = start_exported(job, counted).runner.call()
    nodes = request.get_compiled_model().get_runtime_model().get_ordered_ops()
    return Layers({node.get_friendly_name(): _row_of(node, origins) for node in nodes}, counted)


def _row_of(node: Any, origins: NodeOrigins) -> str:
    """Return the row of a node of the compiled model. One that only changes a tensor's layout belongs to no layer."""
    runtime_info = node.get_rt_info()
    if runtime_info["layerType"].astype(str) == "Reorder":
        return UNMAPPED_ROW
    names = [node.get_friendly_name(), *runtime_info["originalLayersNames"].astype(str).split(",")]
    # The parts of a node that was taken apart are named `node/part`.
    parent_names = [name.rpartition("/")[0] for name in names]
    return origins.row_of([*names, *parent_names])


def prepare_export(job: Job, export: Export, layers: Layers) -> Prepared:
    """Return the untouched model, with a sampler that runs the counted compilation beside it."""
    assert layers.counted
    untouched = start_exported(job, export)
    counted = runtime_of(job.case).load(*unpack(job.case, layers.counted))
    return replace(untouched, sampler=_CounterSampler(counted, layers.rows))


class _CounterSampler(LayerSampler):
    """Runs the counted model once for each sample, and reads its counters at the end."""

    def __init__(self, counted: Runner, rows: dict[str, str]) -> None:
        super().__init__(partial(self._run_pass, counted.call), self._pass_on)
        self._counted = counted
        self._rows = rows
        self._shapes = ShapeHistory()
        self._request = counted.call()
        self._runs = 1
        self._timed_runs = 0
        #: The seconds of the runs that were not timed, which the counters hold too.
        self._untimed_seconds = self._total_seconds()

    def _total_seconds(self) -> Counter[str]:
        """Return each row's seconds over all runs so far."""
        seconds: Counter[str] = Counter()
        for node in self._request.profiling_info:
            mean = node.real_time.total_seconds()
            if mean:
                seconds[self._rows.get(node.node_name, UNMAPPED_ROW)] += mean * self._runs
        return seconds

    def _run_untimed(self, call: Callable[[], Any]) -> None:
        """Make a run that must not count, and note what it added to the counters."""
        self._untimed_seconds.subtract(self._total_seconds())
        call()
        self._runs += 1
        self._untimed_seconds.update(self._total_seconds())

    def _run_pass(self, call: Callable[[], Any], timed: bool) -> PassTimes:
        """Run the counted model. The pass is empty, as its times come only at the end."""
        if timed:
            call()
            self._runs += 1
            self._timed_runs += 1
        elif self._runs < _MAX_WARMUP_RUNS:
            self._run_untimed(call)
        return {}

    def _pass_on(self, inputs: Inputs) -> RunPass:
        """Return a function that runs the counted model on these inputs. A new shape is run once now."""
        assert self._counted.call_on
        call = self._counted.call_on(inputs)
        if self._shapes.is_first_of_its_shape(inputs):
            self._run_untimed(call)
        return partial(self._run_pass, call)

    def late_parts(self) -> list[Parts]:
        """Return each row's mean over all the timed runs, as the parts of the first block."""
        means = {}
        for row, total_seconds in self._total_seconds().items():
            timed_seconds = max(0.0, total_seconds - self._untimed_seconds[row])
            means[row] = [[timed_seconds / self._timed_runs]]
        return [means]
