"""Makes fresh values for an array of torch, JAX or NumPy, keeping whatever structure the old ones have."""

from __future__ import annotations

import math
import sys
from typing import Any

from infermeter.core.exchange.tensors import is_torch_tensor, to_numpy
from infermeter.core.spec.messages import ArrayVariation
from infermeter.core.worker.fresh_trials import LAST_GENTLE_TRIAL, LAST_MODERATE_TRIAL, SHRINK_PER_TRIAL

_SAMPLED_VALUES = 8
#: Sampled values are clipped to about float16's range, as a mask's -1e9 is infinite there.
_MAX_SAMPLED_MAGNITUDE = 6e4
#: Rounding to bfloat16 moves a value by less than this share.
_ROUNDING = 0.01
#: A value that fills this share of an array of integers is padding or a placeholder, and stays in its places.
_FILLER_SHARE = 0.1
#: A row of integers this long may be a sequence of tokens, with special ones at its ends.
_MIN_TOKEN_SEQUENCE_LENGTH = 5


def _is_jax_array(array: Any) -> bool:
    """Return whether an array is JAX's, which cannot be written into."""
    return type(array).__module__.startswith("jax")


def is_numeric(array: Any) -> bool:
    """Return whether an array can be varied: it is dense, not empty, holds numbers, and is of a known library."""
    if is_torch_tensor(array):
        is_dense = str(array.layout) == "torch.strided" and not array.is_nested
        return bool(is_dense and not array.is_quantized and not array.is_meta and array.numel())
    is_number = getattr(array.dtype, "kind", "O") in "biufc" or str(array.dtype) == "bfloat16"
    is_known_library = type(array).__module__.startswith(("numpy", "jax"))
    return bool(is_number and is_known_library and array.size)


def array_like(example: Any, values: Any) -> Any:
    """Return the values in the example's library, dtype, memory layout and device."""
    import numpy

    values = numpy.array(values)
    if is_torch_tensor(example):
        torch = sys.modules["torch"]
        with torch.inference_mode(example.is_inference()):  # or a compiled model would compile again
            tensor = torch.empty_like(example, requires_grad=False).copy_(torch.from_numpy(values))
            return tensor.requires_grad_(example.requires_grad)
    if _is_jax_array(example):
        return sys.modules["jax"].device_put(values.astype(example.dtype), example.sharding)
    array = numpy.empty_like(example)
    array[...] = values
    return array


def writable_copy(array: Any) -> Any:
    """Return a copy of an array that a call may write into. JAX's, and any that is not numeric, are not copied."""
    if not is_numeric(array) or _is_jax_array(array):
        return array
    return array_like(array, to_numpy(array))


def overwrite(buffer: Any, array: Any) -> Any:
    """Copy an array into a buffer, and return the buffer. Where that cannot be done, as in JAX, return a stand-in."""
    if not is_numeric(array) or _is_jax_array(array):
        return array
    if tuple(buffer.shape) != tuple(array.shape):  # the latest call resized it
        return writable_copy(array)
    if is_torch_tensor(buffer):
        with sys.modules["torch"].no_grad():
            return buffer.copy_(array)
    buffer[...] = array
    return buffer


def sample_of(values: Any) -> list[float]:
    """Return a few of an array's values, always from the same places, by which another side can recognise it."""
    import numpy

    places = numpy.random.RandomState(0).randint(values.size, size=_SAMPLED_VALUES)
    sample = numpy.nan_to_num(values.flat[places].real.astype("float64"))
    return [float(value) for value in sample.clip(-_MAX_SAMPLED_MAGNITUDE, _MAX_SAMPLED_MAGNITUDE)]


def holds_same_values(values: Any, variation: ArrayVariation) -> bool:
    """Return whether an array is, up to rounding, the one of the baseline's that the variation describes."""
    if list(values.shape) != variation.shape:
        return False
    pairs = zip(sample_of(values), variation.sample)
    return all(math.isclose(value, expected, rel_tol=_ROUNDING, abs_tol=1e-6) for value, expected in pairs)


def structure_of(values: Any) -> str:
    """Return the name of the structure that a gentle trial must keep of an array, such as `mask` or `normalised`."""
    import numpy

    if values.dtype.kind == "c":
        return "ordered"
    if values.dtype.kind == "b" or ((values == values.min()) | (values == values.max())).all():
        return "mask"
    with numpy.errstate(all="ignore"):
        is_sorted = values.shape[-1] > 2 and (values[..., 1:] >= values[..., :-1]).all()
        if values.dtype.kind in "iu":
            return "sorted integers" if is_sorted else "integers"
        is_square = values.ndim > 1 and values.shape[-1] == values.shape[-2]
        if is_sorted or (is_square and numpy.allclose(values, values.swapaxes(-1, -2), rtol=_ROUNDING)):
            return "ordered"
        if (values % 1 == 0).all():
            return "integers"
        # Probabilities, their logarithms, or unit vectors.
        sums = (values.sum(-1), numpy.exp(values).sum(-1), (values**2).sum(-1))
        if any(numpy.allclose(total, 1, atol=_ROUNDING) for total in sums):
            return "normalised"
    return "floats"


def vary_array(values: Any, structure: str, trial: int, generator: Any) -> Any:
    """Return an array's values for one trial. Early trials keep its structure, and late ones draw new values."""
    import numpy

    if trial > LAST_MODERATE_TRIAL:
        return _redraw(values, structure, generator)
    if structure == "floats":
        return values * generator.uniform(0.5, 1.0, values.shape).astype("float32")
    if structure == "ordered":
        return values * (1 - SHRINK_PER_TRIAL * trial)
    if structure == "normalised":
        shift = 1 + (trial - 1) % max(1, values.shape[-1] - 1)
        return numpy.roll(values, shift, -1)
    if structure == "integers":
        return _shuffle_integers(values, generator)
    if structure == "sorted integers" and trial > LAST_GENTLE_TRIAL:
        return values + (trial - LAST_GENTLE_TRIAL)
    return values


def _shuffle_integers(values: Any, generator: Any) -> Any:
    """Return the integers shuffled. Fillers stay in place, and so do the first and last token of a sequence."""
    import numpy

    distinct, counts = numpy.unique(values, return_counts=True)
    has_filler = counts.max() >= max(2, _FILLER_SHARE * values.size)
    movable = values != distinct[counts.argmax()] if has_filler else numpy.ones(values.shape, bool)
    if values.shape[-1] >= _MIN_TOKEN_SEQUENCE_LENGTH:
        movable[..., 0] = movable[..., -1] = False
    shuffled = values.copy()
    shuffled[movable] = generator.permutation(values[movable])
    return shuffled


def _redraw(values: Any, structure: str, generator: Any) -> Any:
    """Draw new values from about the range of the old ones."""
    import numpy

    if values.dtype.kind == "b":
        return generator.rand(*values.shape) < 0.5
    finite = values[numpy.isfinite(values)].real
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    if low == high:
        low = min(low, 0.0)
        high = max(high, 1.0)
    drawn = generator.uniform(0.0, 1.0, values.shape)
    if values.dtype.kind in "iu" or structure == "integers":
        return numpy.floor(low + drawn * (high - low + 1)).clip(low, high).astype(values.dtype)
    return (low + drawn * (high - low)).astype(values.dtype)
