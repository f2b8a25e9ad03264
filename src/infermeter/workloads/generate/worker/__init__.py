"""A generation of exactly the asked length, with a timestamp on every token."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.core.building import program as building
from infermeter.core.building.program import build, converted, on_host, quantization
from infermeter.core.exchange.tensors import read_tensors, write_tensors
from infermeter.core.spec import registry
from infermeter.core.spec.built_in import USUAL_RUNTIME
from infermeter.core.spec.case import DEFAULT_NEW_TOKENS, Case
from infermeter.core.spec.messages import Conversion, Export
from infermeter.core.spec.parts import imported
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.runtimes.decoder import is_greedy
from infermeter.runtimes.interface import Starts
from infermeter.sources.interface import load_source
from infermeter.sources.program import Loaded, Program
from infermeter.workloads.call.worker import unpack
from infermeter.workloads.generate.worker import prompts
from infermeter.workloads.generate.worker.loop import generating
from infermeter.workloads.interface import Job, Prepared


def _decoder(job: Job) -> Any:
    if not (name := registry.source(job.source).decoder_on(registry.runtime(job.case.runtime or USUAL_RUNTIME))):
        able = ", ".join(each.name for each in registry.runtimes().values() if each.decoder)
        raise Unsupported(f"The {job.case.runtime} runtime cannot generate. Use one of: {able}.")
    return imported(name)


def _with_length(job: Job) -> Job:
    return replace(job, case=replace(job.case, new_tokens=job.case.new_tokens or DEFAULT_NEW_TOKENS))


def check(source: str, case: Case, free: int) -> str | None:
    case = replace(case, new_tokens=case.new_tokens or DEFAULT_NEW_TOKENS)
    if source != "onnx_file":
        load_source(source).check(replace(case, batch=None))
    tokens = prompts.check(source, case)
    if source != "hub":
        return None
    from infermeter.sources.hub import memory_estimate as room

    return room.shortage(case, free, tokens)


def convert(job: Job, inputs: Path) -> Conversion:
    """Prompts are made and tokenised here, so that no timed worker holds a tokenizer."""
    job = _with_length(job)
    decoder, maker = _decoder(job), prompts.Maker(job)
    in_place = isinstance(decoder, Starts)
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
    if job.case.data:
        from infermeter.workloads.generate.worker import real_inputs

        restart = real_inputs.restarter(_decoder(job).start, built.case, built.program) if built else None
        prepared = real_inputs.on_real_inputs(job, decoder, restart)
    else:
        prepared = generating(decoder, job.case.new_tokens, is_greedy(job.case))
    return replace(prepared, setup=setup.merged(prepared.setup))
