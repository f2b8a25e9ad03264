"""The worker's side of a generation, which has exactly the asked length and a timestamp on every token."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from infermeter.core.building import program as building
from infermeter.core.exchange.tensors import write_tensors
from infermeter.core.spec.case import DEFAULT_NEW_TOKENS, Case
from infermeter.core.spec.messages import Conversion, Export
from infermeter.core.spec.setup import Setup
from infermeter.errors import Unsupported
from infermeter.runtimes.decoder import Engine, is_greedy
from infermeter.runtimes.interface import Starts
from infermeter.sources.interface import load_source
from infermeter.workloads.call.worker.memory_check import memory_shortage
from infermeter.workloads.generate.worker import prompts, starting
from infermeter.workloads.generate.worker.engine import prepare_engine
from infermeter.workloads.generate.worker.loop import prepare_decoder
from infermeter.workloads.interface import Job, Prepared


def check(source: str, case: Case, free: int) -> str | None:
    """Raise `UsageError` if the case cannot generate. If it surely needs over `free` bytes, return why."""
    case = _with_default_length(case)
    if source != "onnx_file":  # its own check is for the inputs of a single call
        load_source(source).check(replace(case, batch=None))
    cached_tokens = prompts.check(source, case)
    return memory_shortage(source, case, free, cached_tokens)


def convert(job: Job, inputs: Path) -> Conversion:
    """Write the prompt to the file `inputs`, and export the model if its decoder runs an export.

    Prompts are made and tokenised here, so that no timed worker holds a tokenizer.
    """
    job = replace(job, case=_with_default_length(job.case))
    module = starting.decoder_module(job)
    needs_export = not isinstance(module, Starts)
    maker = prompts.PromptMaker(job)
    quantization_setup = building.survey_quantization(job, maker)
    case_to_build = job.case
    if quantization_setup.readings:  # it has been quantised already, and only its prompt is still needed
        case_to_build = replace(job.case, quantize=None, peft=None)
    built = building.build(replace(job, case=case_to_build), needs_export, maker)
    if needs_export and {"input_ids", "pixel_values"} <= built.program.kwargs.keys():
        raise Unsupported("Only torch can generate from an image and text. Leave --runtime out.")
    write_tensors(inputs, built.program.kwargs)
    if not needs_export:
        setup = Setup(built.setup.facts, used=built.setup.used).merged(maker.setup).merged(quantization_setup)
        return Conversion(setup, inputs=str(inputs))
    job.announce("export")
    artifact = module.convert(built.case, building.on_host(built.program), job.open_cache())
    setup = building.setup_with_export(built, artifact.setup).merged(maker.setup)
    return Conversion(setup, Export(artifact, str(inputs), built.case.threads))


def write_inputs(job: Job, path: Path) -> None:
    """Write the case's prompt to a file, for other sides to use."""
    job = replace(job, case=_with_default_length(job.case))
    building.write_inputs(job, path, prompts.PromptMaker(job))


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    """Start the case's decoder or engine, and return what times its generations."""
    assert conversion
    job = replace(job, case=_with_default_length(job.case))
    assert job.case.new_tokens
    started = starting.start(job, conversion, fingerprint)
    if isinstance(started.generator, Engine):
        prepared = prepare_engine(started.generator, job.case, started.batch)
    elif job.case.data:
        from infermeter.workloads.generate.worker import real_inputs  # it needs NumPy, and the readers of data

        prepared = real_inputs.prepare_on_real_inputs(job, started)
    else:
        prepared = prepare_decoder(started.generator, job.case.new_tokens, is_greedy(job.case))
    answerer = cache(partial(_answerer, job, started))
    return replace(prepared, setup=started.setup.merged(prepared.setup), answer=lambda request: answerer()(request))


def _answerer(job: Job, started: starting.Started) -> Callable[[Any], Any]:
    """Return what answers prompts as a server would, for a comparison with one."""
    from infermeter.workloads.generate.worker.answering import LocalAnswerer  # it needs NumPy

    return LocalAnswerer(job, started)


def _with_default_length(case: Case) -> Case:
    """Return the case with `new_tokens` set, to the default if the user gave none."""
    return replace(case, new_tokens=case.new_tokens or DEFAULT_NEW_TOKENS)
