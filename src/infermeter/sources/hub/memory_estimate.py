"""Whether a model can fit at all, told from its config before a weight is made."""

from __future__ import annotations

import torch

from infermeter.core.spec.case import Case
from infermeter.core.text.digits import quantity
from infermeter.devices.cuda import gpu
from infermeter.sources.hub import files, quantized
from infermeter.sources.hub.architecture import Architecture, architecture_of


def _cache_elements(architecture: Architecture, tokens: int) -> int:
    """Of the keys and values; 0 where the config does not make their size certain."""
    config = architecture.config.get_text_config()
    layers, heads = getattr(config, "num_hidden_layers", 0), getattr(config, "num_key_value_heads", None)
    kinds = set(getattr(config, "layer_types", None) or ["full_attention"])
    smaller = any(getattr(config, name, None) for name in ("sliding_window", "kv_lora_rank", "is_encoder_decoder"))
    if not (layers and isinstance(heads, int)) or kinds != {"full_attention"} or smaller:
        return 0
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(2 * layers * heads * width * tokens)


def _remedy(architecture: Architecture, size: int, held: int, cached: int, room: int) -> str:
    stored = files.read_config(architecture.location)
    parts = (stored, *(part for part in stored.values() if isinstance(part, dict)))
    named = (part.get(key) for part in parts for key in ("dtype", "torch_dtype"))
    half = next((each for each in named if each in ("bfloat16", "float16")), None)
    add = f"Its config names {half}: add --dtype {half}" if half else "Try --dtype bfloat16"
    if size > 2 and (held + cached) * 2 / size <= room:
        return f"{add}."
    if size > 2 and held * 2 / size <= room:
        return f"{add}, and use a smaller batch or fewer tokens."
    if held <= room:
        return "Use a smaller batch or fewer tokens."
    return "It needs more memory" + (f", even with --dtype {half}." if half and size > 2 else ".")


def shortage(case: Case, free: int, cached_tokens: int = 0) -> str | None:
    """Why it cannot fit. The need is a lower bound, so what passes may still run out."""
    architecture = architecture_of(case)
    if quantized.stored_settings(architecture.config) or case.quantization_config or case.device_map:
        return None
    dtype = case.dtype or "float32"
    size = getattr(torch, dtype).itemsize
    weights = size * sum(each.numel() for each in architecture.skeleton.parameters())
    cache = size * _cache_elements(architecture, cached_tokens)
    places = {"this machine": (weights, cache, free)}
    if case.device and case.device.startswith("cuda") and not case.ranks:
        places["this machine"] = weights, 0, free  # they pass through the host
        index = torch.device(case.device).index or 0
        if not case.quantize and (free_on_gpu := gpu.free_memory(index)) is not None:
            places[case.device] = weights, cache, free_on_gpu
    for place, (held, cached, room) in places.items():
        if held + cached > room:
            more = f" and {quantity(cached, 'B')} for its cache" if cached else ""
            remedy = _remedy(architecture, size, held, cached, room)
            return (
                f"{case.model} needs {quantity(held, 'B')} for its {dtype} weights{more}, "
                f"and {place} has {quantity(room, 'B')} free. {remedy}"
            )
    return None
