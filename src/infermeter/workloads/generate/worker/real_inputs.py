"""Prepares generations from the prompts or clips of `--data`, each of which needs a decoder on its own prompt."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from infermeter.core.building import feeding
from infermeter.core.building.program import Built
from infermeter.core.worker.judging.judge import Judge
from infermeter.data.batches import Calls
from infermeter.devices.device import Device
from infermeter.runtimes.decoder import DECODER_INPUT, Decoder
from infermeter.runtimes.interface import Starts
from infermeter.sources.program import Inputs
from infermeter.workloads.generate.worker.judged_decoder import JudgedDecoder
from infermeter.workloads.generate.worker.loop import GenerationSampler, prepare_decoder
from infermeter.workloads.generate.worker.prompts import batch_size
from infermeter.workloads.generate.worker.real_prompts import prompt_of, stored_batches
from infermeter.workloads.interface import Job, Prepared

#: Starts a decoder anew on a prompt, for a number of new tokens or else for the case's.
Restart = Callable[[dict[str, Any], "int | None"], Decoder]


def restart_decoder(module: Starts, built: Built, prompt: dict[str, Any], new_tokens: int | None) -> Decoder:
    """Start a decoder module anew on another prompt. For a model in this process, that costs next to nothing."""
    import torch

    example = built.program.kwargs
    tensors = {}
    if DECODER_INPUT in example:
        tensors[DECODER_INPUT] = example[DECODER_INPUT][:1].expand(batch_size(prompt), -1)
    for name, array in prompt.items():
        tensors[name] = torch.from_numpy(array).to(example[name].dtype)
    case = replace(built.case, new_tokens=new_tokens or built.case.new_tokens)
    decoder: Decoder = module.start(case, replace(built.program, kwargs=tensors))
    return decoder


class _PeakKeeper(Device):
    """A device whose peaks of memory outlast the restarts of a decoder, each of which resets them."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._peaks: dict[str, int] = {}
        self.uuid = device.uuid

    def memory_in_use(self) -> int | None:
        """Return the bytes that the device's allocator has handed out."""
        return self._device.memory_in_use()

    def peak_memory(self) -> dict[str, int]:
        """Return the highest peaks that any call of this method has seen."""
        for name, size in self._device.peak_memory().items():
            self._peaks[name] = max(size, self._peaks.get(name, 0))
        return self._peaks


def prepare_on_real_inputs(job: Job, decoder: Decoder, restart: Restart | None) -> Prepared:
    """Return what times generations from the prompts of `--data`, and judges them.

    `restart` is used where the decoder cannot move to another prompt by itself.
    """
    case = job.case
    batches = stored_batches(job)
    assert case.new_tokens
    timed_tokens = case.new_tokens
    device = _PeakKeeper(decoder.runner.device)
    # A compiler, or a GPU's libraries, may do work of their own for each new length.
    warms_each_length = bool(decoder.runner.compilations or device.uuid)

    def decoder_of(prompt: dict[str, Any], new_tokens: int | None = None) -> Decoder:
        """Return a decoder on this prompt."""
        if decoder.on_prompt:
            return decoder.on_prompt(prompt)
        assert restart
        device.peak_memory()  # it notes the peaks, which the restart resets
        return restart(prompt, new_tokens)

    def warm_decoder_on(inputs: Inputs) -> Decoder:
        """Return a decoder on these inputs, after an untimed generation if their length needs one."""
        if warms_each_length and runner.call_on:
            runner.call_on(inputs)
        return decoder_of(inputs[1])

    def call_on(inputs: Inputs) -> Callable[[], Any]:
        """Return a call that generates once from these inputs."""
        return prepare_decoder(decoder_of(inputs[1]), timed_tokens).runner.call

    def evidence() -> Any:
        """Return the tokens and logits of a greedy generation from the typical prompt."""
        typical_decoder = decoder_of(prompt_of(case, batches, batches.typical()))
        return GenerationSampler(typical_decoder, timed_tokens, is_greedy=False).evidence()

    def judge() -> Judge:
        """Return what answers the quality pass, one input at a time."""
        model = JudgedDecoder(case, batches, decoder_of, is_static=runner.setup.facts.get("kv_cache") == "static")
        return Judge(job, model, runner.context)

    prepared = prepare_decoder(decoder, timed_tokens, decoder_on=warm_decoder_on)
    runner = replace(prepared.runner, call_on=call_on, device=device)
    if warms_each_length:
        runner = feeding.warming_shapes(runner)
    sequence = Calls(batches.timed, lambda rows: ((), prompt_of(case, batches, rows)))
    return replace(prepared, runner=runner, sequence=sequence, judge=judge, evidence=evidence)
