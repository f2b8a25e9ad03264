"""Suggests the model that the user may have meant, when a name is neither a folder nor on the Hub."""

from __future__ import annotations

import os
from difflib import SequenceMatcher
from pathlib import Path

from huggingface_hub import constants

_MIN_SIMILARITY = 0.7
_WELL_KNOWN_MODELS = (
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilbert/distilbert-base-uncased",
    "distilbert/distilgpt2",
    "facebook/bart-large-cnn",
    "facebook/detr-resnet-50",
    "facebook/wav2vec2-base-960h",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-uncased",
    "google-t5/t5-base",
    "google-t5/t5-large",
    "google-t5/t5-small",
    "google/flan-t5-small",
    "google/vit-base-patch16-224",
    "microsoft/resnet-50",
    "openai-community/gpt2",
    "openai/whisper-tiny",
    "sentence-transformers/all-MiniLM-L6-v2",
)


def did_you_mean(model: str) -> str:
    """Return a sentence that offers the known model with the most similar name, or "" if none is close."""
    best = max(sorted(_known_models(model)), key=lambda other: _similarity(model, other))
    last_part_similarity, _ = _similarity(model, best)
    if best == model or last_part_similarity < _MIN_SIMILARITY:
        return ""
    return f"Did you mean {best}?"


def _known_models(model: str) -> set[str]:
    """Return the names of the model folders beside this path, the cached Hub models and some well-known ones."""
    names = set(_WELL_KNOWN_MODELS)
    parent = os.path.dirname(model.rstrip("/"))
    for config in Path(os.path.expanduser(parent)).glob("*/config.json"):
        names.add(os.path.join(parent, config.parent.name))
    for config in Path(constants.HF_HUB_CACHE).glob("models--*/snapshots/*/config.json"):
        names.add(config.parents[2].name.removeprefix("models--").replace("--", "/"))
    return names


def _similarity(model: str, other: str) -> tuple[float, float]:
    """Return how alike two model names are, from 0 to 1: first their last parts, and then the whole names.

    A shared owner or parent folder says little, so the last part decides and the rest breaks ties.
    """
    last_part = os.path.basename(model.rstrip("/")).lower()
    other_last_part = os.path.basename(other.rstrip("/")).lower()
    return SequenceMatcher(None, last_part, other_last_part).ratio(), SequenceMatcher(None, model, other).ratio()
