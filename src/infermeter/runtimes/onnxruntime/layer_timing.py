"""Times layers with ONNX Runtime's profiler, in a second session. Its events can be read only once, at the end."""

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
from infermeter.workloads.layers.rows import GAP_ROW, TIMED_BY_PROFILER, UNMAPPED_ROW
from infermeter.workloads.layers.worker.node_origins import origins_of
from infermeter.workloads.layers.worker.sampler import LayerSampler, PassTimes, RunPass, ShapeHistory, group_by_row
from infermeter.workloads.layers.worker.timing import ExportedModel

METHOD = TIMED_BY_PROFILER
#: Reading more events than this takes longer than measuring them did.
_MAX_EVENTS = 100_000
_MAX_WARMUP_RUNS = 8
#: Ends the name of the event that times a node's kernel.
_KERNEL_SUFFIX = "_kernel_time"


def _for_profiling(case: Case) -> Case:
    """Return the case with its threads told not to spin after a call, which would be on the other session's time.

    Raise `Unsupported` for a case on a GPU.
    """
    if options.providers(case)[0][0] != options.CPU:
        raise Unsupported("On a GPU, ONNX Runtime's profiler times launches and not kernels. Use --runtime torch.")
    return replace(case, session_option={"session.force_spinning_stop": 1, **case.session_option})


def map_layers(job: Job, model: ExportedModel) -> Layers:
    """Return the row of each node that the session will run, which it finds in a saved copy of the optimised graph."""
    origins = origins_of(job, model)
    case = _for_profiling(model.built.case)
    with tempfile.TemporaryDirectory() as folder:
        optimised_file = Path(folder, "optimised.onnx")
        session_options = {
            **case.session_option,
            "optimized_model_filepath": str(optimised_file),
            "session.optimized_model_external_initializers_file_name": "weights",
        }
        session.create(replace(case, session_option=session_options), model.export.artifact.data)
        return Layers(origins.rows_of_optimised(onnx_graph.read_graph(optimised_file)))


def _passes_in(events: list[dict[str, Any]], node_rows: dict[str, str]) -> list[PassTimes]:
    """Return each row's seconds in each run that the profiler's events show."""
    runs = [event for event in events if event.get("name") == "model_run"]
    run_starts = [run["ts"] for run in runs]
    kernels = [event for event in events if event.get("name", "").endswith(_KERNEL_SUFFIX)]
    kernels.sort(key=lambda kernel: (kernel["ts"], -kernel["dur"]))  # A node comes before those inside it.
    kernels_by_run: list[list[dict[str, Any]]] = [[] for _ in runs]
    for kernel in kernels:
        run_index = bisect_right(run_starts, kernel["ts"]) - 1
        if run_index >= 0:
            kernels_by_run[run_index].append(kernel)
    return [_times_of_run(run, run_kernels, node_rows) for run, run_kernels in zip(runs, kernels_by_run)]


def _times_of_run(run: dict[str, Any], kernels: list[dict[str, Any]], node_rows: dict[str, str]) -> PassTimes:
    """Return each row's seconds in one run. The time between two nodes is read from their timestamps."""
    microseconds = {GAP_ROW: 0}
    previous_end = run["ts"]
    for kernel in kernels:
        end = kernel["ts"] + kernel["dur"]
        if end < previous_end:
            continue  # It is inside a branch or a loop, whose own node holds its time.
        row = node_rows.get(kernel["name"].removesuffix(_KERNEL_SUFFIX), UNMAPPED_ROW)
        microseconds[GAP_ROW] += max(0, kernel["ts"] - previous_end)
        microseconds[row] = microseconds.get(row, 0) + kernel["dur"]
        previous_end = end
    microseconds[GAP_ROW] += max(0, run["ts"] + run["dur"] - previous_end)
    return {row: [total / 1e6] for row, total in microseconds.items()}


def prepare_export(job: Job, export: Export, layers: Layers) -> Prepared:
    """Return the untouched session, with a sampler that runs a second, profiled session beside it."""
    job = replace(job, case=_for_profiling(job.case))
    untouched = start_exported(job, export)
    return replace(untouched, sampler=_ProfilerSampler(job.case, export, layers.rows))


class _ProfilerSampler(LayerSampler):
    """Runs the profiled session once for each sample, and reads all its events at the end."""

    def __init__(self, case: Case, export: Export, rows: dict[str, str]) -> None:
        self._case, self._artifact, inputs = unpack(case, export)
        self._rows = rows
        self._session = session.create(self._case, self._artifact.data, profile=Path(tempfile.mkdtemp(), "profile"))
        self._shapes = ShapeHistory()
        #: For each run of the session, the number of the timed block that it was in, if any.
        self._block_of_run: list[int | None] = []
        self._timed_blocks = 0
        super().__init__(self._pass_on(((), inputs)), self._pass_on)

    def _pass_on(self, inputs: Inputs) -> RunPass:
        """Return a function that runs the profiled session on these inputs. A new shape is run once now."""
        arrays = dict(zip(self._artifact.data["inputs"], inputs[1].values()))
        call = binding.prepare(self._session, arrays, None, self._case.io_binding != "off").call
        if self._shapes.is_first_of_its_shape(inputs):
            self._block_of_run.append(None)
            call()

        def run_pass(timed: bool) -> PassTimes:
            """Run the profiled session. The pass is empty, as its times come only at the end."""
            if timed or len(self._block_of_run) < _MAX_WARMUP_RUNS:
                self._block_of_run.append(self._timed_blocks if timed else None)
                call()
            return {}

        return run_pass

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Take a block that uses at most a quarter of the events that are left."""
        if wanted.timed and wanted.seconds is not None:
            runs_left = _MAX_EVENTS // max(1, len(self._rows)) - len(self._block_of_run)
            wanted = replace(wanted, most=min(wanted.most, max(3, runs_left // 4)))
        samples = super().sample(calls, wanted)
        if wanted.timed:
            self._timed_blocks += 1
        return samples

    def late_parts(self) -> list[Parts]:
        """End the profiling, and return the layers' times in each timed block."""
        file = Path(self._session.end_profiling())
        passes = _passes_in(json.loads(file.read_text()), self._rows)
        file.unlink()
        if len(passes) != len(self._block_of_run):
            raise Unsupported("ONNX Runtime's profiler ran out of room. Give fewer --iterations.")
        by_block: list[list[PassTimes]] = [[] for _ in range(self._timed_blocks)]
        for times, block in zip(passes, self._block_of_run):
            if block is not None:
                by_block[block].append(times)
        return [group_by_row(block_passes) for block_passes in by_block]
