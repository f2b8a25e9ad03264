"""Stacks pieces into a padded batch, and splits a batch's outputs into those of each piece."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy

from infermeter.tasks.common.types import DECODER_INPUT, Outputs, Padding, Piece


def stack(arrays: Sequence[Any], shape: Sequence[int], fill: float = 0, pads_left: bool = False) -> Any:
    """Stack arrays, which each have a batch axis of size 1, into one padded array of this shape."""
    batch: Any = numpy.full(shape, fill, arrays[0].dtype)
    for position, array in enumerate(arrays):
        region = [slice(-size, None) if pads_left else slice(size) for size in array.shape[1:]]
        batch[(position, *region)] = array[0]
    return batch


def split_outputs(outputs: Outputs, pieces: Sequence[Piece], batch: dict[str, Any], padding: Padding) -> list[Outputs]:
    """Return each piece's part of a batch's outputs, without padding. `batch` holds the arrays that were fed.

    An array without a batch axis goes whole to each piece.
    """
    count = len(pieces)
    has_value_for_each = len(outputs.values) == count > 1
    parts = []
    for position, piece in enumerate(pieces):
        arrays = dict(outputs.arrays)
        if not piece.is_whole_call:
            arrays = {name: array[position] if array.shape[:1] == (count,) else array for name, array in arrays.items()}
            arrays = _without_padding(arrays, piece, batch, padding)
        values = outputs.values[position : position + 1] if has_value_for_each else outputs.values
        parts.append(Outputs(arrays, values))
    return parts


def _without_padding(arrays: dict[str, Any], piece: Piece, batch: dict[str, Any], padding: Padding) -> dict[str, Any]:
    """Return one piece's outputs without the entries that belong to padded tokens or padded sound."""
    padded_inputs = [name for name, array in batch.items() if name in padding.values and array.ndim >= 2]
    if not arrays or not padded_inputs:
        return arrays
    first_name, first_output = next(iter(arrays.items()))
    if DECODER_INPUT in batch:  # The first output is the decoder's, and any others are the encoder's.
        encoder_batch = {name: array for name, array in batch.items() if name != DECODER_INPUT}
        others = dict(list(arrays.items())[1:])
        others = _without_padding(others, piece, encoder_batch, padding)
        return {first_name: first_output[: piece.arrays[DECODER_INPUT].shape[1]], **others}
    if not padding.unit:
        return arrays
    if padding.unit == "samples":
        if first_output.ndim < 2:
            return arrays
        real_share = piece.arrays[padded_inputs[0]].shape[1] / batch[padded_inputs[0]].shape[1]
        return {**arrays, first_name: first_output[: math.ceil(len(first_output) * real_share)]}
    padded_length = max(batch[name].shape[1] for name in padded_inputs)
    real_tokens = slice(-piece.length, None) if padding.is_left else slice(piece.length)
    return {
        name: array[real_tokens] if array.ndim >= padding.token_axes and len(array) == padded_length else array
        for name, array in arrays.items()
    }
