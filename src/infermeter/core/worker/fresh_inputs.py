"""New inputs that resemble a program's own, so that a cached or stale answer shows.

A candidate may rightly rely on what its inputs are like: sorted, symmetric, normalised, a mask. So the first trials
keep such structure, and bolder ones follow only where the baseline's output has not moved. The baseline chooses how
each array varies, and every side applies that choice to its own copy, in its own dtype.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from infermeter.core.exchange.tensors import leaves, map_tensors, to_numpy
from infermeter.core.spec.messages import ArrayVariation
from infermeter.core.worker import fresh_arrays, fresh_values
from infermeter.core.worker.fresh_trials import LAST_GENTLE_TRIAL, LAST_MODERATE_TRIAL
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import Inputs, Program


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
        if fresh_arrays.is_numeric(array):
            values = to_numpy(array)
            structure = fresh_arrays.structure_of(values)
            variations[name] = ArrayVariation(
                structure, list(values.shape), fresh_arrays.sample_of(values), values.dtype.name
            )
    return variations


def pair_variations(inputs: Inputs, variations: Mapping[str, ArrayVariation]) -> dict[str, str] | None:
    """Map this side's arrays to the baseline's, by name or else in order. Return None if they are other inputs."""
    arrays = {name: array for name, array in arrays_in(inputs).items() if fresh_arrays.is_numeric(array)}
    partners = {name: name for name in arrays if name in variations}
    if not partners:
        if len(arrays) != len(variations):
            return None
        partners = dict(zip(arrays, variations))
    for name, partner in partners.items():
        if not fresh_arrays.holds_same_values(to_numpy(arrays[name]), variations[partner]):
            return None
    unpaired = variations.keys() - partners.values()
    if any(variations[name].structure != "mask" for name in unpaired):
        return None
    return partners


def first_varies_sorted_integers(variations: Mapping[str, ArrayVariation], last_trial: int, trial: int) -> bool:
    """Return whether a trial is worth making for sorted integers, which the trials so far have left as they were."""
    has_sorted_integers = any(variation.structure == "sorted integers" for variation in variations.values())
    return has_sorted_integers and last_trial <= LAST_GENTLE_TRIAL and trial <= LAST_MODERATE_TRIAL


def vary(inputs: Inputs, variations: Mapping[str, ArrayVariation], partners: Mapping[str, str], trial: int) -> Inputs:
    """Return the inputs of one trial. Beside arrays, any value but a sentence is a setting, and stays as it is."""
    if not variations:
        return fresh_values.vary_plain_values(inputs, trial)
    import numpy

    varied = []
    for name, array in arrays_in(inputs).items():
        if name not in partners:
            varied.append(array)
            continue
        # RandomState gives the same numbers in every version of NumPy, which two sides need not share.
        generator = numpy.random.RandomState([trial, list(variations).index(partners[name])])
        values = fresh_arrays.vary_array(to_numpy(array), variations[partners[name]].structure, trial, generator)
        varied.append(fresh_arrays.array_like(array, values))
    remaining = iter(varied)
    new_inputs: Inputs = map_tensors(inputs, lambda _: next(remaining))
    return fresh_values.vary_sentences(new_inputs, trial)


class InputBuffers:
    """Inputs that keep their addresses from trial to trial, as a server's do. A cache by address then shows."""

    def __init__(self) -> None:
        self._arrays: list[Any] = []

    def fill(self, inputs: Inputs) -> Inputs:
        """Return a copy of the inputs, which a call may change freely."""
        arrays = list(arrays_in(inputs).values())
        if not self._arrays:
            self._arrays = [fresh_arrays.writable_copy(array) for array in arrays]
        for index, array in enumerate(arrays):
            self._arrays[index] = fresh_arrays.overwrite(self._arrays[index], array)
        remaining = iter(self._arrays)
        filled: Inputs = map_tensors(_copy_containers(inputs), lambda _: next(remaining))
        return filled


def _copy_containers(value: Any) -> Any:
    """Return a value with new lists, tuples, dicts and byte arrays, which hold the same items as the old."""
    if type(value) in (list, tuple):
        return type(value)(_copy_containers(item) for item in value)
    if type(value) is dict:
        return {key: _copy_containers(item) for key, item in value.items()}
    return bytearray(value) if type(value) is bytearray else value
