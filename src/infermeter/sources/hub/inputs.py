"""Makes seeded, valid synthetic inputs for a transformers model."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import torch

from infermeter.core.spec.case import DEFAULT_SEED, Case
from infermeter.errors import UsageError
from infermeter.sources.hub import image_text
from infermeter.sources.hub.architecture import Architecture, last_id
from infermeter.sources.hub.tasks import IMAGE_TEXT

_DEFAULT_SAMPLES_PER_SECOND = 16_000
_SPECTROGRAM_FRAMES_PER_SECOND = 100
#: The vocabulary size of models that read characters or bytes, and so name none.
_BYTE_VOCABULARY_SIZE = 256
#: Maps each input of tokens to the case field that sets its length.
_LENGTH_AXES = {"input_ids": "seq", "attention_mask": "seq", "decoder_input_ids": "decoder_seq"}


@dataclass(frozen=True)
class Sizes:
    """The sizes of a model's inputs. A size that does not apply to the model is None."""

    batch: int
    seq: int | None = None
    decoder_seq: int | None = None
    choices: int | None = None
    #: The height and the width, in pixels.
    image: tuple[int, int] | None = None
    audio_seconds: float | None = None

    def facts(self) -> dict[str, Any]:
        """Return the sizes that apply, under the names of their case fields."""
        facts = {name: value for name, value in asdict(self).items() if value is not None}
        if "image" in facts:
            facts["image_size"] = image_size_fact(*facts.pop("image"))
        return facts


def image_size_fact(height: int, width: int) -> int | str:
    """Return an image's size as the record stores it: one number for a square, and otherwise `HEIGHTxWIDTH`."""
    return height if height == width else f"{height}x{width}"


def synthetic_inputs(case: Case, architecture: Architecture, sizes: Sizes) -> dict[str, Any]:
    """Return a model's input tensors by name, in these sizes and with values that follow the case's seed."""
    generator = torch.Generator().manual_seed(DEFAULT_SEED if case.seed is None else case.seed)
    if architecture.task == IMAGE_TEXT and sizes.seq and sizes.image:
        text_config = architecture.part("text_config")
        text_ids = _ordinary_ids(architecture, text_config, "vocab_size", (sizes.batch, sizes.seq), generator)
        return image_text.synthetic_inputs(case, architecture, text_ids, sizes.image, generator)
    tensors = {}
    for name, shape in _input_shapes(architecture, sizes).items():
        if name == "attention_mask":
            tensors[name] = torch.ones(shape, dtype=torch.int64)
        elif name == "input_ids":
            tensors[name] = _encoder_ids(architecture, shape, generator)
        elif name == "decoder_input_ids":
            tensors[name] = _decoder_ids(architecture, shape, generator)
        else:
            noise = torch.randn(shape, generator=generator, dtype=torch.float32)
            tensors[name] = noise.to(getattr(torch, case.dtype or "float32"))
    return tensors


def meta_inputs(architecture: Architecture, sizes: Sizes) -> dict[str, Any]:
    """Return a model's input tensors on the meta device. The mask is left out, because models read its values."""
    return {
        name: torch.empty(shape, dtype=torch.int64 if name in _LENGTH_AXES else torch.float32, device="meta")
        for name, shape in _input_shapes(architecture, sizes).items()
        if name != "attention_mask"
    }


def forward_options(architecture: Architecture) -> dict[str, Any]:
    """Return the arguments of a model's forward pass that are not tensors. They turn its key-value cache off."""
    return {"use_cache": False} if "use_cache" in architecture.parameters else {}


def dynamic_axes(tensors: dict[str, Any]) -> dict[str, dict[int, str]]:
    """Return, for each input, the axes that an export must leave free: the batch, and the length of tokens."""
    axes = {name: {0: "batch"} for name in tensors}
    for name, tensor in tensors.items():
        if name in _LENGTH_AXES:
            axes[name][tensor.dim() - 1] = _LENGTH_AXES[name]
    return axes


def vision_config(architecture: Architecture) -> Any:
    """Return the config, or the sub-config, that describes the images that a model takes."""
    if hasattr(architecture.config, "image_size"):
        return architecture.config
    # The backbone's config is not tried: it names the size that it was pretrained on, and not the detector's.
    return architecture.part("vision_config", "encoder")


def fixed_seconds(architecture: Architecture) -> float | None:
    """Return the one clip length, in seconds, that an audio model takes, or None if it takes any."""
    config = architecture.part("encoder")
    if config.model_type == "whisper":
        # Its first convolutions halve the frames.
        return float(2 * config.max_source_positions / _SPECTROGRAM_FRAMES_PER_SECOND)
    if config.model_type == "audio-spectrogram-transformer":
        return float(config.max_length / _SPECTROGRAM_FRAMES_PER_SECOND)
    return None


def audio_shape(architecture: Architecture, seconds: float) -> tuple[int, ...]:
    """Return the shape that a model's feature extractor would give one clip of this length."""
    config = architecture.part("encoder", "encoder_config")
    frames = round(seconds * _SPECTROGRAM_FRAMES_PER_SECOND)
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
        samples = round(seconds * getattr(config, "sampling_rate", _DEFAULT_SAMPLES_PER_SECOND))
        return (config.audio_channels, samples) if hasattr(config, "audio_channels") else (samples,)
    raise UsageError(
        f"infermeter does not know the audio features of {architecture.location.name}, "
        f"a {config.model_type} model. Make its inputs in a factory (file.py:function)."
    )


def _input_shapes(architecture: Architecture, sizes: Sizes) -> dict[str, tuple[int, ...]]:
    """Return the shape of each of a model's input tensors, by name."""
    leading = (sizes.batch,) if sizes.choices is None else (sizes.batch, sizes.choices)
    shapes: dict[str, tuple[int, ...]] = {}
    if sizes.seq is not None:
        shapes["input_ids"] = (*leading, sizes.seq)
        if "attention_mask" in architecture.parameters:
            shapes["attention_mask"] = shapes["input_ids"]
    if sizes.image is not None:
        channels = getattr(vision_config(architecture), "num_channels", 3)
        shapes["pixel_values"] = (*leading, channels, *sizes.image)
    if sizes.audio_seconds is not None and architecture.audio_input is not None:
        shapes[architecture.audio_input] = (*leading, *audio_shape(architecture, sizes.audio_seconds))
    if sizes.decoder_seq is not None:
        shapes["decoder_input_ids"] = (*leading, sizes.decoder_seq)
    return shapes


def _encoder_ids(architecture: Architecture, shape: tuple[int, ...], generator: Any) -> Any:
    """Return random `input_ids`. Each row ends with the end-of-sequence token if the model looks for that."""
    config = architecture.part("encoder", "text_config")
    ids = _ordinary_ids(architecture, config, "src_vocab_size", shape, generator)
    # Seq2seq classifiers and CLIP read the hidden state at the end-of-sequence token.
    is_seq2seq_classifier = (
        architecture.task == "text-classification" and "decoder_input_ids" in architecture.parameters
    )
    end_token = _special_token(config, "eos_token_id")
    if (is_seq2seq_classifier or "pixel_values" in architecture.inputs) and end_token is not None:
        ids[..., -1] = end_token
    return ids


def _decoder_ids(architecture: Architecture, shape: tuple[int, ...], generator: Any) -> Any:
    """Return random `decoder_input_ids`. Each row begins with the decoder's start token, if it has one."""
    config = architecture.part("decoder", "text_config")
    ids = _ordinary_ids(architecture, config, "decoder_vocab_size", shape, generator)
    start_token = _special_token(config, "decoder_start_token_id")
    if start_token is not None:
        ids[..., 0] = start_token
    return ids


def _special_token(config: Any, name: str) -> int | None:
    """Return the token id that a config has under this name, or None if it has none within its vocabulary."""
    token = last_id(getattr(config, name, None))
    if token is None or token < 0:
        return None
    if hasattr(config, "vocab_size") and token >= config.vocab_size:
        return None
    return token


def _ordinary_ids(
    architecture: Architecture, config: Any, vocabulary_key: str, shape: tuple[int, ...], generator: Any
) -> Any:
    """Return random token ids that are no special tokens. The config's `vocabulary_key` wins over `vocab_size`."""
    size = getattr(config, vocabulary_key, None) or getattr(config, "vocab_size", None) or _BYTE_VOCABULARY_SIZE
    # Tokenizers keep special tokens that no config names at both ends, so only the middle half is used.
    is_allowed = torch.zeros(size, dtype=torch.bool)
    is_allowed[size // 4 : size - size // 4] = True
    for name, value in (*vars(architecture.config).items(), *vars(config).items()):
        if not name.endswith(("_token_id", "_token_ids", "_token_index")):
            continue
        tokens = value if isinstance(value, (list, tuple)) else [value]
        for token in tokens:
            if isinstance(token, int) and 0 <= token < size:
                is_allowed[token] = False
    candidates = is_allowed.nonzero().flatten()
    return candidates[torch.randint(len(candidates), shape, generator=generator)]
