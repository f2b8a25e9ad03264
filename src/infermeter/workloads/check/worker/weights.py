"""Pairs a candidate's weights with the reference's, to see whether they are the same, and to copy them if not."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy

from infermeter.core.exchange.tensors import is_torch_tensor
from infermeter.sources.program import is_module
from infermeter.workloads.check.worker.arrays import HostArray, as_torch_view, to_host

#: A constant weight is moved by up to this much. A variance of 1 then stays positive.
_CHANGE = 0.5


def named_weights(function: Any) -> dict[str, Any]:
    """Return a module's floating tensors by name: its parameters, its buffers and its plain attributes."""
    if not is_module(function):
        return {}
    tensors = dict([*function.named_parameters(), *function.named_buffers()])
    for path, module in function.named_modules():
        attributes = {f"{path}.{name}".lstrip("."): value for name, value in vars(module).items()}
        tensors.update({name: value for name, value in attributes.items() if is_torch_tensor(value)})
    return {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point() and tensor.numel()}


def is_constant(weight: HostArray) -> bool:
    """Return whether all of a weight's elements are the same."""
    flat = weight.values.reshape(-1)
    return bool(flat[0] == flat[-1] and (flat == flat[0]).all())


def changed_constant_weights(function: Any, weights: dict[str, HostArray]) -> dict[str, HostArray]:
    """Return other values for the learnt weights that start out as one value, which hides whether they are used."""
    learnt_names = dict(function.named_parameters()) if is_module(function) else {}
    generator = numpy.random.default_rng(0)
    changed = {}
    for name, weight in weights.items():
        is_learnt = name in learnt_names or name.endswith(("running_mean", "running_var"))
        if is_learnt and is_constant(weight):
            change = generator.uniform(-_CHANGE, _CHANGE, weight.values.shape)
            changed[name] = weight.with_values(numpy.asarray(weight.values + change))
    return changed


def copy_into(tensor: Any, weight: HostArray) -> None:
    """Overwrite a module's tensor with a weight's values."""
    tensor.data.copy_(as_torch_view(weight).reshape(tensor.shape))


def _has_values(tensor: Any, weight: HostArray) -> bool:
    """Return whether a tensor has a weight's values in the same order, as far as its own dtype can hold them."""
    if tensor.numel() != weight.values.size:
        return False
    return bool(tensor.detach().cpu().reshape(-1).equal(as_torch_view(weight).reshape(-1).to(tensor.dtype)))


def _is_rearranged(tensor: Any, weight: HostArray) -> bool:
    """Return whether a tensor seems to hold a weight's values in another order, as its transpose does."""
    if tensor.numel() != weight.values.size or is_constant(weight):
        return False
    magnitudes = (
        float(numpy.abs(values).sum(dtype=numpy.float64)) for values in (to_host(tensor).values, weight.values)
    )
    return math.isclose(*magnitudes, rel_tol=1e-10)


class WeightPairing:
    """The pairs of a candidate's tensors and the reference's weights: by name, else by values, else by shape."""

    def __init__(self, function: Any, reference: dict[str, HostArray]) -> None:
        self._is_module = is_module(function)
        self._tensors = named_weights(function)
        self._reference = reference
        #: Maps the name of each of the reference's weights to that of the candidate's tensor.
        self._names: dict[str, str] = {}
        for name, weight in reference.items():
            if name in self._tensors and tuple(self._tensors[name].shape) == weight.values.shape:
                self._names[name] = name
        self._pair_where(_has_values)
        self._pair_where(_is_rearranged)
        self._pair_where(lambda tensor, weight: tuple(tensor.shape) == weight.values.shape)
        self._differing = [name for name in self._names if not self._holds_weight(name)]

    def _holds_weight(self, name: str) -> bool:
        """Return whether the tensor that is paired with a weight has its values, in any order."""
        tensor, weight = self._tensors[self._names[name]], self._reference[name]
        return _has_values(tensor, weight) or _is_rearranged(tensor, weight)

    def _spare_names(self) -> list[str]:
        """Return the names of the candidate's tensors that are in no pair."""
        paired = set(self._names.values())
        return [name for name in self._tensors if name not in paired]

    def _lacking_names(self) -> list[str]:
        """Return the names of the reference's weights that are in no pair."""
        return [name for name in self._reference if name not in self._names]

    def _pair_where(self, fits: Callable[[Any, HostArray], bool]) -> None:
        """Pair each remaining weight with a remaining tensor, where each of the two fits only the other."""
        fitting = {
            name: [spare for spare in self._spare_names() if fits(self._tensors[spare], self._reference[name])]
            for name in self._lacking_names()
        }
        for name, spares in fitting.items():
            if len(spares) == 1 and sum(spares[0] in others for others in fitting.values()) == 1:
                self._names[name] = spares[0]

    @property
    def can_copy(self) -> bool:
        """Return whether any paired tensor has other values than its weight."""
        return bool(self._differing)

    def copy(self) -> None:
        """Give each paired tensor its weight's values."""
        for name in self._differing:
            copy_into(self._tensors[self._names[name]], self._reference[name])

    def set_weights(self, weights: dict[str, HostArray]) -> None:
        """Give the tensors that are paired with these weights other values."""
        for name, weight in weights.items():
            copy_into(self._tensors[self._names[name]], weight)

    def doubt(self) -> str:
        """Return why the candidate may not have the reference's weights even after a copy, or nothing."""
        lacking = [name for name in self._lacking_names() if not is_constant(self._reference[name])]
        if lacking and not self._is_module:
            return f"it is no torch module, and could not be given the weight {lacking[0]}. Make its weights inputs"
        if lacking and self._spare_names():
            return f"none of its tensors could be paired with the weight {lacking[0]}. Give it the same name and shape"
        return ""

    def why_fixed(self, is_copied: bool) -> str:
        """Return why changing the paired tensors might not change all that the candidate computes with, or nothing."""
        if lacking := [name for name in self._lacking_names() if is_constant(self._reference[name])]:
            return f"it has no {lacking[0]}"
        if self._spare_names() or (self._differing and not is_copied):
            return "it derives weights of its own"
        return ""
