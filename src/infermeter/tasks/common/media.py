"""Reads images and sound, and prepares them with the model's own processor."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy

from infermeter.tasks.common.types import BadInput, Padding, Piece, Prepared, Settings

MAX_CLIP_SECONDS = 600


def read_image(given: Any) -> Any:
    """Return an upright RGB image from a path, a file's bytes, a PIL image or an array of bytes."""
    from PIL import Image, ImageOps

    try:
        if isinstance(given, (str, os.PathLike, bytes)):
            given = Image.open(io.BytesIO(given) if isinstance(given, bytes) else given)
        elif not isinstance(given, Image.Image):
            given = Image.fromarray(numpy.asarray(given))
        image = ImageOps.exif_transpose(given)
        if image.mode.startswith("I;16"):  # Converting would clip it to white.
            image = Image.fromarray((numpy.asarray(image) >> 8).astype("uint8"))
        return image.convert("RGB")
    except Exception as error:  # Each decoder has errors of its own.
        raise BadInput(f"it is no readable image ({error}). Repair or remove it.") from None


def read_sound(given: Any, rate: int) -> Any:
    """Return one channel of float32 samples at this rate.

    `given` is a path, a file's bytes, a mapping with `array` and `sampling_rate`, or samples at this rate already.
    """
    if isinstance(given, (str, os.PathLike, bytes)):
        samples, own_rate = _decode_sound(given)
    elif isinstance(given, Mapping):
        samples, own_rate = given["array"], given.get("sampling_rate", rate)
    else:
        samples, own_rate = given, rate
    samples = numpy.asarray(samples)
    if samples.dtype.kind != "f" or samples.ndim not in (1, 2) or not samples.size or own_rate <= 0:
        raise BadInput("it holds no sound. Give a file, or samples from -1 to 1.")
    if samples.ndim == 2:
        channel_axis = int(numpy.argmin(samples.shape))
        samples = samples.mean(channel_axis)
    if len(samples) > MAX_CLIP_SECONDS * own_rate:
        raise BadInput(f"it is over the limit of {MAX_CLIP_SECONDS} s. Split it.")
    samples = samples.astype("float32")
    if own_rate == rate:
        return samples
    import soxr

    return soxr.resample(samples, own_rate, rate)


def _decode_sound(file: Any) -> tuple[Any, int]:
    """Return the samples of a sound file, which is given by its path or its bytes, and their rate."""
    import soundfile

    try:
        samples, rate = soundfile.read(io.BytesIO(file) if isinstance(file, bytes) else file, dtype="float32")
    except RuntimeError:
        raise BadInput("it is no readable sound file. Save it as WAV or FLAC, or remove it.") from None
    return samples, rate


class _ProcessorEncoder:
    """An image processor or a feature extractor of transformers, loaded from a model's folder."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self._folder = folder
        self._settings = settings

    @cached_property
    def processor(self) -> Any:
        """The transformers object."""
        import transformers

        processor_class = getattr(transformers, self._settings.processor)
        return processor_class.from_pretrained(self._folder, trust_remote_code=self._settings.trust_remote_code)


class ImageEncoder(_ProcessorEncoder):
    """Prepares images."""

    def padding(self) -> Padding:
        """Return how images of different sizes are padded."""
        return Padding({"pixel_values": 0, "pixel_mask": 0})

    def packages(self) -> list[str]:
        """Return the distributions that this processor needs."""
        backend = [] if self._settings.processor.endswith("Pil") else ["torch", "torchvision"]
        return ["transformers", "pillow", *backend]

    def encode(self, given: Any) -> Prepared:
        """Prepare an image. The context holds the height and the width that it had."""
        image = read_image(given)
        side = self._settings.image_size
        if side:
            made = self.processor(image.resize((side, side)), do_resize=False, do_center_crop=False)
        else:
            made = self.processor(image)
        arrays = {name: numpy.asarray(rows[0])[None] for name, rows in made.items() if name in self._settings.inputs}
        return Prepared([Piece(arrays)], (image.height, image.width))


class SoundEncoder(_ProcessorEncoder):
    """Prepares sound."""

    @property
    def rate(self) -> int:
        """The samples a second that the model takes."""
        return int(self.processor.sampling_rate)

    def padding(self) -> Padding:
        """Return how clips of different lengths are padded. A model with a fixed window needs no padding."""
        if self._settings.window_seconds:
            return Padding()
        return Padding({"input_values": 0, "input_features": 0, "attention_mask": 0}, unit="samples")

    def packages(self) -> list[str]:
        """Return the distributions that reading and preparing sound need."""
        return ["transformers", "soundfile", "soxr"]

    def encode(self, given: Any) -> Prepared:
        """Prepare a clip. A model with a fixed window gets only its beginning."""
        samples = read_sound(given, self.rate)
        window = self._settings.window_seconds
        kept = samples[: round(window * self.rate)] if window else samples
        return Prepared([self.piece_of(kept)], was_cut=len(kept) < len(samples))

    def piece_of(self, samples: Any) -> Piece:
        """Return samples at the model's rate as a piece."""
        made = self.processor(samples, sampling_rate=self.rate, return_tensors="np")
        arrays = {
            name: numpy.asarray(array, "int64" if name.endswith("mask") else "float32")
            for name, array in made.items()
            if name in self._settings.inputs
        }
        return Piece(arrays, len(samples), seconds=len(samples) / self.rate)
