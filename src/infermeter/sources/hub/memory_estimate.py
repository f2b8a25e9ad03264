"""Estimates from a model's config whether it can fit in memory at all, before any weight is made."""

from __future__ import annotations

from typing import NamedTuple

import torch

from infermeter.core.spec.case import Case
from infermeter.core.text.digits import quantity
from infermeter.devices.cuda import gpu
from infermeter.sources.hub import files, quantized
from infermeter.sources.hub.architecture import Architecture, architecture_of

_HALF_PRECISION_BYTES = 2


class _MemoryNeed(NamedTuple):
    """What a model needs of one memory, the host's or a GPU's, and how much of that is free."""

    #: The memory's name in a message.
    place: str
    weight_bytes: int
    cache_bytes: int
    free_bytes: int


def shortage(case: Case, free: int, cached_tokens: int = 0) -> str | None:
    """Return a message that says why a model cannot fit in memory, or None if it may fit.

    `free` is the host's free bytes, and `cached_tokens` is how many tokens the key-value cache must hold. The estimate
    is a lower bound, so a model that passes may still run out.
    """
    architecture = architecture_of(case)
    if quantized.stored_settings(architecture.config) or case.quantization_config or case.device_map:
        return None
    dtype = case.dtype or "float32"
    element_bytes = getattr(torch, dtype).itemsize
    weight_bytes = element_bytes * architecture.parameter_count
    cache_bytes = element_bytes * _kv_cache_elements(architecture, cached_tokens)
    for need in _memory_needs(case, weight_bytes, cache_bytes, free):
        if need.weight_bytes + need.cache_bytes > need.free_bytes:
            cache_clause = f" and {quantity(need.cache_bytes, 'B')} for its cache" if need.cache_bytes else ""
            remedy = _remedy(architecture, need, element_bytes)
            return (
                f"{case.model} needs {quantity(need.weight_bytes, 'B')} for its {dtype} weights{cache_clause}, "
                f"and {need.place} has {quantity(need.free_bytes, 'B')} free. {remedy}"
            )
    return None


def _memory_needs(case: Case, weight_bytes: int, cache_bytes: int, free_host_bytes: int) -> list[_MemoryNeed]:
    """Return what a case needs of the host's memory, and of its GPU's where that can be known."""
    if not case.device or not case.device.startswith("cuda") or case.ranks:
        return [_MemoryNeed("this machine", weight_bytes, cache_bytes, free_host_bytes)]
    # The weights pass through the host, but the cache is only on the GPU.
    needs = [_MemoryNeed("this machine", weight_bytes, 0, free_host_bytes)]
    gpu_index = torch.device(case.device).index or 0
    free_gpu_bytes = None if case.quantize else gpu.free_memory(gpu_index)
    if free_gpu_bytes is not None:
        needs.append(_MemoryNeed(case.device, weight_bytes, cache_bytes, free_gpu_bytes))
    return needs


def _kv_cache_elements(architecture: Architecture, tokens: int) -> int:
    """Return the elements in a model's key-value cache for this many tokens, or 0 if its config leaves that unsure."""
    config = architecture.config.get_text_config()
    layers = getattr(config, "num_hidden_layers", 0)
    heads = getattr(config, "num_key_value_heads", None)
    if not layers or not isinstance(heads, int):
        return 0
    layer_types = set(getattr(config, "layer_types", None) or ["full_attention"])
    may_be_smaller = any(getattr(config, key, None) for key in ("sliding_window", "kv_lora_rank", "is_encoder_decoder"))
    if layer_types != {"full_attention"} or may_be_smaller:
        return 0
    head_width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(2 * layers * heads * head_width * tokens)  # Each token has a key and a value.


def _remedy(architecture: Architecture, need: _MemoryNeed, element_bytes: int) -> str:
    """Return a sentence on what would make a model fit in memory: half precision, a smaller cache, both or nothing."""
    half_dtype = _half_dtype_in_config(architecture)
    can_shrink = element_bytes > _HALF_PRECISION_BYTES
    if can_shrink:
        advice = f"Its config names {half_dtype}: add --dtype {half_dtype}" if half_dtype else "Try --dtype bfloat16"
        scale = _HALF_PRECISION_BYTES / element_bytes
        if (need.weight_bytes + need.cache_bytes) * scale <= need.free_bytes:
            return f"{advice}."
        if need.weight_bytes * scale <= need.free_bytes:
            return f"{advice}, and use a smaller batch or fewer tokens."
    if need.weight_bytes <= need.free_bytes:
        return "Use a smaller batch or fewer tokens."
    if half_dtype and can_shrink:
        return f"It needs more memory, even with --dtype {half_dtype}."
    return "It needs more memory."


def _half_dtype_in_config(architecture: Architecture) -> str | None:
    """Return the 16-bit dtype that a model's stored config or one of its sub-configs names, or None."""
    config = files.read_config(architecture.location)
    sub_configs = [value for value in config.values() if isinstance(value, dict)]
    for part in (config, *sub_configs):
        for key in ("dtype", "torch_dtype"):
            if part.get(key) in ("bfloat16", "float16"):
                return str(part[key])
    return None
