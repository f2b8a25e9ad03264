"""Generates with a transformers model's own forward pass and cache. `torch.compile`'s decoder builds on this one."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import transformers

from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.devices.torch_devices import device_at
from infermeter.errors import Unsupported
from infermeter.runtimes.decoder import DECODER_INPUT, Decoder, cache_kind, is_greedy
from infermeter.runtimes.runner import Runner
from infermeter.runtimes.torch import running
from infermeter.sources.program import Program


def last_logits_only(model: Any) -> dict[str, Any]:
    """Return the keyword that makes a model compute only the last position's logits, if it takes one.

    Without it, prefill would run the output layer on every token of the prompt.
    """
    return {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(model.forward).parameters else {}


def cache_name(model: Any) -> str:
    """Return the name of a model's cache, as an argument and as an output. Raise `Unsupported` if it keeps none.

    The name differs between models, and between versions of transformers.
    """
    parameters = inspect.signature(model.forward).parameters
    for name in ("cache", "past_key_values", "cache_params"):
        if name in parameters:
            return name
    raise Unsupported(f"{type(model).__name__} keeps no cache. Time its generate() in a factory, with infermeter run.")


def sample(logits: Any, case: Case, generator: Any) -> Any:
    """Draw one token for each row of logits by the case's temperature, top-k and top-p, and return them as a column."""
    scores = logits.float() / (case.temperature or 1.0)
    tokens = None
    if case.top_k:
        scores, tokens = scores.topk(min(case.top_k, scores.shape[-1]))
    elif case.top_p:
        scores, tokens = scores.sort(descending=True)
    probabilities = scores.softmax(-1)
    if case.top_p:
        probabilities = probabilities.masked_fill(probabilities.cumsum(-1) - probabilities >= case.top_p, 0)
    drawn = torch.multinomial(probabilities, 1, generator=generator)
    return drawn if tokens is None else tokens.gather(-1, drawn)


class Steps:
    """The steps of generations with one model. Each waits for the device."""

    def __init__(self, case: Case, program: Program, device: Any, is_static: bool) -> None:
        self._case = case
        self._model = program.function
        self._prompt = running.move(program.kwargs, device)
        #: The tokens that the decoder starts from, in a model with an encoder, and else None.
        self._start_tokens = self._prompt.pop(DECODER_INPUT, None)
        self.has_encoder = self._start_tokens is not None
        self.is_static = is_static
        self._tokens_name = DECODER_INPUT if self.has_encoder else "input_ids"
        self._options = {"use_cache": True, **last_logits_only(self._model)}
        self._cache_name = cache_name(self._model)
        self._generator = torch.Generator(device)
        self._wait: Callable[[], Any] = device_at(device).wait
        self._is_sampling = not is_greedy(case)
        self._cache: Any = None
        self._encoded: dict[str, Any] = {}
        self._static_cache = None
        if is_static:
            assert case.new_tokens
            self._cache_length = self._longest_decoder_prompt(program) + case.new_tokens - 1
            self._static_cache = transformers.StaticCache(config=self._model.config, max_cache_len=self._cache_length)
        #: The forward pass of a decode step, which may be replaced by a compiled one.
        self.decode = self._forward

    def _longest_decoder_prompt(self, program: Program) -> int:
        """Return the most tokens that the decoder gets before its first step. After an encoder, that is one."""
        if self.has_encoder:
            return 1
        prompt_shapes = [shapes[0] for shapes in program.shapes] or [program.kwargs["input_ids"].shape]
        return int(max(shape[1] for shape in prompt_shapes))

    def use_prompt(self, prompt: dict[str, Any]) -> None:
        """Make later generations start from the `input_ids` of this prompt, which is given as NumPy arrays."""
        self._prompt["input_ids"] = self._prompt["input_ids"].new_tensor(prompt["input_ids"])

    def remove_unfilled_windows(self) -> bool:
        """Replace sliding windows that the text never fills. Return whether all steps can now share one static graph.

        A sliding window keeps its position in a Python int, for each value of which there would be a graph.
        Where the text never fills the window, a plain layer does the same work without one.
        """
        if self._static_cache is None:
            return False
        layers = self._static_cache.layers
        cache_utils = transformers.cache_utils
        for index, layer in enumerate(layers):
            if type(layer) is cache_utils.StaticSlidingWindowLayer and layer.max_cache_len >= self._cache_length:
                layers[index] = cache_utils.StaticLayer(max_cache_len=self._cache_length)
        return not any(getattr(layer, "is_sliding", False) for layer in layers)

    def _forward(self, tokens: Any, cache: Any, other_inputs: dict[str, Any]) -> tuple[Any, Any]:
        """Run the model on these tokens after the cached ones. Return the last position's logits, and the cache."""
        output = self._model(**{self._tokens_name: tokens, self._cache_name: cache}, **other_inputs, **self._options)
        return output.logits[:, -1], getattr(output, self._cache_name)

    def prefill(self, greedy: bool) -> Any:
        """Reset the cache and the random draws, run any encoder and the prompt, and return the last logits."""
        self._cache = self._static_cache
        self._encoded = {}
        self._generator.manual_seed(self._case.seed or 0)
        if self._static_cache is not None:
            self._static_cache.reset()
        if not self.has_encoder:
            images = {name: tensor for name, tensor in self._prompt.items() if name != "input_ids"}
            logits, self._cache = self._forward(self._prompt["input_ids"], self._cache, images)
        else:
            self._encoded = {"encoder_outputs": self._model.get_encoder()(**self._prompt)}
            if self._static_cache is not None:
                self._cache = transformers.EncoderDecoderCache(self._static_cache, transformers.DynamicCache())
            logits, self._cache = self._forward(self._start_tokens, self._cache, self._encoded)
        self._wait()
        return logits

    def pick(self, logits: Any, greedy: bool) -> Any:
        """Return the next token of each sequence as a column: a drawn one if the case samples, or the likeliest."""
        if self._is_sampling and not greedy:
            tokens = sample(logits, self._case, self._generator)
        else:
            tokens = logits.argmax(-1, keepdim=True)
        self._wait()
        return tokens

    def step(self, tokens: Any) -> Any:
        """Run one decode step on these tokens, and return the next logits."""
        logits, self._cache = self.decode(tokens, self._cache, self._encoded)
        self._wait()
        return logits

    def cache_bytes(self) -> int | None:
        """Return the bytes of the tensors in the cache's layers, without scalars, or None if it shows none."""
        halves = ("self_attention_cache", "cross_attention_cache")
        caches = [getattr(self._cache, name) for name in halves if hasattr(self._cache, name)] or [self._cache]
        layers = [layer for cache in caches for layer in getattr(cache, "layers", ())]
        tensors = (value for layer in layers for value in vars(layer).values() if torch.is_tensor(value))
        return sum(tensor.nbytes for tensor in tensors if tensor.dim()) or None


def start(case: Case, program: Program) -> Decoder:
    """Put a transformers model on its device, and return its eager decoder. Its cache grows by default."""
    steps, runner = start_steps(case, program, cache_kind(case, "dynamic", "static"))
    return as_decoder(steps, runner)


def start_steps(case: Case, program: Program, kv_cache: str) -> tuple[Steps, Runner]:
    """Put a transformers model on its device. Return its steps with this kind of cache, and a runner to describe it."""
    runner = running.start(case, program)
    steps = Steps(case, program, torch.device(runner.setup.facts["device"]), is_static=kv_cache == "static")
    return steps, replace(runner, setup=runner.setup.merged(Setup({"kv_cache": kv_cache})))


def as_decoder(steps: Steps, runner: Runner) -> Decoder:
    """Return a model's steps as a decoder. With a static cache, real prompts share them, and so one compiled step."""

    def on_prompt(prompt: dict[str, Any]) -> Decoder:
        steps.use_prompt(prompt)
        return decoder

    decoder = Decoder(
        prefill=steps.prefill,
        pick=steps.pick,
        step=steps.step,
        to_numpy=_to_numpy,
        cache_bytes=steps.cache_bytes,
        runner=runner,
        on_prompt=on_prompt if steps.is_static and not steps.has_encoder else None,
    )
    return decoder


def _to_numpy(logits: Any) -> Any:
    """Copy logits to the host, as a NumPy array of float32."""
    return logits.float().cpu().numpy()
