"""Runs a started decoder on other prompts than its first, and feeds it tokens that it did not pick."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy

from infermeter.core.building.program import Built
from infermeter.core.exchange.tensors import is_torch_tensor
from infermeter.devices.device import Device
from infermeter.errors import Unsupported
from infermeter.runtimes.decoder import DECODER_INPUT, Decoder, Engine
from infermeter.runtimes.interface import Starts
from infermeter.workloads.generate.worker.prompts import batch_size
from infermeter.workloads.generate.worker.starting import Started, decoder_module
from infermeter.workloads.interface import Job

#: Feeds one more token, and returns the next logits.
Step = Callable[[int], Any]


class PromptDecoders:
    """Gives the decoder of any prompt, for a model that has been started. A prompt is NumPy arrays by name."""

    def __init__(self, job: Job, started: Started) -> None:
        """Raise `Unsupported` if the model can neither move to another prompt nor be started anew on one."""
        decoder = started.generator
        if isinstance(decoder, Engine) or not (decoder.on_prompt or started.built):
            raise Unsupported(f"the {job.case.runtime} runtime cannot answer other prompts here. Use torch")
        self._job = job
        self._built = started.built
        #: The decoder that the model was started with, or that took its place to make room.
        self.started = decoder
        self.device = _PeakKeeper(decoder.runner.device)
        # A static cache has the size of the timed batch, which copies of a single prompt must fill.
        self._has_static_cache = decoder.runner.setup.facts.get("kv_cache") == "static"
        self._copies = started.batch if self._has_static_cache else 1
        #: How many tokens of a prompt and its answer `make_room` has made room for.
        self._room = 0

    def decoder_of(self, prompt: dict[str, Any], new_tokens: int | None = None) -> Decoder:
        """Return a decoder on this prompt, for this many new tokens or else for the case's."""
        if self.started.on_prompt:
            return self.started.on_prompt(prompt)
        assert self._built
        self.device.peak_memory()  # it notes the peaks, which the restart resets
        return _restart(decoder_module(self._job), self._built, prompt, new_tokens)

    def make_room(self, prompt: dict[str, Any], new_tokens: int) -> None:
        """Enlarge a static cache in this process, if it may not hold a prompt of one row and its answer.

        The cache was sized for the timed prompts. It grows by more than is needed, as a new one may be compiled for.
        That of an export cannot grow, so a longer answer than the case's raises `Unsupported`.
        """
        if self._has_static_cache and not self._built and new_tokens > (self._job.case.new_tokens or 0):
            raise Unsupported(f"its exported cache has no room for {new_tokens} new tokens. Raise --new-tokens to that")
        length = prompt["input_ids"].shape[1] + new_tokens
        if self._has_static_cache and self._built and length > self._room:
            self._room = 2 * length
            self.started = _restart(decoder_module(self._job), self._built, self._copied(prompt), self._room)

    def _copied(self, prompt: dict[str, Any]) -> dict[str, Any]:
        """Return a prompt of one row with as many copies of it as the cache needs."""
        return {name: array.repeat(self._copies, 0) for name, array in prompt.items()}

    def prefill(self, prompt: dict[str, Any], new_tokens: int) -> tuple[Any, Step]:
        """Run a prompt of one row. Return its logits, and a function that takes a step."""
        decoder = self.decoder_of(self._copied(prompt), new_tokens)
        prompt_logits = decoder.prefill(True)
        # A decoder without `force` takes tokens only in the form in which it picks them.
        picked = None if decoder.force else decoder.pick(prompt_logits, True)

        def first_row(logits: Any) -> Any:
            return decoder.to_numpy(logits)[0].copy()

        def step(token: int) -> Any:
            if decoder.force:
                return first_row(decoder.force(numpy.full((self._copies, 1), token, "int64")))
            assert is_torch_tensor(picked) and picked is not None
            return first_row(decoder.step(picked.new_full(picked.shape, token)))

        return first_row(prompt_logits), step


def _restart(module: Starts, built: Built, prompt: dict[str, Any], new_tokens: int | None) -> Decoder:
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
