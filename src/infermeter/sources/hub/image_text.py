"""Inputs of a model that reads an image and text. Only its processor knows how the image becomes tokens."""

from __future__ import annotations

import inspect
from typing import Any

import torch
import transformers

from infermeter.core.spec.case import Case
from infermeter.errors import UsageError, suggestion
from infermeter.sources.hub.architecture import Architecture, with_code
from infermeter.sources.hub.quiet import gist, quietly


def _processor(case: Case, architecture: Architecture) -> Any:
    try:
        with quietly():
            load = transformers.AutoProcessor.from_pretrained
            processor = with_code(architecture.location, load, trust_remote_code=case.trust_remote_code)
    except (OSError, ValueError, ImportError) as error:
        raise UsageError(
            f"The processor of {case.model} cannot be loaded: {gist(error)} Install what it names."
        ) from None
    parts = [processor, getattr(processor, "image_processor", None)]
    for name, value in case.processor_arg.items():
        owners = [part for part in parts if hasattr(part, name) and not inspect.ismethod(getattr(part, name))]
        if not owners:
            known = (each for part in parts if part for each in vars(part) if not each.startswith("_"))
            raise UsageError(f"The processor of {case.model} has no {name}. {suggestion(name, known)}")
        for owner in owners:
            setattr(owner, name, value)
    return processor


def make(case: Case, architecture: Architecture, text: Any, size: tuple[int, int], generator: Any) -> dict[str, Any]:
    """An image of noise in the model's own prompt, and then the tokens `text`."""
    processor, batch = _processor(case, architecture), len(text)
    images = [[torch.randint(256, (*size, 3), generator=generator, dtype=torch.uint8).numpy()] for _ in range(batch)]
    prompt = str(getattr(processor, "image_token", ""))
    if processor.chat_template:
        prompt = processor.apply_chat_template([{"role": "user", "content": [{"type": "image"}]}])
    with quietly():
        made = dict(processor(text=[prompt] * batch, images=images, return_tensors="pt"))
    lead, dtype = made["input_ids"].shape, getattr(torch, case.dtype or "float32")
    for name, each in made.items():
        if each.is_floating_point():
            made[name] = each.to(dtype)
        elif each.shape == lead:  # one value for each token
            rest = text if name == "input_ids" else torch.full_like(text, int(name == "attention_mask"))
            made[name] = torch.cat([each, rest.to(each.dtype)], dim=1)
    return made
