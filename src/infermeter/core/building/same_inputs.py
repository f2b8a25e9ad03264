"""Gives a candidate the baseline's inputs, in place of the synthetic ones that its own source made."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

from infermeter.core.exchange.tensors import as_tensor, is_torch_tensor, map_tensors, read_tensors
from infermeter.core.spec.quality import SAME_INPUTS
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import Program


def with_inputs_from(path: str, program: Program) -> Program:
    """Return the program with the baseline's input tensors from this file, if they fit. A fact says whether they did.

    Inputs are paired by name, or else in order. One that the baseline lacks, such as a mask of ones, stays.
    """
    own_inputs = tensor_inputs(program)
    baseline_inputs = read_tensors(path)
    replacements = {name: baseline_inputs[name] for name in own_inputs if name in baseline_inputs}
    if not replacements and len(own_inputs) == len(baseline_inputs):
        replacements = dict(zip(own_inputs, baseline_inputs.values()))
    cannot_be_paired = not replacements and bool(own_inputs or baseline_inputs)
    if cannot_be_paired or not all(_can_replace(own_inputs[name], stored) for name, stored in replacements.items()):
        return replace(program, facts={**program.facts, SAME_INPUTS: False})

    tensors = dict(own_inputs)
    for name, stored in replacements.items():
        tensors[name] = _convert_like(own_inputs[name], stored)
    tensors_in_order = iter(tensors.values())
    args, kwargs = map_tensors((program.args, program.kwargs), lambda _: next(tensors_in_order))
    return replace(program, args=args, kwargs=kwargs, facts={**program.facts, SAME_INPUTS: True})


def _can_replace(tensor: Any, stored: Any) -> bool:
    """Return whether a stored tensor has an input's shape, and whether both or neither of them are floating-point."""
    is_same_kind = ("float" in str(tensor.dtype)) == ("float" in str(stored.dtype))
    return bool(as_tensor(tensor).shape == stored.shape and is_same_kind)


def _convert_like(example: Any, stored: Any) -> Any:
    """Convert a tensor from a tensor file to the library and dtype of an example tensor."""
    if is_torch_tensor(example):
        torch = sys.modules["torch"]
        flat = torch.frombuffer(bytearray(stored.data), dtype=getattr(torch, stored.dtype))
        return flat.view(stored.shape).to(example)
    array = stored.numpy().astype(example.dtype)
    if "jax" in type(example).__module__:
        return sys.modules["jax"].numpy.asarray(array)
    return array
