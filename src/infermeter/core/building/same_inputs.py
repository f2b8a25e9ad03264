"""The baseline's inputs, in place of those that a candidate's source made up."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

from infermeter.core.exchange.tensors import as_tensor, is_torch_tensor, map_tensors, read_tensors
from infermeter.core.spec.quality import SAME_INPUTS
from infermeter.runtimes.runner import tensor_inputs
from infermeter.sources.program import Program


def _is_floating(dtype: object) -> bool:
    return "float" in str(dtype)


def _like(own: Any, stored: Any) -> Any:
    if is_torch_tensor(own):
        torch = sys.modules["torch"]
        return torch.frombuffer(bytearray(stored.data), dtype=getattr(torch, stored.dtype)).view(stored.shape).to(own)
    array = stored.numpy().astype(own.dtype)
    return sys.modules["jax"].numpy.asarray(array) if "jax" in type(own).__module__ else array


def with_inputs_from(path: str, program: Program) -> Program:
    """They are paired by name, or else in order. One that the baseline lacks, such as a mask of ones, stays."""
    ours, theirs = tensor_inputs(program), read_tensors(path)
    pairs = {name: theirs[name] for name in ours if name in theirs}
    if not pairs and len(ours) == len(theirs):
        pairs = dict(zip(ours, theirs.values()))
    fit = all(
        (as_tensor(ours[name]).shape, _is_floating(ours[name].dtype)) == (stored.shape, _is_floating(stored.dtype))
        for name, stored in pairs.items()
    )
    if not fit or (not pairs and (ours or theirs)):
        return replace(program, facts={**program.facts, SAME_INPUTS: False})
    values = iter([_like(own, pairs[name]) if name in pairs else own for name, own in ours.items()])
    args, kwargs = map_tensors((program.args, program.kwargs), lambda _: next(values))
    return replace(program, args=args, kwargs=kwargs, facts={**program.facts, SAME_INPUTS: True})
