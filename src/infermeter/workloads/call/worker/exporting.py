"""Exports a built program for its runtime, and loads that export in a timed worker."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from infermeter.core.building.program import Built, on_host, setup_with_export
from infermeter.core.exchange.tensors import read_tensors, write_tensors
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact, Export
from infermeter.runtimes.interface import Exports, runtime_of
from infermeter.runtimes.runner import Runner, tensor_inputs
from infermeter.sources.program import Inputs
from infermeter.workloads.call.worker import runners
from infermeter.workloads.interface import Job, Prepared


def export(job: Job, built: Built, inputs: Path) -> Export | None:
    """Export a program, and write its inputs to the file `inputs`. Return None if its runtime starts it as it is."""
    runtime = runtime_of(built.case)
    if not isinstance(runtime, Exports):
        return None
    job.announce("export")
    program = on_host(built.program)
    artifact = runtime.convert(built.case, program, job.open_cache())
    if artifact is None:
        return None
    write_tensors(inputs, tensor_inputs(program))
    batching = built.feed.batches.batching if built.feed else None
    return Export(
        Artifact(artifact.data, setup_with_export(built, artifact.setup)), str(inputs), built.case.threads, batching
    )


def unpack(case: Case, export: Export) -> tuple[Case, Artifact, dict[str, Any]]:
    """Return the arguments of a runtime's `load`: the case with its threads, the artifact and the NumPy inputs."""
    inputs = {name: tensor.numpy().copy() for name, tensor in read_tensors(export.inputs).items()}
    return replace(case, threads=export.threads), export.artifact, inputs


def start_exported(job: Job, export: Export) -> Prepared:
    """Load an export on its runtime, and return the case ready for its first call."""
    job.announce("compile")
    case, artifact, inputs = unpack(job.case, export)
    runner = runtime_of(case).load(case, artifact, inputs)

    def runner_on(other_inputs: Inputs) -> Runner:
        restarted: Runner = runtime_of(case).load(case, artifact, other_inputs[1])
        return restarted

    prepared = Prepared(runner, artifact.setup.merged(runner.setup), example=((), inputs), runner_on=runner_on)
    if not export.batching:
        return prepared
    from infermeter.core.building.feeding import exported_feed

    return runners.with_real_inputs(job, prepared, exported_feed(export.batching, inputs))
