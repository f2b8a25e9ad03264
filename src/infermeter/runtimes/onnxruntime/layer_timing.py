"""ONNX Runtime's own profiler, in a second session. It tells its events only once, when the worker ends."""

from __future__ import annotations

import json
import tempfile
from bisect import bisect_right
from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Export, Layers, Parts, Samples, Wanted
from infermeter.core.worker.calls import Calls
from infermeter.errors import Unsupported
from infermeter.runtimes.onnxruntime import binding, options, session
from infermeter.sources.onnx import graph as onnx_graph
from infermeter.sources.program import Inputs
from infermeter.workloads.call.worker import start_exported, unpack
from infermeter.workloads.interface import Job, Prepared
from infermeter.workloads.layers.rows import row_name
from infermeter.workloads.layers.worker.passes import LayerSampler, Pass, Take, new_shapes, stacked
from infermeter.workloads.layers.worker.scopes import UNMAPPED, origins_of
from infermeter.workloads.layers.worker.timing import ExportedModel

METHOD = "profiler"
# Reading more events than this takes longer than measuring them did.
_MOST_EVENTS = 100_000
_MOST_WARMUP_RUNS = 8
_KERNEL = "_kernel_time"
_GAP = row_name("forward", "gap")


def considerate(case: Case) -> Case:
    """A session's threads spin on after a call, which would be on the other session's time."""
    if options.providers(case)[0][0] != options.CPU:
        raise Unsupported("On a GPU, ONNX Runtime's profiler times launches and not kernels. Use --runtime torch.")
    return replace(case, session_option={"session.force_spinning_stop": 1, **case.session_option})


def map_layers(job: Job, model: ExportedModel) -> Layers:
    """Return the row of each node that the session will run."""
    origins = origins_of(job, model)
    case, data = considerate(model.built.case), model.export.artifact.data
    with tempfile.TemporaryDirectory() as folder:
        saving = {
            "optimized_model_filepath": str(Path(folder, "optimised.onnx")),
            "session.optimized_model_external_initializers_file_name": "weights",
        }
        session.create(replace(case, session_option={**case.session_option, **saving}), data)
        return Layers(origins.rows_after(onnx_graph.read_graph(Path(saving["optimized_model_filepath"]))))


def split(events: list[dict[str, Any]], rows: dict[str, str]) -> list[Pass]:
    """One pass for each run. The time between two nodes is read from their stamps."""
    runs = [event for event in events if event.get("name") == "model_run"]
    starts, ends = [run["ts"] for run in runs], [run["ts"] for run in runs]
    passes: list[Pass] = [{_GAP: []} for _ in runs]
    for event in sorted((e for e in events if e.get("name", "").endswith(_KERNEL)), key=lambda e: (e["ts"], -e["dur"])):
        at = bisect_right(starts, event["ts"]) - 1
        if at < 0 or event["ts"] + event["dur"] < ends[at]:
            continue  # inside a branch or a loop, whose own node holds its time
        passes[at][_GAP].append(max(0, event["ts"] - ends[at]))
        passes[at].setdefault(rows.get(event["name"].removesuffix(_KERNEL), UNMAPPED), []).append(event["dur"])
        ends[at] = event["ts"] + event["dur"]
    for spans, run, end in zip(passes, runs, ends):
        spans[_GAP].append(max(0, run["ts"] + run["dur"] - end))
    return [{name: [sum(micros) / 1e6] for name, micros in spans.items()} for spans in passes]


def prepare_export(job: Job, export: Export, layers: Layers) -> Prepared:
    """Return the untouched session, with a sampler that runs a second, profiled session beside it."""
    job = replace(job, case=considerate(job.case))
    whole = start_exported(job, export)
    return replace(whole, sampler=_ProfilerSampler(job.case, export, layers.rows))


class _ProfilerSampler(LayerSampler):
    """Runs the profiled session once for each sample, and reads all its events at the end."""

    def __init__(self, case: Case, export: Export, rows: dict[str, str]) -> None:
        self._case, self._artifact, inputs = unpack(case, export)
        self._rows = rows
        self._session = session.create(self._case, self._artifact.data, profile=Path(tempfile.mkdtemp(), "profile"))
        self._is_new_shape = new_shapes()
        #: For each run of the session, the number of the timed block that it was in, if any.
        self._block_of_run: list[int | None] = []
        self._timed_blocks = 0
        super().__init__(self._pass_on(((), inputs)), self._pass_on)

    def _pass_on(self, inputs: Inputs) -> Take:
        """Return what runs the profiled session on these inputs. The first run of a new shape is made at once."""
        arrays = dict(zip(self._artifact.data["inputs"], inputs[1].values()))
        call = binding.prepare(self._session, arrays, None, self._case.io_binding != "off").call
        if self._is_new_shape(inputs):
            self._block_of_run.append(None)
            call()

        def take(timed: bool) -> Pass:
            if timed or len(self._block_of_run) < _MOST_WARMUP_RUNS:
                self._block_of_run.append(self._timed_blocks if timed else None)
                call()
            return {}

        return take

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Take a block that uses at most a quarter of the events that are left."""
        if wanted.timed and wanted.seconds is not None:
            runs_left = _MOST_EVENTS // max(1, len(self._rows)) - len(self._block_of_run)
            wanted = replace(wanted, most=min(wanted.most, max(3, runs_left // 4)))
        samples = super().sample(calls, wanted)
        if wanted.timed:
            self._timed_blocks += 1
        return samples

    def late_parts(self) -> list[Parts]:
        """End the profiling, and return the layers' times in each timed block."""
        file = Path(self._session.end_profiling())
        passes = split(json.loads(file.read_text()), self._rows)
        file.unlink()
        if len(passes) != len(self._block_of_run):
            raise Unsupported("ONNX Runtime's profiler ran out of room. Give fewer --iterations.")
        by_block: list[list[Pass]] = [[] for _ in range(self._timed_blocks)]
        for spans, block in zip(passes, self._block_of_run):
            if block is not None:
                by_block[block].append(spans)
        return [stacked(block_passes) for block_passes in by_block]
