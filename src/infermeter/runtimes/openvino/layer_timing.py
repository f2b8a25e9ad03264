"""OpenVINO's own counters, in a second compilation. They hold only each node's running mean, in whole microseconds."""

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
from infermeter.workloads.layers.worker.passes import LayerSampler, Pass, Take, new_shapes
from infermeter.workloads.layers.worker.scopes import UNMAPPED, origins_of
from infermeter.workloads.layers.worker.timing import ExportedModel

METHOD = "counters"
#: Each untimed run adds to the error with which a total is known, so there are only a few.
_MOST_WARMUP_RUNS = 4


def map_layers(job: Job, model: ExportedModel) -> Layers:
    """Compile the model once more with counters, and return that export with the row of each of its nodes."""
    origins = origins_of(job, model)
    case, program = model.built.case, on_host(model.built.program)
    counted = replace(model.export, artifact=runtime_of(case).convert(case, program, job.open_cache(), counted=True))
    compiled = start_exported(job, counted).runner.call().get_compiled_model()
    found = {}
    for node in compiled.get_runtime_model().get_ordered_ops():
        told = node.get_rt_info()
        names = [node.get_friendly_name(), *told["originalLayersNames"].astype(str).split(",")]
        # The parts of a node that was taken apart are named `node/part`.
        stems = [stem for name in names for stem in (name, name.rpartition("/")[0])]
        found[node.get_friendly_name()] = UNMAPPED if told["layerType"].astype(str) == "Reorder" else origins.row(stems)
    return Layers(found, counted)


def prepare_export(job: Job, export: Export, layers: Layers) -> Prepared:
    """Return the untouched model, with a sampler that runs the counted compilation beside it."""
    assert layers.counted
    whole = start_exported(job, export)
    counted = runtime_of(job.case).load(*unpack(job.case, layers.counted))
    return replace(whole, sampler=_CounterSampler(counted, layers.rows))


class _CounterSampler(LayerSampler):
    """Runs the counted model once for each sample, and reads its counters at the end."""

    def __init__(self, counted: Runner, rows: dict[str, str]) -> None:
        super().__init__(partial(self._take_pass, counted.call), self._pass_on)
        self._counted = counted
        self._rows = rows
        self._is_new_shape = new_shapes()
        self._request = counted.call()
        self._runs = 1
        self._timed_runs = 0
        #: The seconds of the runs that were not timed, which the counters hold too.
        self._untimed_seconds = self._total_seconds()

    def _total_seconds(self) -> Counter[str]:
        """Return each row's seconds over all runs so far."""
        seconds: Counter[str] = Counter()
        for node in self._request.profiling_info:
            if mean := node.real_time.total_seconds():
                seconds[self._rows.get(node.node_name, UNMAPPED)] += mean * self._runs
        return seconds

    def _run_untimed(self, call: Callable[[], Any]) -> None:
        """Make a run that must not count, and note what it added to the counters."""
        self._untimed_seconds.subtract(self._total_seconds())
        call()
        self._runs += 1
        self._untimed_seconds.update(self._total_seconds())

    def _take_pass(self, call: Callable[[], Any], timed: bool) -> Pass:
        """Run the counted model. The pass is empty, as its times come only at the end."""
        if timed:
            call()
            self._runs += 1
            self._timed_runs += 1
        elif self._runs < _MOST_WARMUP_RUNS:
            self._run_untimed(call)
        return {}

    def _pass_on(self, inputs: Inputs) -> Take:
        """Return what runs the counted model on these inputs. The first run of a new shape is made at once."""
        assert self._counted.call_on
        call = self._counted.call_on(inputs)
        if self._is_new_shape(inputs):
            self._run_untimed(call)
        return partial(self._take_pass, call)

    def late_parts(self) -> list[Parts]:
        """Return each row's mean over all the timed runs, as the parts of the first block."""
        means = {
            row: [[max(0.0, total - self._untimed_seconds[row]) / self._timed_runs]]
            for row, total in self._total_seconds().items()
        }
        return [means]
