"""Makes inputs for a model that reads an image and text. Only its processor knows how the image becomes tokens."""

from __future__ import annotations

import inspect
from typing import Any

import torch
import transformers

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError, suggestion
from infermeter.sources.hub.architecture import Architecture, load_with_remote_code
from infermeter.sources.hub.quiet import quietly, short_message


def _load_processor(case: Case, architecture: Architecture) -> Any:
    """Load a model's processor, and apply `--processor-arg` to it and to its image processor."""
    try:
        with quietly():
            processor = load_with_remote_code(
                architecture.location,
                transformers.AutoProcessor.from_pretrained,
                trust_remote_code=case.trust_remote_code,
            )
    except (OSError, ValueError, ImportError) as error:
        raise UsageError(
            f"The processor of {case.model} cannot be loaded: {short_message(error)} Install what it names."
        ) from None
    parts = [processor, getattr(processor, "image_processor", None)]
    for name, value in case.processor_arg.items():
        owners = [part for part in parts if hasattr(part, name) and not inspect.ismethod(getattr(part, name))]
        if not owners:
            settings = [key for part in parts if part for key in vars(part) if not key.startswith("_")]
            raise UsageError(f"The processor of {case.model} has no {name}. {suggestion(name, settings)}")
        for owner in owners:
            setattr(owner, name, value)
    return processor


def synthetic_inputs(
    case: Case, architecture: Architecture, text_ids: Any, image_size: tuple[int, int], generator: Any
) -> dict[str, Any]:
    """Return inputs that hold an image of noise in the model's own prompt, followed by the tokens `text_ids`."""
    processor = _load_processor(case, architecture)
    batch = len(text_ids)
    images = [
        [torch.randint(256, (*image_size, 3), generator=generator, dtype=torch.uint8).numpy()] for _ in range(batch)
    ]
    prompt = str(getattr(processor, "image_token", ""))
    if processor.chat_template:
        prompt = processor.apply_chat_template([{"role": "user", "content": [{"type": "image"}]}])
    with quietly():
        tensors = dict(processor(text=[prompt] * batch, images=images, return_tensors="pt"))

    prompt_shape = tensors["input_ids"].shape
    dtype = getattr(torch, case.dtype or "float32")
    for name, tensor in tensors.items():
        if tensor.is_floating_point():
            tensors[name] = tensor.to(dtype)
        elif tensor.shape == prompt_shape:  # It has one value for each token, so it must grow with the text.
            if name == "input_ids":
                text_values = text_ids
            elif name == "attention_mask":
                text_values = torch.ones_like(text_ids)
            else:
                text_values = torch.zeros_like(text_ids)
            tensors[name] = torch.cat([tensor, text_values.to(tensor.dtype)], dim=1)
    return tensors
