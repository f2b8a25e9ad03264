"""Decides the sizes of a case's inputs: their defaults, their limits, and which of them apply to a model."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import torch

from infermeter.core.spec.case import DEFAULT_BATCH, DEFAULT_SEQ, Case
from infermeter.core.spec.registry import flag
from infermeter.errors import UsageError
from infermeter.sources.hub import inputs
from infermeter.sources.hub.architecture import Architecture
from infermeter.sources.hub.inputs import Sizes
from infermeter.sources.hub.quiet import quietly, short_message
from infermeter.sources.hub.tasks import IMAGE_TEXT

_DEFAULT_CHOICES = 2
_DEFAULT_AUDIO_SECONDS = 5.0
#: If a config names no image size, it gets the one that such models' image processors usually resize to.
_DEFAULT_IMAGE_PIXELS = 224
_DEFAULT_IMAGE_PIXELS_BY_TASK = {"object-detection": 800, "image-segmentation": 512}
#: The names under which configs give their longest sequence. The earlier one wins.
_ENCODER_LIMIT_KEYS = ("max_encoder_position_embeddings", "max_position_embeddings", "max_seq_len")
_DECODER_LIMIT_KEYS = ("max_decoder_position_embeddings", "max_target_positions", "max_position_embeddings")


@dataclass(frozen=True)
class Limits:
    """The most tokens that a model's input and its decoder can take. None means that its config names no limit."""

    seq: int | None
    decoder_seq: int | None


def resolve(case: Case, architecture: Architecture) -> Sizes:
    """Return the input sizes for a case: its own, or else the model's defaults. Refuse a size that does not apply."""
    applicable = _applicable_sizes(architecture)
    for name in ("seq", "decoder_seq", "choices", "image_size", "audio_seconds"):
        if name not in applicable and getattr(case, name) is not None:
            raise UsageError(
                f"{flag(name)} does not apply to {case.model} ({architecture.task}). "
                f"Its inputs are sized by {', '.join(map(flag, applicable))}."
            )
    if case.processor_arg and architecture.task != IMAGE_TEXT:
        raise UsageError(f"The inputs of {case.model} are made without a processor. Leave --processor-arg out.")
    limits = limits_of(architecture)
    sizes = Sizes(case.batch or DEFAULT_BATCH)
    if "seq" in applicable:
        sizes = replace(sizes, seq=_sequence_length(case, "seq", DEFAULT_SEQ, limits.seq))
    if "decoder_seq" in applicable:
        length = _sequence_length(case, "decoder_seq", sizes.seq or DEFAULT_SEQ, limits.decoder_seq)
        sizes = replace(sizes, decoder_seq=length)
    if "choices" in applicable:
        sizes = replace(sizes, choices=case.choices or _DEFAULT_CHOICES)
    if "image_size" in applicable:
        sizes = replace(sizes, image=_image_size(case, architecture))
    if "audio_seconds" in applicable:
        sizes = replace(sizes, audio_seconds=_audio_seconds(case, architecture))
    return sizes


def check_accepted(case: Case, architecture: Architecture) -> None:
    """Raise `UsageError` if a model does not take the case's sizes.

    No config says which image sizes or clip lengths its model takes, so the user's are tried on the meta device.
    """
    sizes = resolve(case, architecture)
    if architecture.task == IMAGE_TEXT:  # Its processor resizes any image.
        return
    for name in ("image_size", "audio_seconds"):
        value = getattr(case, name)
        if value is None:
            continue
        unset: dict[str, Any] = {name: None}
        default_sizes = resolve(replace(case, **unset), architecture)
        if sizes == default_sizes:
            continue
        # A forward pass that needs real values fails at any size, and that says nothing about this one.
        error = _meta_forward_error(architecture, replace(sizes, batch=1))
        if error and error != _meta_forward_error(architecture, replace(default_sizes, batch=1)):
            default = default_sizes.facts()[name]
            raise UsageError(f"{case.model} refuses {flag(name)} {value:g}: {error} Leave it out to get {default}.")


@functools.cache
def _meta_forward_error(architecture: Architecture, sizes: Sizes) -> str | None:
    """Run a model on the meta device at these sizes, and return its error message, or None.

    An error that is due to the meta device itself does not count.
    """
    try:
        with quietly(), torch.no_grad(), torch.device("meta"):
            architecture.skeleton(**inputs.meta_inputs(architecture, sizes), **inputs.forward_options(architecture))
    except NotImplementedError:
        return None
    except Exception as error:
        return None if "meta" in str(error).lower() else short_message(error, sentences=3)
    return None


def _applicable_sizes(architecture: Architecture) -> list[str]:
    """Return the names of the case fields that size a model's inputs."""
    applies = {
        "batch": True,
        "seq": "input_ids" in architecture.inputs,
        "decoder_seq": "decoder_input_ids" in architecture.inputs,
        "choices": architecture.task == "multiple-choice",
        "image_size": "pixel_values" in architecture.inputs,
        "audio_seconds": architecture.audio_input is not None,
    }
    return [name for name in applies if applies[name]]


def _sequence_length(case: Case, field: str, default: int, limit: int | None) -> int:
    """Return the length in a case's field, or else the default cut to the limit. Refuse a length over the limit."""
    requested: int | None = getattr(case, field)
    if requested is None:
        return min(default, limit or default)
    if limit is not None and requested > limit:
        raise UsageError(f"{flag(field)} {requested} is over the limit of {case.model}. Give {limit} or less.")
    return requested


@functools.cache
def limits_of(architecture: Architecture) -> Limits:
    """Return the most tokens that a model's input and its decoder can take."""
    model = architecture.skeleton
    is_composite = architecture.part("encoder") is not architecture.config
    encoder = getattr(model, "encoder", model) if is_composite else model
    decoder = getattr(model, "decoder", model)
    return Limits(
        seq=_position_limit(architecture.part("encoder", "text_config"), _ENCODER_LIMIT_KEYS, encoder),
        decoder_seq=_position_limit(architecture.part("decoder", "text_config"), _DECODER_LIMIT_KEYS, decoder),
    )


def _position_limit(config: Any, keys: tuple[str, ...], model: Any) -> int | None:
    """Return the most tokens that a model takes, from the first of these config keys that is set, or None."""
    values = (getattr(config, key, None) for key in keys)
    limit = next((value for value in values if isinstance(value, int) and value > 0), None)
    if limit is None:
        return None
    # RoBERTa and its kin number positions from just after the pad id.
    for path, module in model.named_modules():
        pad_id = getattr(module, "padding_idx", None)
        if path.endswith("embeddings.position_embeddings") and isinstance(pad_id, int):
            return limit - pad_id - 1
    return limit


def _image_size(case: Case, architecture: Architecture) -> tuple[int, int]:
    """Return the height and width of input images: the case's, else the config's, else the task's default."""
    config_size = getattr(inputs.vision_config(architecture), "image_size", None)
    timm_config = getattr(architecture.config, "pretrained_cfg", None) or {}
    timm_size = timm_config.get("input_size", ())[1:]  # The number of channels comes first.
    default_size = _DEFAULT_IMAGE_PIXELS_BY_TASK.get(architecture.task, _DEFAULT_IMAGE_PIXELS)
    size = case.image_size or config_size or timm_size or default_size
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _audio_seconds(case: Case, architecture: Architecture) -> float:
    """Return the length of input clips: the only one that the model takes, else the case's, else the default."""
    fixed = inputs.fixed_seconds(architecture)
    if fixed is not None and case.audio_seconds not in (None, fixed):
        raise UsageError(
            f"{case.model} takes only clips of {fixed:g} s, to which shorter ones are padded. "
            "Leave --audio-seconds out."
        )
    seconds = fixed or case.audio_seconds or _DEFAULT_AUDIO_SECONDS
    inputs.audio_shape(architecture, seconds)  # It refuses a model whose audio features are unknown.
    return seconds
