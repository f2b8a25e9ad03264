"""A model with an encoder as two functions of tensors: one for its input, and one for each token."""

from __future__ import annotations

from typing import Any

import torch
from transformers import cache_utils

from infermeter.errors import Unsupported
from infermeter.runtimes.converters.exportable_decoder import GrowingLayer, holding, wrapped
from infermeter.runtimes.torch.decoding import cache_name
from infermeter.sources.program import Program

START = "decoder_input_ids"
# The step is traced at these sizes, and serves all others.
_BATCH, _PAST, _SOURCE = 2, 5, 7


def _keys_and_values(layers: list[Any]) -> list[Any]:
    return [held for layer in layers for held in (layer.keys, layer.values)]


class _Half(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self._cache_name = model, cache_name(model)

    def decode(self, tokens: Any, encoded: Any, cache: Any) -> Any:
        return self.model(
            decoder_input_ids=tokens, encoder_outputs=encoded, use_cache=True, **{self._cache_name: cache}
        )


class Encoding(_Half):
    """It gives the encoder's states, and each layer's keys and values of them. An export drops the decoder's rest."""

    def first_step(self, prompt: dict[str, Any]) -> tuple[Any, Any]:
        encoded = self.model.get_encoder()(**prompt)
        tokens = torch.zeros(encoded[0].shape[0], 1, dtype=torch.int64)
        return encoded, getattr(self.decode(tokens, encoded, None), self._cache_name)

    def forward(self, **prompt: Any) -> Any:
        encoded, cache = self.first_step(prompt)
        return encoded[0], _keys_and_values(cache.cross_attention_cache.layers)


class Stepping(_Half):
    """One token after any number. `encoded` is what `Encoding` gave."""

    def __init__(self, model: Any, output_type: type) -> None:
        super().__init__(model)
        self._output_type = output_type

    def forward(self, input_ids: Any, past_key_values: list[dict[str, Any]], encoded: list[Any]) -> Any:
        own = [holding(GrowingLayer(), past["key"], past["value"]) for past in past_key_values]
        cross = [holding(GrowingLayer(), *pair) for pair in zip(encoded[1::2], encoded[2::2])]
        cache = cache_utils.EncoderDecoderCache(cache_utils.Cache(layers=own), cache_utils.Cache(layers=cross))
        logits = self.decode(input_ids, self._output_type(last_hidden_state=encoded[0]), cache).logits
        return logits[:, -1], _keys_and_values(own)


def halves(program: Program) -> tuple[Program, Program]:
    """The encoder on the prompt, and the step on an example."""
    prompt = {name: each for name, each in program.kwargs.items() if name != START}
    encoding = Encoding(program.function)
    with torch.no_grad():
        encoded, cache = encoding.first_step({name: each[:1] for name, each in prompt.items()})
    own, cross = (getattr(getattr(cache, f"{kind}_attention_cache", None), "layers", []) for kind in ("self", "cross"))
    if not (own and cross) or any(
        type(each) is not cache_utils.DynamicLayer or each.keys is None for each in own + cross
    ):
        raise Unsupported("this model keeps more than keys and values, and cannot be exported. Use --runtime torch.")

    def zeros(like: Any, length: int) -> Any:
        return like.new_zeros(_BATCH, *like.shape[1:-2], length, like.shape[-1])

    past = [{"key": zeros(layer.keys, _PAST), "value": zeros(layer.values, _PAST)} for layer in own]
    held = [zeros(each, _SOURCE) for each in (encoded[0], *_keys_and_values(cross))]
    axes = {"input_ids": {0: "batch"}}
    axes.update(
        {f"past_key_values.{i}.{name}": {0: "batch", 2: "past"} for i, each in enumerate(past) for name in each}
    )
    axes.update({f"encoded.{i}": {0: "batch", each.dim() - 2: "source"} for i, each in enumerate(held)})
    inputs = {"input_ids": torch.zeros(_BATCH, 1, dtype=torch.int64), "past_key_values": past, "encoded": held}
    # Tokens and samples vary in number. A spectrogram's or an image's sizes are the model's own.
    free = {name: {0: "batch", **({1: "source"} if each.dim() == 2 else {})} for name, each in prompt.items()}
    step = Stepping(program.function, type(encoded))
    return wrapped(program, encoding, prompt, free), wrapped(program, step, inputs, axes)
