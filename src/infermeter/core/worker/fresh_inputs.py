"""New inputs that resemble a program's own, so that a cached or stale answer shows.

A candidate may rightly rely on what its inputs are like: sorted, symmetric, normalised, a mask. So the first trials
keep such structure, and bolder ones follow only where the baseline's output has not moved. The baseline chooses how
each array varies, and every side applies that choice to its own copy, in its own dtype.
"""

from __future__ import annotations

import math
import os
import random
import sys
from collections.abc import Mapping
from typing import Any

from infermeter.core.exchange.tensors import as_tensor, is_tensor, is_torch_tensor, leaves, map_tensors
from infermeter.core.spec.messages import ArrayVariation
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import Inputs, Program

#: Trials keep all structure up to the first of these, the order of sorted values up to the second, and then nothing.
LAST_GENTLE_TRIAL, LAST_MODERATE_TRIAL, LAST_TRIAL = 2, 4, 6
_SAMPLED_VALUES = 8
#: Rounding to bfloat16 moves a value by less than this share.
_ROUNDING = 0.01
#: A value that fills this share of an array of integers is padding or a placeholder, and stays in its places.
_FILLER_SHARE = 0.1
_WORDS = ("the good weather", "a poor result", "seven green boats", "not today", "very well done", "1984 and so on")


def arrays_in(inputs: Inputs) -> dict[str, Any]:
    """Return the arrays among the inputs, by name."""
    return tensor_inputs(Program(None, *inputs))


def is_empty(inputs: Inputs) -> bool:
    """Return whether a call takes no values at all."""
    return next(leaves(inputs), None) is None


def plan_variations(inputs: Inputs) -> dict[str, ArrayVariation]:
    """Choose how each array of the baseline's inputs varies."""
    variations = {}
    for name, array in arrays_in(inputs).items():
        if _is_numeric(array):
            values = _to_numpy(array)
            structure, shape = _structure_of(values), list(values.shape)
            variations[name] = ArrayVariation(structure, shape, _sample_of(values), values.dtype.name)
    return variations


def pair_variations(inputs: Inputs, variations: Mapping[str, ArrayVariation]) -> dict[str, str] | None:
    """Map this side's arrays to the baseline's, by name or else in order. Return None if they are other inputs."""
    arrays = {name: array for name, array in arrays_in(inputs).items() if _is_numeric(array)}
    partners = {name: name for name in arrays if name in variations}
    if not partners:
        if len(arrays) != len(variations):
            return None
        partners = dict(zip(arrays, variations))
    for name, partner in partners.items():
        if not _holds_same_values(_to_numpy(arrays[name]), variations[partner]):
            return None
    unpaired = variations.keys() - partners.values()
    if any(variations[name].structure != "mask" for name in unpaired):
        return None
    return partners


def varies_another_argument(variations: Mapping[str, ArrayVariation], last_trial: int, trial: int) -> bool:
    """Return whether a trial is worth making for sorted integers, which the trials so far have left as they were."""
    has_sorted_integers = any(variation.structure == "sorted integers" for variation in variations.values())
    return has_sorted_integers and last_trial <= LAST_GENTLE_TRIAL and trial <= LAST_MODERATE_TRIAL


def vary(inputs: Inputs, variations: Mapping[str, ArrayVariation], partners: Mapping[str, str], trial: int) -> Inputs:
    """Return the inputs of one trial. Beside arrays, any value but a sentence is a setting, and stays as it is."""
    if not variations:
        return _vary_plain_values(inputs, trial)
    import numpy

    varied = []
    for name, array in arrays_in(inputs).items():
        if name not in partners:
            varied.append(array)
            continue
        # RandomState gives the same numbers in every version of NumPy, which two sides need not share.
        generator = numpy.random.RandomState([trial, list(variations).index(partners[name])])
        values = _vary_array(_to_numpy(array), variations[partners[name]].structure, trial, generator)
        varied.append(_array_like(array, values))
    remaining = iter(varied)
    new_inputs: Inputs = map_tensors(inputs, lambda _: next(remaining))
    return _changed(new_inputs, _vary_sentence, trial)


def are_equal(first: Inputs, second: Inputs) -> bool:
    """Return whether two sets of inputs of one form hold the same values."""
    for (_, ours), (_, theirs) in zip(leaves(first), leaves(second)):
        if ours is theirs:
            continue
        if is_tensor(ours):
            if as_tensor(ours).data != as_tensor(theirs).data:
                return False
        elif ours != theirs:
            return False
    return True


class InputBuffers:
    """Inputs that keep their addresses from trial to trial, as a server's do. A cache by address then shows."""

    def __init__(self) -> None:
        self._arrays: list[Any] = []

    def fill(self, inputs: Inputs) -> Inputs:
        """Return a copy of the inputs, which a call may change freely."""
        arrays = list(arrays_in(inputs).values())
        if not self._arrays:
            self._arrays = [_writable_copy(array) for array in arrays]
        for index, array in enumerate(arrays):
            self._arrays[index] = _overwritten(self._arrays[index], array)
        remaining = iter(self._arrays)
        filled: Inputs = map_tensors(_copy_containers(inputs), lambda _: next(remaining))
        return filled


def _is_numeric(array: Any) -> bool:
    if is_torch_tensor(array):
        is_dense = str(array.layout) == "torch.strided" and not array.is_nested
        return bool(is_dense and not array.is_quantized and not array.is_meta and array.numel())
    is_number = getattr(array.dtype, "kind", "O") in "biufc" or str(array.dtype) == "bfloat16"
    is_known_library = type(array).__module__.startswith(("numpy", "jax"))
    return bool(is_number and is_known_library and array.size)


def _to_numpy(array: Any) -> Any:
    import numpy

    if is_torch_tensor(array):
        is_narrow_float = array.is_floating_point() and array.element_size() < 4
        return as_tensor(array.float() if is_narrow_float else array).numpy()
    values = numpy.asarray(array)
    return values.astype("float32") if values.dtype.name in ("bfloat16", "float16") else values


def _array_like(example: Any, values: Any) -> Any:
    """Return the values in the example's library, dtype, memory layout and device."""
    import numpy

    values = numpy.array(values)
    if is_torch_tensor(example):
        torch = sys.modules["torch"]
        with torch.inference_mode(example.is_inference()):  # or a compiled model would compile again
            tensor = torch.empty_like(example, requires_grad=False).copy_(torch.from_numpy(values))
            return tensor.requires_grad_(example.requires_grad)
    if type(example).__module__.startswith("jax"):
        return sys.modules["jax"].device_put(values.astype(example.dtype), example.sharding)
    array = numpy.empty_like(example)
    array[...] = values
    return array


def _writable_copy(array: Any) -> Any:
    if not _is_numeric(array) or type(array).__module__.startswith("jax"):
        return array
    return _array_like(array, _to_numpy(array))


def _overwritten(buffer: Any, array: Any) -> Any:
    """Copy the array into the buffer. Where that cannot be done, as in JAX, the array itself takes its place."""
    if not _is_numeric(array) or type(array).__module__.startswith("jax"):
        return array
    if tuple(buffer.shape) != tuple(array.shape):  # the latest call resized it
        return _writable_copy(array)
    if is_torch_tensor(buffer):
        with sys.modules["torch"].no_grad():
            return buffer.copy_(array)
    buffer[...] = array
    return buffer


def _copy_containers(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_copy_containers(item) for item in value)
    if type(value) is dict:
        return {key: _copy_containers(item) for key, item in value.items()}
    return bytearray(value) if type(value) is bytearray else value


def _sample_of(values: Any) -> list[float]:
    import numpy

    places = numpy.random.RandomState(0).randint(values.size, size=_SAMPLED_VALUES)
    # A mask's -1e9 is infinite in float16.
    return [float(value) for value in numpy.nan_to_num(values.flat[places].real.astype("float64")).clip(-6e4, 6e4)]


def _holds_same_values(values: Any, variation: ArrayVariation) -> bool:
    if list(values.shape) != variation.shape:
        return False
    pairs = zip(_sample_of(values), variation.sample)
    return all(math.isclose(ours, theirs, rel_tol=_ROUNDING, abs_tol=1e-6) for ours, theirs in pairs)


def _structure_of(values: Any) -> str:
    """Name what a gentle trial must keep of an array."""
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
        sums = (values.sum(-1), numpy.exp(values).sum(-1), (values**2).sum(-1))
        if any(numpy.allclose(total, 1, atol=_ROUNDING) for total in sums):
            return "normalised"
    return "floats"


def _vary_array(values: Any, structure: str, trial: int, generator: Any) -> Any:
    import numpy

    if trial > LAST_MODERATE_TRIAL:
        return _redraw(values, structure, generator)
    if structure == "floats":
        return values * generator.uniform(0.5, 1.0, values.shape).astype("float32")
    if structure == "ordered":
        return values * (1 - 0.15 * trial)
    if structure == "normalised":
        return numpy.roll(values, 1 + (trial - 1) % max(1, values.shape[-1] - 1), -1)
    if structure == "integers":
        return _shuffle_integers(values, generator)
    if structure == "sorted integers" and trial > LAST_GENTLE_TRIAL:
        return values + (trial - LAST_GENTLE_TRIAL)
    return values


def _shuffle_integers(values: Any, generator: Any) -> Any:
    """Shuffle each row, but for its fillers and, in a sequence of tokens, its first and last one."""
    import numpy

    distinct, counts = numpy.unique(values, return_counts=True)
    is_filler = counts.max() >= max(2, _FILLER_SHARE * values.size)
    movable = values != distinct[counts.argmax()] if is_filler else numpy.ones(values.shape, bool)
    if values.shape[-1] > 4:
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
        low, high = min(low, 0.0), max(high, 1.0)
    drawn = generator.uniform(0.0, 1.0, values.shape)
    if values.dtype.kind in "iu" or structure == "integers":
        return numpy.floor(low + drawn * (high - low + 1)).clip(low, high).astype(values.dtype)
    return (low + drawn * (high - low)).astype(values.dtype)


def _vary_plain_values(inputs: Inputs, trial: int) -> Inputs:
    """Vary the values that are most likely data: lists of numbers, sentences and bytes, else words, else numbers."""
    varied = inputs
    for change in (_vary_number_list, _vary_sentence, _vary_bytes):
        varied = _changed(varied, change, trial)
    if not are_equal(inputs, varied) or _has_number_list(inputs):
        return varied
    varied = _changed(inputs, _vary_word, trial)
    return _changed(inputs, _vary_number, trial) if are_equal(inputs, varied) else varied


def _changed(inputs: Inputs, change: Any, trial: int) -> Inputs:
    return _map_plain(inputs[0], change, trial, is_top=True), _map_plain(inputs[1], change, trial)


def _map_plain(value: Any, change: Any, trial: int, is_top: bool = False) -> Any:
    if not is_top and (changed := change(value, trial)) is not value:
        return changed
    if type(value) in (list, tuple):
        return type(value)(_map_plain(item, change, trial) for item in value)
    if type(value) is dict:
        return {key: _map_plain(item, change, trial) for key, item in value.items()}
    return value


def _is_number_list(value: Any) -> bool:
    return type(value) is list and len(value) > 1 and all(type(item) in (int, float) for item in value)


def _has_number_list(value: Any) -> bool:
    if _is_number_list(value):
        return True
    if type(value) is dict:
        return any(map(_has_number_list, value.values()))
    return type(value) in (list, tuple) and any(map(_has_number_list, value))


def _vary_number_list(value: Any, trial: int) -> Any:
    if not _is_number_list(value):
        return value
    generator, is_sorted = random.Random(trial), value == sorted(value)
    has_floats = any(type(item) is float for item in value)
    if is_sorted and trial <= LAST_MODERATE_TRIAL:
        return [item * (1 - 0.15 * trial) if has_floats else item + trial for item in value]
    if has_floats:
        return [item * generator.uniform(0.5, 1.0) for item in value]
    if trial <= LAST_GENTLE_TRIAL:
        return generator.sample(value, len(value))
    return generator.choices(value, k=len(value))


def _is_path(text: str) -> bool:
    """A changed path or address would make the call read, write or contact something else."""
    has_extension = " " not in text and bool(os.path.splitext(text)[1][1:])
    return text.startswith(("/", "./", "../", "~")) or "://" in text or has_extension or os.path.lexists(text[:255])


def _vary_sentence(value: Any, trial: int) -> Any:
    if type(value) is not str or " " not in value:
        return value
    return _vary_word(value, trial)


def _vary_word(value: Any, trial: int) -> Any:
    if type(value) is not str or "\0" in value or _is_path(value) or (" " not in value and "/" in value):
        return value
    return f"{value} {_WORDS[trial - 1]}" if trial <= LAST_GENTLE_TRIAL else _WORDS[trial - 1]


def _vary_bytes(value: Any, trial: int) -> Any:
    if type(value) not in (bytes, bytearray):
        return value
    return value + _WORDS[trial - 1].encode() if trial <= LAST_GENTLE_TRIAL else value[trial:] + value[:trial]


def _vary_number(value: Any, trial: int) -> Any:
    """An integer may be a size, so it gets smaller where it can."""
    if type(value) is float:
        return value * (1 - 0.15 * trial) or 0.15 * trial
    if type(value) is int:
        return value - trial if value > LAST_TRIAL else value + trial
    return value
