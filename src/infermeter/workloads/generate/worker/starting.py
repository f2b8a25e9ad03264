"""Finds a case's decoder module, and starts it on the prompt that the conversion stored."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from infermeter.core.building.program import Built, build
from infermeter.core.exchange.tensors import read_tensors
from infermeter.core.spec import registry
from infermeter.core.spec.built_in import USUAL_RUNTIME
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Conversion
from infermeter.core.spec.parts import import_named
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.runtimes.decoder import Decoder, Engine
from infermeter.sources.program import Loaded, Program
from infermeter.workloads.call.worker import exporting
from infermeter.workloads.generate.worker import prompts
from infermeter.workloads.interface import Job


@dataclass(frozen=True)
class Started:
    """A decoder or an engine that is ready to generate from the case's prompt."""

    generator: Decoder | Engine
    #: What is known of the conversion, and of building the model.
    setup: Setup
    #: How many sequences the prompt has.
    batch: int
    #: The model, where it runs in this process and not as an export.
    built: Built | None = None


def decoder_module(job: Job) -> Any:
    """Import the module that generates with the job's source on its runtime, or raise `Unsupported`."""
    runtime = registry.runtime(job.case.runtime or USUAL_RUNTIME)
    module_name = registry.source(job.source).decoder_on(runtime)
    if not module_name:
        generating_runtimes = ", ".join(other.name for other in registry.runtimes().values() if other.decoder)
        raise Unsupported(f"The {job.case.runtime} runtime cannot generate. Use one of: {generating_runtimes}.")
    return import_named(module_name)


def start(job: Job, conversion: Conversion, fingerprint: bool) -> Started:
    """Load the conversion's export; or, where there is none, build the model and start its decoder on it."""
    if conversion.export:
        job.announce("compile")
        module = decoder_module(job)
        case, artifact, prompt = exporting.unpack(job.case, conversion.export)
        batch = prompts.batch_size(prompt)
        return Started(module.load(case, artifact, prompt), conversion.setup, batch)
    built = build(job, fingerprint, partial(_program_on_stored_prompt, job, conversion))
    job.announce("setup")
    batch = prompts.batch_size(built.program.kwargs)
    generator = decoder_module(job).start(built.case, built.program)
    return Started(generator, conversion.setup.merged(built.setup), batch, built)


def _program_on_stored_prompt(job: Job, conversion: Conversion, case: Case, loaded: Loaded) -> Program:
    """Return the loaded model as a program whose inputs are the prompt that the conversion wrote."""
    import torch

    prompt = {}
    for name, tensor in read_tensors(str(conversion.inputs)).items():
        flat = torch.frombuffer(bytearray(tensor.data), dtype=getattr(torch, tensor.dtype))
        prompt[name] = flat.view(tensor.shape)
    # A source that honoured the dtype has said so, and its model must not be cast again.
    identity = None if isinstance(loaded.model, Program) else case.model
    return Program(
        prompts.model_of(loaded),
        kwargs=prompt,
        facts={**conversion.setup.facts, **conversion.setup.used},
        identity=identity,
        shapes=prompts.real_shapes(job) if case.data else {},
    )
