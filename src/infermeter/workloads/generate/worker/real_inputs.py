"""Prepares generations from the prompts or clips of `--data`, each of which needs a decoder on its own prompt."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from infermeter.core.building.shape_warmup import warming_shapes
from infermeter.core.worker.judging.judge import Judge
from infermeter.data.batches import Calls
from infermeter.runtimes.decoder import Decoder
from infermeter.sources.program import Inputs
from infermeter.workloads.generate.worker.judged_decoder import JudgedDecoder
from infermeter.workloads.generate.worker.loop import GenerationSampler, prepare_decoder
from infermeter.workloads.generate.worker.other_prompts import PromptDecoders
from infermeter.workloads.generate.worker.real_prompts import prompt_of, stored_batches
from infermeter.workloads.generate.worker.starting import Started
from infermeter.workloads.interface import Job, Prepared


def prepare_on_real_inputs(job: Job, started: Started) -> Prepared:
    """Return what times generations from the prompts of `--data`, and judges them."""
    case = job.case
    batches = stored_batches(job)
    assert case.new_tokens
    timed_tokens = case.new_tokens
    decoders = PromptDecoders(job, started)
    # A compiler, or a GPU's libraries, may do work of their own for each new length.
    warms_each_length = bool(decoders.started.runner.compilations or decoders.device.uuid)

    def warm_decoder_on(inputs: Inputs) -> Decoder:
        """Return a decoder on these inputs, after an untimed generation if their length needs one."""
        if runner.warm_shapes:
            runner.warm_shapes([inputs])
        return decoders.decoder_of(inputs[1])

    def call_on(inputs: Inputs) -> Callable[[], Any]:
        """Return a call that generates once from these inputs."""
        return prepare_decoder(decoders.decoder_of(inputs[1]), timed_tokens).runner.call

    def evidence() -> Any:
        """Return the tokens and logits of a greedy generation from the typical prompt."""
        typical_decoder = decoders.decoder_of(prompt_of(case, batches, batches.typical()))
        return GenerationSampler(typical_decoder, timed_tokens, is_greedy=False).evidence()

    def judge() -> Judge:
        """Return what answers the quality pass, one input at a time."""
        return Judge(job, JudgedDecoder(case, batches, decoders), runner.context)

    prepared = prepare_decoder(decoders.started, timed_tokens, decoder_on=warm_decoder_on)
    runner = replace(prepared.runner, call_on=call_on, device=decoders.device)
    if warms_each_length:
        runner = warming_shapes(runner)
    sequence = Calls(batches.timed, lambda rows: ((), prompt_of(case, batches, rows)))
    return replace(prepared, runner=runner, sequence=sequence, judge=judge, evidence=evidence)
