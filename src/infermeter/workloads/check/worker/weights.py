"""Pairs a candidate's weights with the reference's, to see whether they are the same, and to copy them if not."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy

from infermeter.core.exchange.tensors import is_torch_tensor, leaves
from infermeter.sources.program import is_module
from infermeter.workloads.check.worker.arrays import HostArray, as_torch_view, to_host

#: A constant weight is moved by up to this much. A variance of 1 then stays positive.
_CHANGE = 0.5
#: The attributes in which a module keeps what it lists itself.
_REGISTERED = ("_parameters", "_buffers", "_modules", "_flat_weights")
#: Two independent draws of this many values or more are hardly ever correlated by more than this.
_MIN_VALUES_TO_CORRELATE = 16
_MAX_CHANCE_CORRELATION = 0.9


def named_weights(function: Any) -> dict[str, Any]:
    """Return a module's floating tensors by name: its parameters, its buffers and its plain attributes."""
    if not is_module(function):
        return {}
    tensors = dict([*function.named_parameters(), *function.named_buffers()])
    for path, module in function.named_modules():
        attributes = {name: value for name, value in vars(module).items() if name not in _REGISTERED}
        tensors.update({name: value for name, value in leaves(attributes, path) if is_torch_tensor(value)})
    return {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point() and tensor.numel()}


def is_constant(weight: HostArray) -> bool:
    """Return whether all of a weight's elements are the same."""
    flat = weight.values.reshape(-1)
    return bool(flat[0] == flat[-1] and (flat == flat[0]).all())


def changed_constant_weights(function: Any, weights: dict[str, HostArray]) -> dict[str, HostArray]:
    """Return other values for the learnt weights that start out as one value, which hides whether they are used."""
    parameters = dict(function.named_parameters()) if is_module(function) else {}
    generator = numpy.random.default_rng(0)
    changed = {}
    for name, weight in weights.items():
        is_learnt = name in parameters or name.endswith(("running_mean", "running_var"))
        if is_learnt and is_constant(weight):
            change = generator.uniform(-_CHANGE, _CHANGE, weight.values.shape)
            changed[name] = weight.with_values(numpy.asarray(weight.values + change))
    return changed


def learnt_names(function: Any, weights: dict[str, HostArray], build_again: Callable[[], Any]) -> list[str]:
    """Return the names of the tensors that a checkpoint would hold: parameters, and any that are drawn at random.

    A mask or a scale that the constructor computes is a part of the code, and is never copied. `build_again` returns
    the model as another seed makes it.
    """
    names = [name for name, _ in function.named_parameters() if name in weights] if weights else []
    may_be_drawn = [name for name, weight in weights.items() if name not in names and not is_constant(weight)]
    if may_be_drawn:
        others = named_weights(build_again())
        names += [name for name in may_be_drawn if name in others and not _has_values(others[name], weights[name])]
    return names


def copy_into(tensor: Any, weight: HostArray) -> None:
    """Overwrite a module's tensor with a weight's values."""
    tensor.data.copy_(as_torch_view(weight).reshape(tensor.shape))


def _has_values(tensor: Any, weight: HostArray) -> bool:
    """Return whether a tensor has a weight's values in the same order, as far as its own dtype can hold them."""
    if tensor.numel() != weight.values.size:
        return False
    values = tensor.detach().cpu().reshape(-1)
    theirs = as_torch_view(weight).reshape(-1)
    is_coarser = weight.dtype in ("float16", "bfloat16")
    if is_coarser:  # the weight has been cast to the case's dtype, and the tensor may not have been
        values = values.to(getattr(sys.modules["torch"], weight.dtype))
    return bool(values.equal(theirs.to(values.dtype)))


def _is_derived(tensor: Any, weight: HostArray) -> bool:
    """Return whether a tensor follows a weight's values, as a scaled or a rounded copy does."""
    values = to_host(tensor)
    if weight.values.size < _MIN_VALUES_TO_CORRELATE or is_constant(weight) or is_constant(values):
        return False
    correlation = numpy.corrcoef(values.values.reshape(-1), weight.values.reshape(-1))[0, 1]
    return bool(abs(correlation) > _MAX_CHANCE_CORRELATION)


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

    def __init__(self, function: Any, reference: dict[str, HostArray], learnt: list[str]) -> None:
        """`learnt` names those of the reference's weights that may be copied."""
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
        surely_paired = set(self._names)
        self._pair_where(lambda tensor, weight: tuple(tensor.shape) == weight.values.shape)
        self._differing = [name for name in self._names if not self._holds_weight(name)]
        self._to_copy = [name for name in self._differing if name in learnt]
        self._guessed = [name for name in self._to_copy if name not in surely_paired]
        self._learnt = learnt
        #: The weights that its constructor seems to have changed on purpose. A copy would undo that.
        self.derived = [
            name for name in self._to_copy if _is_derived(self._tensors[self._names[name]], reference[name])
        ]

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
        """Return whether any paired tensor has other values than its learnt weight."""
        return bool(self._to_copy)

    def copy(self) -> None:
        """Give each paired tensor its learnt weight's values."""
        for name in self._to_copy:
            copy_into(self._tensors[self._names[name]], self._reference[name])

    def set_weights(self, weights: dict[str, HostArray]) -> None:
        """Give the tensors that are paired with these weights other values."""
        for name, weight in weights.items():
            copy_into(self._tensors[self._names[name]], weight)

    def doubt(self) -> str:
        """Return why the candidate may not have the reference's weights even after a copy, or nothing."""
        lacking = [
            name for name in self._lacking_names() if name in self._learnt and not is_constant(self._reference[name])
        ]
        if lacking and not self._is_module:
            return f"it is no torch module, and could not be given the weight {lacking[0]}. Make its weights inputs"
        if lacking and self._spare_names():
            return f"none of its tensors could be paired with the weight {lacking[0]}. Give it the same name and shape"
        if self._guessed:
            return f"the weight {self._guessed[0]} was paired by its shape alone. Give it the same name and layout"
        return ""

    def why_fixed(self, is_copied: bool) -> str:
        """Return why changing the paired tensors might not change all that the candidate computes with, or nothing."""
        if lacking := [name for name in self._lacking_names() if is_constant(self._reference[name])]:
            return f"it has no {lacking[0]}"
        has_spare_arrays = any(self._tensors[name].numel() > 1 for name in self._spare_names())
        still_differing = set(self._differing) - set(self._to_copy if is_copied else ())
        if has_spare_arrays or still_differing:
            return "it derives weights of its own"
        return ""
