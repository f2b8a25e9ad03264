"""One call of a whole model."""

from __future__ import annotations

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from infermeter import models
from infermeter.errors import Unsupported
from infermeter.exchange.tensors import read_tensors, write_tensors
from infermeter.meters.clock import time_calls
from infermeter.runtimes import Artifact, Runner, Samples, Setup, Wanted, registry, tensor_inputs
from infermeter.spec.case import Case
from infermeter.workloads import Job, Prepared, quantized
from infermeter.workloads.building import Built, build, converted, on_host


def check(source: str, case: Case, free: int) -> str | None:
    models.source(source).check(case)
    if source != "hub":
        return None
    from infermeter.models.hub import room

    return room.shortage(case, free)


def convert(job: Job, inputs: Path) -> dict[str, Any] | None:
    """None for a program that runs as it is."""
    if job.case.runtime in (None, *registry.IN_PLACE):
        return {"in_place": True, "setup": asdict(quantized.survey(job))} if quantized.is_wanted(job) else None
    built = build(job, fingerprint=True)
    job.announce("export")
    return convert_built(job, built, inputs)


def convert_built(job: Job, built: Built, inputs: Path) -> dict[str, Any] | None:
    assert built.case.runtime
    program = on_host(built.program)
    artifact = registry.runtime(built.case.runtime).convert(built.case, program, job.cache())
    if artifact is None:
        return None
    write_tensors(inputs, tensor_inputs(program))
    setup = asdict(converted(built, artifact.setup))
    return {"data": artifact.data, "setup": setup, "inputs": str(inputs), "threads": built.case.threads}


def prepare(job: Job, conversion: dict[str, Any] | None, fingerprint: bool) -> Prepared:
    if conversion and not conversion.get("in_place"):
        job.announce("compile")
        return start_converted(job.case, conversion)
    built = build(job, fingerprint)
    job.announce("setup")
    runner = start(job, built)
    # A plain callable may bring in a framework only with its first call, whose device must be waited for.
    restart = partial(start, job, built) if built.case.runtime == "python" else None
    if built.program.marks is not None:
        runner = replace(runner, sample=partial(_in_steps, runner, built.program.marks))
    return Prepared(runner, setup_of(built, runner, conversion), restart)


def setup_of(built: Built, runner: Runner, conversion: dict[str, Any] | None) -> Setup:
    """Of a program that runs in place, with what `convert` learnt of it."""
    return built.setup.merged(runner.setup).merged(Setup(**conversion["setup"]) if conversion else Setup())


def has_room(wanted: Wanted, taken: list[float]) -> bool:
    """For one more sample like the last."""
    fits = wanted.seconds is None or not taken or sum(taken) + taken[-1] <= wanted.seconds
    return fits and len(taken) < wanted.most


def _in_steps(runner: Runner, marks: list[float], wanted: Wanted) -> Samples:
    """The first step is left out: no mark tells it from the work on the prompt."""
    wholes: list[float] = []
    steps = []
    while has_room(wanted, wholes):
        marks.clear()
        wholes += time_calls(runner.call, 1, None, 1)
        steps.append([later - earlier for earlier, later in zip(marks, marks[1:])])
    return Samples(wholes, {"denoising": steps}, sum(wholes), sum(wholes) / len(wholes))


def start(job: Job, built: Built) -> Runner:
    assert built.case.runtime
    runtime = registry.runtime(built.case.runtime)
    if not hasattr(runtime, "start"):
        raise Unsupported(f"The {built.case.runtime} runtime cannot run this model. Leave --runtime out.")
    more = [job.cache()] if hasattr(runtime, "convert") else []
    runner: Runner = runtime.start(built.case, built.program, *more)
    return runner


def unpack(case: Case, conversion: dict[str, Any]) -> tuple[Case, Artifact, dict[str, Any]]:
    """The arguments of a runtime's `load`."""
    artifact = Artifact(conversion["data"], Setup(**conversion["setup"]))
    inputs = {name: tensor.numpy().copy() for name, tensor in read_tensors(conversion["inputs"]).items()}
    return replace(case, threads=conversion["threads"]), artifact, inputs


def start_converted(case: Case, conversion: dict[str, Any]) -> Prepared:
    assert case.runtime
    told, artifact, inputs = unpack(case, conversion)
    runner = registry.runtime(case.runtime).load(told, artifact, inputs)
    return Prepared(runner, artifact.setup.merged(runner.setup))
