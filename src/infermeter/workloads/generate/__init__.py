"""A generation of exactly the asked length, with a timestamp on every token."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from infermeter import models
from infermeter.errors import Unsupported
from infermeter.exchange.tensors import read_tensors, write_tensors
from infermeter.models import Loaded, Program
from infermeter.runtimes import Setup
from infermeter.runtimes.decoders import is_greedy
from infermeter.spec import registry
from infermeter.spec.case import DEFAULT_NEW_TOKENS, Case
from infermeter.spec.messages import Conversion, Export
from infermeter.spec.parts import imported
from infermeter.spec.runtimes import USUAL
from infermeter.workloads import Job, Prepared, building
from infermeter.workloads.building import build, converted, on_host, quantization
from infermeter.workloads.call import unpack
from infermeter.workloads.generate import prompts
from infermeter.workloads.generate.loop import generating


def _decoder(job: Job) -> Any:
    if not (name := registry.source(job.source).decoder or registry.runtime(job.case.runtime or USUAL).decoder):
        able = ", ".join(each.name for each in registry.runtimes().values() if each.decoder)
        raise Unsupported(f"The {job.case.runtime} runtime cannot generate. Use one of: {able}.")
    return imported(name)


def _with_length(job: Job) -> Job:
    return replace(job, case=replace(job.case, new_tokens=job.case.new_tokens or DEFAULT_NEW_TOKENS))


def check(source: str, case: Case, free: int) -> str | None:
    case = replace(case, new_tokens=case.new_tokens or DEFAULT_NEW_TOKENS)
    if source != "onnx_file":
        models.source(source).check(replace(case, batch=None))
    tokens = prompts.check(source, case)
    if source != "hub":
        return None
    from infermeter.models.hub import room

    return room.shortage(case, free, tokens)


def convert(job: Job, inputs: Path) -> Conversion:
    """Prompts are made and tokenised here, so that no timed worker holds a tokenizer."""
    job = _with_length(job)
    decoder, maker = _decoder(job), prompts.Maker(job)
    in_place = hasattr(decoder, "start")
    surveyed = quantization(job, maker)
    # Where it has been quantised already, only its prompt is used.
    unchanged = replace(job.case, quantize=None, peft=None) if surveyed.readings else job.case
    built = build(replace(job, case=unchanged), not in_place, maker)
    if not in_place and {"input_ids", "pixel_values"} <= built.program.kwargs.keys():
        raise Unsupported("Only torch can generate from an image and text. Leave --runtime out.")
    write_tensors(inputs, built.program.kwargs)
    if in_place:
        return Conversion(
            Setup(built.setup.facts, used=built.setup.used).merged(maker.setup).merged(surveyed), inputs=str(inputs)
        )
    job.announce("export")
    artifact = decoder.convert(built.case, on_host(built.program), job.open_cache())
    setup = converted(built, artifact.setup).merged(maker.setup)
    return Conversion(setup, Export(artifact, str(inputs), built.case.threads))


def write_inputs(job: Job, path: Path) -> None:
    job = _with_length(job)
    building.write_inputs(job, path, prompts.Maker(job))


def _stored_prompt(job: Job, conversion: Conversion, case: Case, loaded: Loaded) -> Program:
    import torch

    stored = read_tensors(str(conversion.inputs)).items()
    tensors = {n: torch.frombuffer(bytearray(t.data), dtype=getattr(torch, t.dtype)).view(t.shape) for n, t in stored}
    # A source that honoured the dtype has said so, and its model must not be cast again.
    identity = None if isinstance(loaded.model, Program) else case.model
    return Program(
        prompts.model_of(loaded),
        kwargs=tensors,
        facts={**conversion.setup.facts, **conversion.setup.used},
        identity=identity,
        shapes=prompts.real_shapes(job) if case.data else {},
    )


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    assert conversion
    job, setup, built = _with_length(job), conversion.setup, None
    if conversion.export:
        job.announce("compile")
        decoder = _decoder(job).load(*unpack(job.case, conversion.export))
    else:
        built = build(job, fingerprint, partial(_stored_prompt, job, conversion))
        job.announce("setup")
        decoder, setup = _decoder(job).start(built.case, built.program), setup.merged(built.setup)
    assert job.case.new_tokens
    runner = generating(decoder, job.case.new_tokens, is_greedy(job.case))
    prepared = Prepared(runner, setup.merged(runner.setup))
    if not job.case.data:
        return prepared
    from infermeter.workloads.generate import real

    restart = real.restarter(_decoder(job).start, built.case, built.program) if built else None
    return real.on_real_inputs(job, decoder, restart, prepared)
