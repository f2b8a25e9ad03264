"""Image and sound files as what a processor takes."""

from __future__ import annotations

import io
import wave
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError, install_line

LONGEST_CLIP = 600


def image_of(given: Any) -> Any:
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise UsageError(f"reading images needs pillow: {install_line('data')}") from None
    import numpy

    try:
        if isinstance(given, (Path, bytes)):
            given = ImageOps.exif_transpose(Image.open(given if isinstance(given, Path) else io.BytesIO(given)))
        elif not isinstance(given, Image.Image):
            given = Image.fromarray(numpy.asarray(given))
        if given.mode.startswith("I;16"):  # converting would clip it to white
            given = Image.fromarray((numpy.asarray(given) >> 8).astype("uint8"))
        return given.convert("RGB")
    except Exception as error:  # each decoder has errors of its own
        raise UsageError(f"it is no readable image ({error}). Repair or remove it.") from None


def sound_of(given: Any, rate: int) -> Any:
    """One channel of float32 at this rate. A bare array is taken to have it already."""
    import numpy

    if isinstance(given, (Path, bytes)):
        samples, own = _decoded(given.read_bytes() if isinstance(given, Path) else given)
    elif isinstance(given, Mapping):
        samples, own = given["array"], given.get("sampling_rate", rate)
    else:
        samples, own = given, rate
    samples = numpy.asarray(samples)
    if samples.dtype.kind != "f" or samples.ndim not in (1, 2) or not samples.size or own <= 0:
        raise UsageError("it holds no sound. Give a file, or samples from -1 to 1.")
    samples = samples if samples.ndim == 1 else samples.mean(int(numpy.argmin(samples.shape)))
    if len(samples) > LONGEST_CLIP * own:
        raise UsageError(f"it is over the limit of {LONGEST_CLIP} s. Split it.")
    if own != rate:  # by its spectrum, which also removes what the new rate cannot hold
        count = max(1, round(len(samples) * rate / own))
        samples = numpy.fft.irfft(numpy.fft.rfft(samples), count) * (count / len(samples))
    return samples.astype("float32")


def _decoded(data: bytes) -> tuple[Any, int]:
    import numpy

    try:
        with wave.open(io.BytesIO(data)) as file:
            if file.getsampwidth() == 2:  # the usual kind needs no other package
                samples = numpy.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
                return samples.reshape(-1, file.getnchannels()), file.getframerate()
    except (wave.Error, EOFError, ValueError):
        pass
    try:
        import soundfile
    except (ImportError, OSError):
        raise UsageError(f"it is no 16-bit WAV file, and other kinds need soundfile: {install_line('data')}") from None
    try:
        found: tuple[Any, int] = soundfile.read(io.BytesIO(data), dtype="float32")
    except RuntimeError:
        raise UsageError("it is no readable sound file. Save it as WAV or FLAC, or remove it.") from None
    return found
