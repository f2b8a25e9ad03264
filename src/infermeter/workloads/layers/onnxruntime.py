"""ONNX Runtime's own profiler, in a second session. It tells its events only once, when the worker ends."""

from __future__ import annotations

import json
import tempfile
from bisect import bisect_right
from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.errors import Unsupported
from infermeter.models import Inputs, onnx_graph
from infermeter.runtimes import Runner, Samples, Wanted
from infermeter.runtimes.onnxruntime import binding, options, session
from infermeter.spec.case import Case
from infermeter.spec.messages import Export, Parts
from infermeter.spec.rows import row_name
from infermeter.workloads import Job, Prepared
from infermeter.workloads.call import unpack
from infermeter.workloads.layers.passes import Pass, Take, beside, new_shapes, stacked
from infermeter.workloads.layers.scopes import UNMAPPED, Origins

# Reading more events than this takes longer than measuring them did.
_MOST_EVENTS = 100_000
_KERNEL = "_kernel_time"
_GAP = row_name("forward", "gap")


def considerate(case: Case) -> Case:
    """A session's threads spin on after a call, which would be on the other session's time."""
    if options.providers(case)[0][0] != options.CPU:
        raise Unsupported("On a GPU, ONNX Runtime's profiler times launches and not kernels. Use --runtime torch.")
    return replace(case, session_option={"session.force_spinning_stop": 1, **case.session_option})


def rows(job: Job, case: Case, data: dict[str, Any], origins: Origins) -> dict[str, str]:
    """The row of each node that the session will run."""
    with tempfile.TemporaryDirectory() as folder:
        saving = {
            "optimized_model_filepath": str(Path(folder, "optimised.onnx")),
            "session.optimized_model_external_initializers_file_name": "weights",
        }
        session.create(replace(case, session_option={**case.session_option, **saving}), data)
        return origins.rows_after(onnx_graph.read_graph(Path(saving["optimized_model_filepath"])))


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


def start(job: Job, whole: Prepared, export: Export, rows: dict[str, str]) -> Runner:
    case, artifact, inputs = unpack(job.case, export)
    profiled = session.create(case, artifact.data, profile=Path(tempfile.mkdtemp(), "profile"))
    runner, is_new = whole.runner, new_shapes()
    #: For each run, the timed block that it is in.
    blocks: list[int | None] = []
    block, room = 0, _MOST_EVENTS // max(1, len(rows))

    def take_on(given: Inputs) -> Take:
        arrays = dict(zip(artifact.data["inputs"], given[1].values()))
        call = binding.prepare(profiled, arrays, None, case.io_binding != "off").call
        if is_new(given):
            blocks.append(None)
            call()

        def take(timed: bool) -> Pass:
            if timed or len(blocks) < 8:
                blocks.append(block if timed else None)
                call()
            return {}

        return take

    both = beside(runner, take_on(((), inputs)), whole.sequence, take_on).sample
    assert both

    def sample(wanted: Wanted) -> Samples:
        nonlocal block
        if wanted.timed and wanted.seconds is not None:
            wanted = replace(wanted, most=min(wanted.most, max(3, (room - len(blocks)) // 4)))
        samples = both(wanted)
        block += wanted.timed
        return samples

    def late_parts() -> list[Parts]:
        file = Path(profiled.end_profiling())
        passes = split(json.loads(file.read_text()), rows)
        file.unlink()
        if len(passes) != len(blocks):
            raise Unsupported("ONNX Runtime's profiler ran out of room. Give fewer --iterations.")
        return [stacked([each for each, own in zip(passes, blocks) if own == number]) for number in range(block)]

    return replace(runner, sample=sample, late_parts=late_parts)
