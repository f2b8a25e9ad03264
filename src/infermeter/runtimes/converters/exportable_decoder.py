"""A decoder-only model as functions of tensors alone, with its keys and values as inputs and outputs."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from transformers import cache_utils

from infermeter.errors import Unsupported
from infermeter.runtimes.torch.decoding import cache_name, last_logits_only
from infermeter.sources.program import Program

_Past = list[dict[str, Any]]


def cache_like(program: Program, batch: int, length: int) -> _Past:
    """Zeros in the shape of the model's cache, which is learnt from one token."""
    model = program.function
    if "decoder_input_ids" in program.kwargs:
        raise Unsupported("only decoder-only models generate on this runtime. Use --runtime torch or onnxruntime.")
    with torch.no_grad():
        output = model(input_ids=program.kwargs["input_ids"][:1, :1], use_cache=True)
    layers = getattr(getattr(output, cache_name(model), None), "layers", None)
    plain = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)
    if not layers or any(type(layer) not in plain or layer.keys is None for layer in layers):
        raise Unsupported("this model keeps more than keys and values, and cannot be exported. Use --runtime torch.")

    def zeros(like: Any) -> Any:
        return like.new_zeros(batch, like.shape[1], length, like.shape[3])

    return [{"key": zeros(layer.keys), "value": zeros(layer.values)} for layer in layers]


def wrapped(program: Program, wrapper: Any, inputs: dict[str, Any], axes: dict[str, dict[int, str]]) -> Program:
    identity = program.identity and f"{program.identity} {type(wrapper).__name__} {wrapper.extra_repr()}"
    return Program(wrapper, kwargs=inputs, dynamic_axes=axes, identity=identity)


class _Wrapper(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self._options = {"use_cache": True, **last_logits_only(model)}
        self._cache_name = cache_name(model)
        self._takes_positions = "position_ids" in inspect.signature(model.forward).parameters

    def run(
        self, layers: list[Any], input_ids: Any, mask: Any, positions: Any, last: Any = None
    ) -> tuple[Any, list[Any]]:
        """Every layer keeps all its tokens. A sliding window is then the mask's work. `last` precedes any padding."""
        more = {"position_ids": positions} if self._takes_positions else {}
        more[self._cache_name] = cache_utils.Cache(layers=layers)
        picks_itself = last is not None and "logits_to_keep" in self._options
        more = {**self._options, **more, **({"logits_to_keep": last} if picks_itself else {})}
        logits = self.model(input_ids=input_ids, attention_mask=mask, **more).logits
        logits = logits if last is None or picks_itself else logits[:, last]
        return logits[:, -1], [held for layer in layers for held in (layer.keys, layer.values)]


class GrowingLayer(cache_utils.DynamicLayer):  # type: ignore[misc]
    def get_seq_length(self) -> Any:
        """Its parent asks first whether it is empty, and a trace would keep the answer."""
        return self.keys.shape[-2]


def holding(layer: Any, keys: Any, values: Any) -> Any:
    layer.keys, layer.values, layer.dtype, layer.device = keys, values, keys.dtype, keys.device
    layer.is_initialized = True
    return layer


class Growing(_Wrapper):
    """Any number of tokens after any number, with the inputs that Optimum's exports have."""

    def forward(self, input_ids: Any, attention_mask: Any, position_ids: Any, past_key_values: _Past) -> Any:
        layers = [holding(GrowingLayer(), past["key"], past["value"]) for past in past_key_values]
        return self.run(layers, input_ids, attention_mask, position_ids)


class Filling(_Wrapper):
    """A prompt. It gives the logits, the next position, and the cache padded to its full length."""

    def __init__(self, model: Any, layers: int, length: int) -> None:
        super().__init__(model)
        self._layers, self._length = layers, length

    def extra_repr(self) -> str:
        return f"length={self._length}"

    def forward(self, input_ids: Any) -> Any:
        logits, held = self.fill(input_ids)
        return logits, torch.full((), input_ids.shape[1]), held

    def fill(self, input_ids: Any, last: Any = None) -> tuple[Any, list[Any]]:
        count = input_ids.shape[1]
        layers = [cache_utils.DynamicLayer() for _ in range(self._layers)]
        logits, held = self.run(layers, input_ids, torch.ones_like(input_ids), torch.arange(count)[None], last)
        return logits, [torch.nn.functional.pad(each, (0, 0, 0, self._length - count)) for each in held]


class PaddedFilling(Filling):
    """A prompt that is padded at its end with -1. The steps mask what that leaves in the cache, and write over it."""

    def forward(self, input_ids: Any) -> Any:
        count = (input_ids[0] >= 0).sum()
        logits, held = self.fill(input_ids.clamp(min=0), (count - 1).reshape(1))
        return logits, count, held


class Fixed(_Wrapper):
    """One token into a cache of fixed length. It gives what `Filling` gives."""

    def forward(self, input_ids: Any, position: Any, past_key_values: _Past) -> Any:
        length = past_key_values[0]["key"].shape[2]
        layers = []
        for past in past_key_values:
            # The layer writes in place, and an export may not change its inputs. The copies cost XLA nothing.
            layers.append(holding(cache_utils.StaticLayer(length), past["key"].clone(), past["value"].clone()))
            layers[-1].cumulative_length, layers[-1].batch_size = position.clone(), len(input_ids)
        mask = (torch.arange(length) <= position).long().expand(len(input_ids), -1)
        logits, held = self.run(layers, input_ids, mask, position.reshape(1, 1))
        return logits, position + 1, held
