"""Collects the operator calls that a model dispatches, with their shares of its time, for `ops --from`."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import torch

from infermeter.core.exchange.tensors import leaves
from infermeter.devices.device import Device
from infermeter.runtimes.torch.dispatch import DispatchWatcher, is_wrapper_subclass
from infermeter.workloads.op.worker.replaying import encode_argument

_MIN_TIMED_PASSES = 3
_MIN_TIMED_SECONDS = 2.0
#: The key of all the calls that only make a view. They count towards the total time, but are not listed.
_VIEWS = ""
#: The end of an encoded tensor, which describes its values: `=0..99` or `+`.
_VALUE_RANGE = re.compile(r'(?<=\])(=-?\d+\.\.-?\d+|\+)(?=")')


def collect_operators(run_model: Callable[[], Any], device: Device) -> list[dict[str, Any]]:
    """Return an entry for each distinct operator call of a model, the one with the largest share of the time first.

    The shares are timed inside the model. On a GPU they are those of the kernels, without the cost of launching them.
    """
    _record_pass(run_model, device)  # This is a warm-up.
    passes: list[_CallRecorder] = []
    began = perf_counter()
    while len(passes) < _MIN_TIMED_PASSES or perf_counter() - began < _MIN_TIMED_SECONDS:
        passes.append(_record_pass(run_model, device))

    call_counts = passes[-1].call_counts
    seconds = {key: median(recorded.seconds.get(key, 0.0) for recorded in passes) for key in call_counts}
    total_seconds = sum(seconds.values())
    entries = []
    for key in sorted(seconds, key=lambda key: seconds[key], reverse=True):
        if key == _VIEWS:
            continue
        name, params = json.loads(key)
        part_in_model = {"calls": call_counts[key], "share": seconds[key] / total_seconds}
        entries.append({"name": name, "params": params, "known": part_in_model})
    return entries


def _record_pass(run_model: Callable[[], Any], device: Device) -> _CallRecorder:
    """Run the model once, and return the recorder that saw its operator calls."""
    recorder = _CallRecorder(device)
    with recorder:
        run_model()
    return recorder


class _CallRecorder(DispatchWatcher):
    """Counts and times the distinct operator calls of one pass. A call's key is its name and arguments, as JSON."""

    def __init__(self, device: Device) -> None:
        super().__init__()
        self._device = device
        self.seconds: dict[str, float] = {}
        self.call_counts: Counter[str] = Counter()
        #: Maps a key without its tensors' value ranges to the first whole key that had that form.
        self._first_keys: dict[str, str] = {}

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run an operator, and add its time to that of the calls like it."""
        if any(is_wrapper_subclass(tensor_type) for tensor_type in types):
            return NotImplemented  # This is a quantised weight, which comes back as operators on plain tensors.
        kwargs = kwargs or {}
        output, seconds = self._device.time_operator(partial(operator, *args, **kwargs))

        is_view = not operator._schema.is_mutable and _storage_addresses(output) <= _storage_addresses(args)
        key = _VIEWS if is_view else self._key_of(operator, args, kwargs)
        if is_view and self._device.uuid:
            seconds = 0.0  # A view launches no kernel, so all that was timed is the events themselves.
        self.seconds[key] = self.seconds.get(key, 0.0) + seconds
        self.call_counts[key] += 1
        return output

    def _key_of(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> str:
        """Return the key of a call. Calls that differ only in their tensors' values share the key of the first."""
        names = [argument.name for argument in operator._schema.arguments]
        arguments = {**dict(zip(names, args)), **kwargs}
        params = {name: encode_argument(value) for name, value in arguments.items()}
        key = json.dumps([str(operator).removesuffix(".default"), params])
        return self._first_keys.setdefault(_VALUE_RANGE.sub("", key), key)


def _storage_addresses(value: Any) -> set[int]:
    """Return the address of the storage of each tensor in a nested value."""
    return {leaf.untyped_storage().data_ptr() for _, leaf in leaves(value) if torch.is_tensor(leaf)}
