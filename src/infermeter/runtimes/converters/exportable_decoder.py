"""Wraps a decoder-only model as functions of tensors alone, with its keys and values as inputs and outputs."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from transformers import cache_utils

from infermeter.errors import Unsupported
from infermeter.runtimes.decoder import DECODER_INPUT
from infermeter.runtimes.torch.decoding import cache_name, last_logits_only
from infermeter.sources.program import Program

#: A cache as plain tensors: each layer's `key` and `value`, by batch, head, position and width.
Past = list[dict[str, Any]]
#: For each input, the axes whose size may vary, with their names.
Axes = dict[str, dict[int, str]]
UNEXPORTABLE_CACHE = "this model keeps more than keys and values, and cannot be exported. Use --runtime torch."


def zero_cache(program: Program, batch: int, length: int) -> Past:
    """Return zeros in the shape of the model's cache for `length` tokens. That shape is learnt by running one token."""
    model = program.function
    if DECODER_INPUT in program.kwargs:
        raise Unsupported("only decoder-only models generate on this runtime. Use --runtime torch or onnxruntime.")
    with torch.no_grad():
        output = model(input_ids=program.kwargs["input_ids"][:1, :1], use_cache=True)
    cache = getattr(output, cache_name(model), None)
    layers = getattr(cache, "layers", None)
    plain_types = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)
    if not layers or any(type(layer) not in plain_types or layer.keys is None for layer in layers):
        raise Unsupported(UNEXPORTABLE_CACHE)

    def zeros(like: Any) -> Any:
        return like.new_zeros(batch, like.shape[1], length, like.shape[3])

    return [{"key": zeros(layer.keys), "value": zeros(layer.values)} for layer in layers]


def cache_axes(past: Past) -> Axes:
    """Return the axes of the input `past_key_values` that vary: the batch, and the number of past tokens."""
    return {
        f"past_key_values.{index}.{name}": {0: "batch", 2: "past"} for index, layer in enumerate(past) for name in layer
    }


def as_program(model_program: Program, wrapper: Any, inputs: dict[str, Any], axes: Axes) -> Program:
    """Return a wrapper of a model as a program to export. Its identity tells it from the model's other exports."""
    identity = None
    if model_program.identity:
        identity = f"{model_program.identity} {type(wrapper).__name__} {wrapper.extra_repr()}"
    return Program(wrapper, kwargs=inputs, dynamic_axes=axes, identity=identity)


def fill_layer(layer: Any, keys: Any, values: Any) -> Any:
    """Put these keys and values into an empty layer of a transformers cache, and return the layer."""
    layer.keys = keys
    layer.values = values
    layer.dtype = keys.dtype
    layer.device = keys.device
    layer.is_initialized = True
    return layer


def keys_and_values(layers: list[Any]) -> list[Any]:
    """Return the tensors of a cache's layers as one flat list: each layer's keys, and then its values."""
    return [tensor for layer in layers for tensor in (layer.keys, layer.values)]


class TraceableLayer(cache_utils.DynamicLayer):  # type: ignore[misc]
    """A growing layer of a cache, whose length stays symbolic in a trace."""

    def get_seq_length(self) -> Any:
        """Return the cached length. The base class first asks if it is empty, and a trace would keep that answer."""
        return self.keys.shape[-2]


def traceable_layers(past: Past) -> list[Any]:
    """Return the layers of a growing cache that begins with these keys and values."""
    return [fill_layer(TraceableLayer(), layer["key"], layer["value"]) for layer in past]


class _DecoderWrapper(torch.nn.Module):  # type: ignore[misc]
    """The base of the modules that call a decoder with a cache made from plain tensors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self._options = {"use_cache": True, **last_logits_only(model)}
        self._cache_name = cache_name(model)
        self._takes_positions = "position_ids" in inspect.signature(model.forward).parameters

    def run(
        self, layers: list[Any], input_ids: Any, mask: Any, positions: Any, last_index: Any = None
    ) -> tuple[Any, list[Any]]:
        """Run the model on a cache of these layers, and return the last logits and the layers' keys and values.

        Every layer keeps all its tokens, so a sliding window is the mask's work. Where the tokens are padded,
        `last_index` is that of the last one before the padding.
        """
        options = dict(self._options)
        if self._takes_positions:
            options["position_ids"] = positions
        options[self._cache_name] = cache_utils.Cache(layers=layers)
        model_selects_position = "logits_to_keep" in options
        if last_index is not None and model_selects_position:
            options["logits_to_keep"] = last_index
        logits = self.model(input_ids=input_ids, attention_mask=mask, **options).logits
        if last_index is not None and not model_selects_position:
            logits = logits[:, last_index]
        return logits[:, -1], keys_and_values(layers)


class DynamicCacheStep(_DecoderWrapper):
    """Runs any number of tokens after any number, with the inputs that Optimum's exports have."""

    def forward(self, input_ids: Any, attention_mask: Any, position_ids: Any, past_key_values: Past) -> Any:
        """Return the last position's logits, and the keys and values with those of the new tokens appended."""
        return self.run(traceable_layers(past_key_values), input_ids, attention_mask, position_ids)


class Prefill(_DecoderWrapper):
    """Runs a prompt into a cache of fixed length."""

    def __init__(self, model: Any, layer_count: int, cache_length: int) -> None:
        super().__init__(model)
        self._layer_count = layer_count
        self._cache_length = cache_length

    def extra_repr(self) -> str:
        """Name the cache's length, so that it becomes a part of the export's identity."""
        return f"length={self._cache_length}"

    def forward(self, input_ids: Any) -> Any:
        """Return the last position's logits, the next position, and the cache padded to its full length."""
        logits, cache = self.fill_cache(input_ids)
        return logits, torch.full((), input_ids.shape[1]), cache

    def fill_cache(self, input_ids: Any, last_index: Any = None) -> tuple[Any, list[Any]]:
        """Run a prompt on an empty cache. Return its last logits, and its keys and values padded to the full length."""
        length = input_ids.shape[1]
        layers = [cache_utils.DynamicLayer() for _ in range(self._layer_count)]
        logits, cache = self.run(layers, input_ids, torch.ones_like(input_ids), torch.arange(length)[None], last_index)
        return logits, [torch.nn.functional.pad(tensor, (0, 0, 0, self._cache_length - length)) for tensor in cache]


class PaddedPrefill(Prefill):
    """Runs a prompt that is padded at its end with -1. The steps mask and overwrite what that leaves in the cache."""

    def forward(self, input_ids: Any) -> Any:
        """Return the logits of the last token before the padding, the position after it, and the padded cache."""
        length = (input_ids[0] >= 0).sum()
        logits, cache = self.fill_cache(input_ids.clamp(min=0), (length - 1).reshape(1))
        return logits, length, cache


class StaticCacheStep(_DecoderWrapper):
    """Runs one token into a cache of fixed length."""

    def forward(self, input_ids: Any, position: Any, past_key_values: Past) -> Any:
        """Return the logits of the token at `position`, the next position, and the cache with that token in it."""
        cache_length = past_key_values[0]["key"].shape[2]
        layers = []
        for past in past_key_values:
            # The layer writes in place, and an export may not change its inputs. The copies cost XLA nothing.
            layer = fill_layer(cache_utils.StaticLayer(cache_length), past["key"].clone(), past["value"].clone())
            layer.cumulative_length = position.clone()
            layer.batch_size = len(input_ids)
            layers.append(layer)
        mask = (torch.arange(cache_length) <= position).long().expand(len(input_ids), -1)
        logits, cache = self.run(layers, input_ids, mask, position.reshape(1, 1))
        return logits, position + 1, cache
