"""A generation of exactly the asked length, with a timestamp on every token."""

from __future__ import annotations

import importlib
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from infermeter import models
from infermeter.errors import Unsupported
from infermeter.exchange.tensors import write_tensors
from infermeter.models import Loaded, Program
from infermeter.runtimes import Setup
from infermeter.spec.case import DEFAULT_NEW_TOKENS, Case
from infermeter.workloads import Job, Prepared, quantized
from infermeter.workloads.building import build, converted, on_host
from infermeter.workloads.call import unpack
from infermeter.workloads.generate import prompts
from infermeter.workloads.generate.loop import generating

_DECODERS = {"torch": "torch", "torch-compile": "torch", "onnxruntime": "onnxruntime", "jax": "jax"}


def _decoder(source: str, case: Case) -> Any:
    name = "genai" if source == "genai_folder" else _DECODERS.get(case.runtime or "torch")
    if name is None:
        raise Unsupported(f"The {case.runtime} runtime cannot generate. Use one of: {', '.join(_DECODERS)}.")
    return importlib.import_module(f"infermeter.runtimes.decoders.{name}")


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


def convert(job: Job, inputs: Path) -> dict[str, Any]:
    """Prompts are made and tokenised here, so that no timed worker holds a tokenizer."""
    job = _with_length(job)
    decoder = _decoder(job.source, job.case)
    in_place = hasattr(decoder, "start")
    maker = prompts.Maker(job.source)
    surveyed = quantized.survey(job, maker) if in_place and quantized.is_wanted(job) else Setup()
    unchanged = (
        replace(job.case, quantize=None, peft=None) if surveyed.readings else job.case
    )  # only its prompt is used
    built = build(replace(job, case=unchanged), not in_place, maker)
    if not in_place and {"input_ids", "pixel_values"} <= built.program.kwargs.keys():
        raise Unsupported("Only torch can generate from an image and text. Leave --runtime out.")
    write_tensors(inputs, built.program.kwargs)
    conversion = {"inputs": str(inputs), "threads": built.case.threads, "in_place": in_place}
    if in_place:
        return {
            **conversion,
            "data": {},
            "setup": asdict(replace(maker.setup, facts=built.program.facts).merged(surveyed)),
        }
    job.announce("export")
    artifact = decoder.convert(built.case, on_host(built.program), job.cache())
    return {**conversion, "data": artifact.data, "setup": asdict(converted(built, artifact.setup).merged(maker.setup))}


def _stored_prompt(conversion: dict[str, Any], case: Case, loaded: Loaded) -> Program:
    import torch

    from infermeter.exchange.tensors import read_tensors

    stored = read_tensors(conversion["inputs"]).items()
    tensors = {n: torch.frombuffer(bytearray(t.data), dtype=getattr(torch, t.dtype)).view(t.shape) for n, t in stored}
    # A source that honoured the dtype has said so, and its model must not be cast again.
    identity = None if isinstance(loaded.model, Program) else case.model
    return Program(prompts.model_of(loaded), kwargs=tensors, facts=conversion["setup"]["facts"], identity=identity)


def prepare(job: Job, conversion: dict[str, Any] | None, fingerprint: bool) -> Prepared:
    assert conversion
    job = _with_length(job)
    setup = Setup(**conversion["setup"])
    if conversion["in_place"]:
        built = build(job, fingerprint, partial(_stored_prompt, conversion))
        job.announce("setup")
        decoder, setup = _decoder(job.source, job.case).start(built.case, built.program), setup.merged(built.setup)
    else:
        job.announce("compile")
        decoder = _decoder(job.source, job.case).load(*unpack(job.case, conversion))
    assert job.case.new_tokens
    runner = generating(decoder, job.case.new_tokens)
    return Prepared(runner, setup.merged(runner.setup))
