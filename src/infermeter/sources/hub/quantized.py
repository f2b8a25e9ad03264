"""Handles checkpoints that are stored quantised.

transformers may run them in floating point, and says so only in its log.
"""

from __future__ import annotations

from typing import Any

import torch

from infermeter.errors import UsageError
from infermeter.sources.hub.quiet import quietly


def stored_settings(config: Any) -> dict[str, Any] | None:
    """Return the `quantization_config` of a checkpoint's config, or None if its weights are not quantised."""
    for part in (config, config.get_text_config(decoder=True)):
        settings = getattr(part, "quantization_config", None)
        if settings:
            return settings if isinstance(settings, dict) else settings.to_dict()
    return None


def _quantization_method(settings: dict[str, Any]) -> str | None:
    """Return the name of the method in a checkpoint's `quantization_config`, or None if it names none."""
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes"
    method = settings.get("quant_method")
    return getattr(method, "value", method)


def check_loadable(name: str, settings: dict[str, Any]) -> None:
    """Refuse a quantisation that transformers does not know. It would drop the scales, and run the stored codes."""
    from transformers.quantizers.auto import AutoHfQuantizer

    method = _quantization_method(settings)
    with quietly():
        is_known = method is not None and AutoHfQuantizer.supports_quant_method(settings)
    if not is_known:
        raise UsageError(
            f"{name} is quantised with {method or 'a method that its config does not name'}, which transformers "
            "cannot load. Use the original checkpoint, or measure a server that runs this one with generate --serve."
        )


def finish_loading(config: Any, model: Any, dtype: Any) -> None:
    """Give a model that runs dequantised the size and the dtype that its row will report."""
    if not facts(config, model).get("dequantized"):
        return
    # compressed-tensors would decompress in the first call, after the weights have been counted.
    if hasattr(model, "ct_decompress_hook"):
        model.hf_quantizer.compressor.decompress_model(model)
    # transformers 5.17 dequantises MXFP4 to bfloat16, whatever dtype it is asked for.
    for weight in model.parameters():
        if weight.dtype == torch.bfloat16:
            weight.data = weight.data.to(dtype)


def facts(config: Any, model: Any) -> dict[str, Any]:
    """Return how the checkpoint with this config is quantised, and whether the loaded model is no longer so."""
    settings = stored_settings(config)
    if settings is None:
        return {}
    method = _quantization_method(settings)
    quantizer = getattr(model, "hf_quantizer", None)
    if quantizer is None or getattr(quantizer.quantization_config, "dequantize", False):
        dequantized = True
    elif method == "compressed-tensors":
        # Its weights stay compressed only for the FP8 kernels, which a checkpoint has to ask for.
        dequantized = not getattr(quantizer, "use_fp8_kernel", False)
    else:
        dequantized = False
    return {"checkpoint_quantization": method, "dequantized": dequantized}
