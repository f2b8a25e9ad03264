"""The sizes of a case's inputs: their defaults, their limits, and which of them apply to a model."""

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
from infermeter.sources.hub.quiet import gist, quietly
from infermeter.sources.hub.tasks import IMAGE_TEXT

_DEFAULT_CHOICES = 2
_DEFAULT_SECONDS = 5.0
#: For models whose config names no size: what their image processors usually resize to.
_DEFAULT_IMAGE = 224
_DEFAULT_IMAGE_BY_TASK = {"object-detection": 800, "image-segmentation": 512}
_ENCODER_LIMITS = ("max_encoder_position_embeddings", "max_position_embeddings", "max_seq_len")
_DECODER_LIMITS = ("max_decoder_position_embeddings", "max_target_positions", "max_position_embeddings")


@dataclass(frozen=True)
class Limits:
    seq: int | None
    decoder_seq: int | None


def resolve(case: Case, architecture: Architecture) -> Sizes:
    applying = _applying(architecture)
    for name in ("seq", "decoder_seq", "choices", "image_size", "audio_seconds"):
        if name not in applying and getattr(case, name) is not None:
            raise UsageError(
                f"{flag(name)} does not apply to {case.model} ({architecture.task}). "
                f"Its inputs are sized by {', '.join(flag(each) for each in applying)}."
            )
    if case.processor_arg and architecture.task != IMAGE_TEXT:
        raise UsageError(f"The inputs of {case.model} are made without a processor. Leave --processor-arg out.")
    limits = limits_of(architecture)
    sizes = Sizes(case.batch or DEFAULT_BATCH)
    if "seq" in applying:
        sizes = replace(sizes, seq=_length(case, "seq", DEFAULT_SEQ, limits.seq))
    if "decoder_seq" in applying:
        length = _length(case, "decoder_seq", sizes.seq or DEFAULT_SEQ, limits.decoder_seq)
        sizes = replace(sizes, decoder_seq=length)
    if "choices" in applying:
        sizes = replace(sizes, choices=case.choices or _DEFAULT_CHOICES)
    if "image_size" in applying:
        sizes = replace(sizes, image=_image(case, architecture))
    if "audio_seconds" in applying:
        sizes = replace(sizes, audio_seconds=_seconds(case, architecture))
    return sizes


def check_accepted(case: Case, architecture: Architecture) -> None:
    """No config says which images or clips its model takes, so try the user's on the meta device."""
    sizes = resolve(case, architecture)
    for name in ("image_size", "audio_seconds"):
        value = getattr(case, name)
        if value is None or architecture.task == IMAGE_TEXT:  # its processor resizes any image
            continue
        unset: dict[str, Any] = {name: None}
        usual = resolve(replace(case, **unset), architecture)
        if sizes == usual:
            continue
        # A forward that needs real values fails there at any size, and that says nothing about this one.
        refusal = _refusal(architecture, replace(sizes, batch=1))
        if refusal and refusal != _refusal(architecture, replace(usual, batch=1)):
            raise UsageError(
                f"{case.model} refuses {flag(name)} {value:g}: {refusal} Leave it out to get {usual.facts()[name]}."
            )


@functools.cache
def _refusal(architecture: Architecture, sizes: Sizes) -> str | None:
    try:
        with quietly(), torch.no_grad(), torch.device("meta"):
            architecture.skeleton(**inputs.placeholders(architecture, sizes), **inputs.options(architecture))
    except NotImplementedError:
        return None
    except Exception as error:
        return None if "meta" in str(error).lower() else gist(error, sentences=3)
    return None


def _applying(architecture: Architecture) -> list[str]:
    applies = {
        "batch": True,
        "seq": "input_ids" in architecture.inputs,
        "decoder_seq": "decoder_input_ids" in architecture.inputs,
        "choices": architecture.task == "multiple-choice",
        "image_size": "pixel_values" in architecture.inputs,
        "audio_seconds": architecture.audio_input is not None,
    }
    return [name for name in applies if applies[name]]


def _length(case: Case, name: str, default: int, limit: int | None) -> int:
    given: int | None = getattr(case, name)
    if given is None:
        return min(default, limit or default)
    if limit is not None and given > limit:
        raise UsageError(f"{flag(name)} {given} is over the limit of {case.model}. Give {limit} or less.")
    return given


@functools.cache
def limits_of(architecture: Architecture) -> Limits:
    model = architecture.skeleton
    composite = architecture.part("encoder") is not architecture.config
    return Limits(
        _limit(
            architecture.part("encoder", "text_config"),
            _ENCODER_LIMITS,
            model,
            "encoder" if composite else "",
        ),
        _limit(architecture.part("decoder", "text_config"), _DECODER_LIMITS, model, "decoder"),
    )


def _limit(config: Any, names: tuple[str, ...], model: Any, part: str) -> int | None:
    values = (getattr(config, name, None) for name in names)
    limit = next((value for value in values if isinstance(value, int) and value > 0), None)
    if limit is None:
        return None
    # RoBERTa and its kin number positions from just after the pad id.
    for path, module in getattr(model, part, model).named_modules():
        pad = getattr(module, "padding_idx", None)
        if path.endswith("embeddings.position_embeddings") and isinstance(pad, int):
            return limit - pad - 1
    return limit


def _image(case: Case, architecture: Architecture) -> tuple[int, int]:
    own = getattr(inputs.vision_config(architecture), "image_size", None)
    timm = (getattr(architecture.config, "pretrained_cfg", None) or {}).get("input_size", ())[1:]
    size = case.image_size or own or timm or _DEFAULT_IMAGE_BY_TASK.get(architecture.task, _DEFAULT_IMAGE)
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _seconds(case: Case, architecture: Architecture) -> float:
    fixed = inputs.fixed_seconds(architecture)
    if fixed is not None and case.audio_seconds not in (None, fixed):
        raise UsageError(
            f"{case.model} takes only clips of {fixed:g} s, to which shorter ones are padded. "
            "Leave --audio-seconds out."
        )
    seconds = fixed or case.audio_seconds or _DEFAULT_SECONDS
    inputs.audio_shape(architecture, seconds)
    return seconds
