"""Seeded, valid inputs for a transformers model."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import torch

from infermeter.core.spec.case import DEFAULT_SEED, Case
from infermeter.errors import UsageError
from infermeter.sources.hub import image_text
from infermeter.sources.hub.architecture import Architecture, last_id
from infermeter.sources.hub.tasks import IMAGE_TEXT

_SAMPLE_RATE = 16_000
_FRAME_RATE = 100
#: For models that read characters or bytes and so name no vocabulary.
_BYTE_VOCABULARY = 256
_LENGTH_AXES = {"input_ids": "seq", "attention_mask": "seq", "decoder_input_ids": "decoder_seq"}


@dataclass(frozen=True)
class Sizes:
    """None is a size that does not apply."""

    batch: int
    seq: int | None = None
    decoder_seq: int | None = None
    choices: int | None = None
    image: tuple[int, int] | None = None
    audio_seconds: float | None = None

    def facts(self) -> dict[str, Any]:
        facts = {name: value for name, value in asdict(self).items() if value is not None}
        if "image" in facts:
            height, width = facts.pop("image")
            facts["image_size"] = height if height == width else f"{height}x{width}"
        return facts


def make(case: Case, architecture: Architecture, sizes: Sizes) -> dict[str, Any]:
    generator = torch.Generator().manual_seed(DEFAULT_SEED if case.seed is None else case.seed)
    if architecture.task == IMAGE_TEXT and sizes.seq and sizes.image:
        text = _ordinary_ids(architecture, architecture.part("text_config"), "", (sizes.batch, sizes.seq), generator)
        return image_text.make(case, architecture, text, sizes.image, generator)
    tensors = {}
    for name, shape in _shapes(architecture, sizes).items():
        if name == "attention_mask":
            tensors[name] = torch.ones(shape, dtype=torch.int64)
        elif name == "input_ids":
            tensors[name] = _encoder_ids(architecture, shape, generator)
        elif name == "decoder_input_ids":
            tensors[name] = _decoder_ids(architecture, shape, generator)
        else:
            drawn = torch.randn(shape, generator=generator, dtype=torch.float32)
            tensors[name] = drawn.to(getattr(torch, case.dtype or "float32"))
    return tensors


def placeholders(architecture: Architecture, sizes: Sizes) -> dict[str, Any]:
    """The same inputs on the meta device. The mask is left out, as models read its values."""
    return {
        name: torch.empty(shape, dtype=torch.int64 if name in _LENGTH_AXES else torch.float32, device="meta")
        for name, shape in _shapes(architecture, sizes).items()
        if name != "attention_mask"
    }


def options(architecture: Architecture) -> dict[str, Any]:
    """The arguments that are not tensors."""
    return {"use_cache": False} if "use_cache" in architecture.parameters else {}


def dynamic_axes(tensors: dict[str, Any]) -> dict[str, dict[int, str]]:
    axes = {name: {0: "batch"} for name in tensors}
    for name in axes.keys() & _LENGTH_AXES.keys():
        axes[name][tensors[name].dim() - 1] = _LENGTH_AXES[name]
    return axes


def vision_config(architecture: Architecture) -> Any:
    if hasattr(architecture.config, "image_size"):
        return architecture.config
    # A detector's backbone names the size that it was pretrained on, not the detector's.
    return architecture.part("vision_config", "encoder")


def fixed_seconds(architecture: Architecture) -> float | None:
    """The length of a clip, for a model that takes no other."""
    config = architecture.part("encoder")
    if config.model_type == "whisper":
        # Its first convolutions halve the frames.
        return float(2 * config.max_source_positions / _FRAME_RATE)
    if config.model_type == "audio-spectrogram-transformer":
        return float(config.max_length / _FRAME_RATE)
    return None


def audio_shape(architecture: Architecture, seconds: float) -> tuple[int, ...]:
    """Of one clip, as the model's feature extractor would give it."""
    config = architecture.part("encoder", "encoder_config")
    frames = round(seconds * _FRAME_RATE)
    if config.model_type == "whisper":
        return config.num_mel_bins, frames
    if config.model_type in ("audio-spectrogram-transformer", "parakeet_encoder"):
        return frames, config.num_mel_bins
    if config.model_type == "speech_to_text":
        return frames, config.input_feat_per_channel * config.input_channels
    if config.model_type == "wav2vec2-bert":
        # It takes frames stacked in pairs.
        return frames // 2, config.feature_projection_input_dim
    if architecture.audio_input == "input_values":
        samples = round(seconds * getattr(config, "sampling_rate", _SAMPLE_RATE))
        return (config.audio_channels, samples) if hasattr(config, "audio_channels") else (samples,)
    raise UsageError(
        f"infermeter does not know the audio features of {architecture.location.name}, "
        f"a {config.model_type} model. Make its inputs in a factory (file.py:function)."
    )


def _shapes(architecture: Architecture, sizes: Sizes) -> dict[str, tuple[int, ...]]:
    rows = (sizes.batch,) if sizes.choices is None else (sizes.batch, sizes.choices)
    shapes: dict[str, tuple[int, ...]] = {}
    if sizes.seq is not None:
        shapes["input_ids"] = (*rows, sizes.seq)
        if "attention_mask" in architecture.parameters:
            shapes["attention_mask"] = shapes["input_ids"]
    if sizes.image is not None:
        shapes["pixel_values"] = (
            *rows,
            getattr(vision_config(architecture), "num_channels", 3),
            *sizes.image,
        )
    if sizes.audio_seconds is not None and architecture.audio_input is not None:
        shapes[architecture.audio_input] = (*rows, *audio_shape(architecture, sizes.audio_seconds))
    if sizes.decoder_seq is not None:
        shapes["decoder_input_ids"] = (*rows, sizes.decoder_seq)
    return shapes


def _encoder_ids(architecture: Architecture, shape: tuple[int, ...], generator: Any) -> Any:
    config = architecture.part("encoder", "text_config")
    ids = _ordinary_ids(architecture, config, "src_vocab_size", shape, generator)
    # Seq2seq classifiers and CLIP read the hidden state at the end-of-sequence token.
    classifies = architecture.task == "text-classification" and "decoder_input_ids" in architecture.parameters
    end = _token(config, "eos_token_id")
    if (classifies or "pixel_values" in architecture.inputs) and end is not None:
        ids[..., -1] = end
    return ids


def _decoder_ids(architecture: Architecture, shape: tuple[int, ...], generator: Any) -> Any:
    config = architecture.part("decoder", "text_config")
    ids = _ordinary_ids(architecture, config, "decoder_vocab_size", shape, generator)
    start = _token(config, "decoder_start_token_id")
    if start is not None:
        ids[..., 0] = start
    return ids


def _token(config: Any, name: str) -> int | None:
    token = last_id(getattr(config, name, None))
    return token if token is not None and 0 <= token < getattr(config, "vocab_size", token + 1) else None


def _ordinary_ids(
    architecture: Architecture, config: Any, own_size: str, shape: tuple[int, ...], generator: Any
) -> Any:
    """Tokenizers keep special tokens that no config names at both ends, so these come from the middle."""
    size = getattr(config, own_size, None) or getattr(config, "vocab_size", None) or _BYTE_VOCABULARY
    allowed = torch.zeros(size, dtype=torch.bool)
    allowed[size // 4 : size - size // 4] = True
    for name, value in (*vars(architecture.config).items(), *vars(config).items()):
        if name.endswith(("_token_id", "_token_ids", "_token_index")):
            for token in value if isinstance(value, (list, tuple)) else [value]:
                if isinstance(token, int) and 0 <= token < size:
                    allowed[token] = False
    candidates = allowed.nonzero().flatten()
    return candidates[torch.randint(len(candidates), shape, generator=generator)]
