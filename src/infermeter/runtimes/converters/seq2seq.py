"""Wraps a model with an encoder as two functions of tensors: one for its input, and one for each token."""

from __future__ import annotations

from typing import Any

import torch
from transformers import cache_utils

from infermeter.errors import Unsupported
from infermeter.runtimes.converters.exportable_decoder import (
    UNEXPORTABLE_CACHE,
    Axes,
    Past,
    TraceableLayer,
    as_program,
    cache_axes,
    fill_layer,
    keys_and_values,
    traceable_layers,
)
from infermeter.runtimes.decoder import DECODER_INPUT
from infermeter.runtimes.torch.decoding import cache_name
from infermeter.sources.program import Program

# The step is traced at these sizes, and serves all others.
_TRACED_BATCH = 2
_TRACED_PAST_TOKENS = 5
_TRACED_SOURCE_LENGTH = 7


class _Seq2SeqWrapper(torch.nn.Module):  # type: ignore[misc]
    """The base of the two modules that a model with an encoder is exported as."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self._cache_name = cache_name(model)

    def decode(self, tokens: Any, encoder_output: Any, cache: Any) -> Any:
        """Run the model's decoder on these tokens, given the encoder's output, and return the model's output."""
        return self.model(
            decoder_input_ids=tokens, encoder_outputs=encoder_output, use_cache=True, **{self._cache_name: cache}
        )


class EncoderPass(_Seq2SeqWrapper):
    """Runs the encoder, and projects its states to the keys and values that the decoder attends to."""

    def encode_and_step(self, prompt: dict[str, Any]) -> tuple[Any, Any]:
        """Run the encoder and one step of the decoder. Return the encoder's output, and the cache of that step."""
        encoder_output = self.model.get_encoder()(**prompt)
        tokens = torch.zeros(encoder_output[0].shape[0], 1, dtype=torch.int64)
        return encoder_output, getattr(self.decode(tokens, encoder_output, None), self._cache_name)

    def forward(self, **prompt: Any) -> Any:
        """Return the encoder's states, and each layer's keys and values of them. An export drops the step's rest."""
        encoder_output, cache = self.encode_and_step(prompt)
        return encoder_output[0], keys_and_values(cache.cross_attention_cache.layers)


class DecoderStep(_Seq2SeqWrapper):
    """Runs one token of the decoder after any number."""

    def __init__(self, model: Any, encoder_output_type: type) -> None:
        super().__init__(model)
        self._encoder_output_type = encoder_output_type

    def forward(self, input_ids: Any, past_key_values: Past, encoded: list[Any]) -> Any:
        """Return the next logits, and the decoder's own keys and values. `encoded` is what `EncoderPass` gave."""
        self_layers = traceable_layers(past_key_values)
        cross_layers = [
            fill_layer(TraceableLayer(), keys, values) for keys, values in zip(encoded[1::2], encoded[2::2])
        ]
        cache = cache_utils.EncoderDecoderCache(
            cache_utils.Cache(layers=self_layers), cache_utils.Cache(layers=cross_layers)
        )
        logits = self.decode(input_ids, self._encoder_output_type(last_hidden_state=encoded[0]), cache).logits
        return logits[:, -1], keys_and_values(self_layers)


def split_programs(program: Program) -> tuple[Program, Program]:
    """Return a model as two programs to export: its encoder on the prompt, and its decoder's step on an example."""
    prompt = {name: tensor for name, tensor in program.kwargs.items() if name != DECODER_INPUT}
    encoder = EncoderPass(program.function)
    with torch.no_grad():
        encoder_output, cache = encoder.encode_and_step({name: tensor[:1] for name, tensor in prompt.items()})
    step_inputs, step_axes = _step_example(encoder_output[0], cache)
    prompt_axes = {}
    for name, tensor in prompt.items():
        prompt_axes[name] = {0: "batch"}
        # Tokens and samples vary in number. A spectrogram's or an image's sizes are the model's own.
        if tensor.dim() == 2:
            prompt_axes[name][1] = "source"
    step = DecoderStep(program.function, type(encoder_output))
    return as_program(program, encoder, prompt, prompt_axes), as_program(program, step, step_inputs, step_axes)


def _step_example(encoder_states: Any, cache: Any) -> tuple[dict[str, Any], Axes]:
    """Return zeros to trace the decoder's step on, shaped like these states and this cache, and the axes that vary."""
    self_layers = _plain_layers(cache, "self_attention_cache")
    cross_layers = _plain_layers(cache, "cross_attention_cache")

    def zeros(like: Any, length: int) -> Any:
        return like.new_zeros(_TRACED_BATCH, *like.shape[1:-2], length, like.shape[-1])

    past = [
        {"key": zeros(layer.keys, _TRACED_PAST_TOKENS), "value": zeros(layer.values, _TRACED_PAST_TOKENS)}
        for layer in self_layers
    ]
    encoded = [zeros(tensor, _TRACED_SOURCE_LENGTH) for tensor in (encoder_states, *keys_and_values(cross_layers))]
    axes = {"input_ids": {0: "batch"}, **cache_axes(past)}
    for index, tensor in enumerate(encoded):
        axes[f"encoded.{index}"] = {0: "batch", tensor.dim() - 2: "source"}
    tokens = torch.zeros(_TRACED_BATCH, 1, dtype=torch.int64)
    return {"input_ids": tokens, "past_key_values": past, "encoded": encoded}, axes


def _plain_layers(cache: Any, half_name: str) -> list[Any]:
    """Return the layers of one half of an encoder-decoder cache. Raise `Unsupported` unless all are plain ones."""
    layers = getattr(getattr(cache, half_name, None), "layers", [])
    if not layers or any(type(layer) is not cache_utils.DynamicLayer or layer.keys is None for layer in layers):
        raise Unsupported(UNEXPORTABLE_CACHE)
    return list(layers)
