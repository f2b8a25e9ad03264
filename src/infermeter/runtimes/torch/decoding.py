"""A transformers model's own forward pass and cache, eager or under `torch.compile`."""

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
from infermeter.runtimes.decoder import Decoder, cache_kind, is_greedy
from infermeter.runtimes.torch import running as eager
from infermeter.sources.program import Program


def last_logits_only(model: Any) -> dict[str, Any]:
    """Without this, prefill would run the output layer on every token of the prompt."""
    return {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(model.forward).parameters else {}


def cache_name(model: Any) -> str:
    """Of the argument and of the output. It differs between models, and between versions of transformers."""
    parameters = inspect.signature(model.forward).parameters
    for name in ("cache", "past_key_values", "cache_params"):
        if name in parameters:
            return name
    raise Unsupported(f"{type(model).__name__} keeps no cache. Time its generate() in a factory, with infermeter run.")


def sample(logits: Any, case: Case, generator: Any) -> Any:
    scores = logits.float() / (case.temperature or 1.0)
    tokens = None
    if case.top_k:
        scores, tokens = scores.topk(min(case.top_k, scores.shape[-1]))
    elif case.top_p:
        scores, tokens = scores.sort(descending=True)
    chances = scores.softmax(-1)
    if case.top_p:
        chances = chances.masked_fill(chances.cumsum(-1) - chances >= case.top_p, 0)
    drawn = torch.multinomial(chances, 1, generator=generator)
    return drawn if tokens is None else tokens.gather(-1, drawn)


class _Steps:
    def __init__(self, case: Case, program: Program, device: Any, static: bool) -> None:
        self._case, self._model = case, program.function
        self._prompt = eager.move(program.kwargs, device)
        self._start = self._prompt.pop("decoder_input_ids", None)
        self._tokens = "input_ids" if self._start is None else "decoder_input_ids"
        self._options = {"use_cache": True, **last_logits_only(self._model)}
        self._cache_name = cache_name(self._model)
        self._generator = torch.Generator(device)
        self._wait: Callable[[], Any] = device_at(device).wait
        self._samples = not is_greedy(case)
        self._cache: Any = None
        self._encoded: dict[str, Any] = {}
        self._static = None
        if static:
            assert case.new_tokens
            prompts = [shapes[0] for shapes in program.shapes] or [program.kwargs.get("input_ids", self._start).shape]
            self._length = (max(shape[1] for shape in prompts) if self._start is None else 1) + case.new_tokens - 1
            self._static = transformers.StaticCache(config=self._model.config, max_cache_len=self._length)
        self.decode = self._forward

    def use(self, prompt: dict[str, Any]) -> None:
        self._prompt["input_ids"] = self._prompt["input_ids"].new_tensor(prompt["input_ids"])

    def fix_positions(self) -> bool:
        """Whether all steps can then share one graph of static shapes.

        A sliding window keeps its position in a Python int, for each value of which there would be a graph.
        Where the text never fills the window, a plain layer does the same work without one.
        """
        if self._static is None:
            return False
        layers, kinds = self._static.layers, transformers.cache_utils
        for index, layer in enumerate(layers):
            if type(layer) is kinds.StaticSlidingWindowLayer and layer.max_cache_len >= self._length:
                layers[index] = kinds.StaticLayer(max_cache_len=self._length)
        return not any(getattr(layer, "is_sliding", False) for layer in layers)

    def _forward(self, tokens: Any, cache: Any, encoded: dict[str, Any]) -> tuple[Any, Any]:
        output = self._model(**{self._tokens: tokens, self._cache_name: cache}, **encoded, **self._options)
        return output.logits[:, -1], getattr(output, self._cache_name)

    def prefill(self, greedy: bool) -> Any:
        self._cache, self._encoded = self._static, {}
        self._generator.manual_seed(self._case.seed or 0)
        if self._static is not None:
            self._static.reset()
        if self._start is not None:
            self._encoded = {"encoder_outputs": self._model.get_encoder()(**self._prompt)}
            if self._static is not None:
                self._cache = transformers.EncoderDecoderCache(self._static, transformers.DynamicCache())
        tokens = self._prompt["input_ids"] if self._start is None else self._start
        images = {name: each for name, each in self._prompt.items() if name != "input_ids"}
        logits, self._cache = self._forward(tokens, self._cache, self._encoded or images)
        self._wait()
        return logits

    def pick(self, logits: Any, greedy: bool) -> Any:
        if self._samples and not greedy:
            tokens = sample(logits, self._case, self._generator)
        else:
            tokens = logits.argmax(-1, keepdim=True)
        self._wait()
        return tokens

    def step(self, tokens: Any) -> Any:
        logits, self._cache = self.decode(tokens, self._cache, self._encoded)
        self._wait()
        return logits

    def cache_bytes(self) -> int | None:
        names = ("self_attention_cache", "cross_attention_cache")
        caches = [getattr(self._cache, name) for name in names if hasattr(self._cache, name)] or [self._cache]
        layers = [layer for cache in caches for layer in getattr(cache, "layers", ())]
        held = (value for layer in layers for value in vars(layer).values() if torch.is_tensor(value))
        return sum(value.nbytes for value in held if value.dim()) or None


def start(case: Case, program: Program) -> Decoder:
    compiled = case.runtime == "torch-compile"
    kind = cache_kind(case, *(("static", "dynamic") if compiled else ("dynamic", "static")))
    runner = eager.start(case, program)
    steps = _Steps(case, program, torch.device(runner.setup.facts["device"]), kind == "static")
    has_encoder = "decoder_input_ids" in program.kwargs
    if compiled:
        from infermeter.runtimes.torch_compile import running as torch_compile
        from infermeter.runtimes.torch_compile.fallbacks import wants_cuda_graphs

        if kind == "dynamic" and wants_cuda_graphs(case) and runner.device.uuid:
            raise Unsupported(
                "A CUDA graph writes over its last outputs, of which a dynamic cache is made. "
                "Leave --kv-cache out, or choose a --compile-mode without CUDA graphs."
            )
        # As transformers' own generate does: a prompt's length changes, so prefill stays eager.
        is_fixed = steps.fix_positions() and not (has_encoder and len(program.shapes) > 1)
        steps.decode = torch_compile.compiler(case, dynamic=False if is_fixed else None)(steps.decode)
        runner = torch_compile.watched(case, runner)
    facts = {"kv_cache": kind, **({"compiled": "decode steps; prefill is eager"} if compiled else {})}
    runner = replace(runner, setup=runner.setup.merged(Setup(facts)))

    def on_prompt(prompt: dict[str, Any]) -> Decoder:
        steps.use(prompt)
        return decoder

    # Real prompts share one static cache, and so one compiled step.
    shares = kind == "static" and not has_encoder
    own = (steps.prefill, steps.pick, steps.step, _to_numpy, steps.cache_bytes)
    decoder = Decoder(*own, runner, on_prompt if shares else None)
    return decoder


def _to_numpy(logits: Any) -> Any:
    return logits.float().cpu().numpy()
