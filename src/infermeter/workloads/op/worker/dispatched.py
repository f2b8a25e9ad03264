"""The operators that a model dispatches, as plain data; and such an operator again, on fresh inputs.

A tensor is spelt `float32[16,768]`; then its strides, as in `/[1,16]`, unless it is contiguous; then the range
of an integer one, as in `=0..99`, or `+` for a floating one that has no negative value.
"""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from infermeter.core.exchange.tensors import leaves
from infermeter.core.text.spelling import SPELT_TENSOR
from infermeter.errors import Unsupported

_VALUES = re.compile(r'(?<=\])(=-?\d+\.\.-?\d+|\+)(?=")')
_DEVICE = "the device"
# Arguments that cut another into groups, and so must rise.
_BOUNDARIES = ("offs", "offsets")
_FEWEST_PASSES, _SECONDS = 3, 2.0


def _spelt(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return list(map(_spelt, value))
    if torch.is_tensor(value):
        text = f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
        text += "" if value.is_contiguous() else f"/{list(value.stride())}"
        if value.numel() and value.is_floating_point():
            text += "+" if value.numel() > 1 and value.min() >= 0 else ""
        elif value.numel() and not value.is_complex():
            text += f"={int(value.min())}..{int(value.max())}"
        return text.replace(" ", "")
    if isinstance(value, torch.device):
        return _DEVICE
    if isinstance(value, float) and not math.isfinite(value):
        return f"torch.{value}".replace("torch.-", "-torch.")
    return value if value is None or type(value) in (bool, int, float) else str(value)


def _storages(value: Any) -> set[int]:
    return {each.untyped_storage().data_ptr() for _, each in leaves(value) if torch.is_tensor(each)}


class Watcher(TorchDispatchMode):  # type: ignore[misc]
    """Sees each operator that is dispatched."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else its first use imports the compiler, for seconds


class _Recorder(Watcher):
    def __init__(self, wait: Callable[[], Any]) -> None:
        super().__init__()
        self._wait = wait
        #: By an operator and its arguments, as JSON. What only makes a view is under the empty text.
        self.seconds: dict[str, float] = {}
        self.calls: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(hasattr(each, "__tensor_flatten__") for each in types):
            return NotImplemented  # a quantised weight, which comes back as operators on plain tensors
        self._wait()
        start = perf_counter()
        output = operator(*args, **(kwargs or {}))
        self._wait()
        seconds, key, schema = perf_counter() - start, "", operator._schema
        if schema.is_mutable or not _storages(output) <= _storages(args):
            given = {**dict(zip((each.name for each in schema.arguments), args)), **(kwargs or {})}
            key = json.dumps([str(operator).removesuffix(".default"), {n: _spelt(v) for n, v in given.items()}])
            key = self._first.setdefault(_VALUES.sub("", key), key)  # calls that differ only in values are one
        self.seconds[key] = self.seconds.get(key, 0.0) + seconds
        self.calls[key] += 1
        return output


def collect(run: Callable[[], Any], wait: Callable[[], Any]) -> list[dict[str, Any]]:
    """Each distinct call, with its share of the time in operators, as timed inside the model. The largest first."""
    passes: list[_Recorder] = []
    began = perf_counter()
    while len(passes) <= _FEWEST_PASSES or perf_counter() - began < _SECONDS:
        with _Recorder(wait) as recorder:
            run()
        passes.append(recorder)
        began = began if passes[1:] else perf_counter()
    seconds = {key: median(each.seconds.get(key, 0.0) for each in passes[1:]) for key in recorder.calls}
    found = []
    for key in sorted(filter(None, seconds), key=seconds.__getitem__, reverse=True):
        name, params = json.loads(key)
        known = {"calls": recorder.calls[key], "share": seconds[key] / sum(seconds.values())}
        found.append({"name": name, "params": params, "known": known})
    return found


def _tensor(found: re.Match[str], device: str, floats: str | None) -> Any:
    dtype, shape = getattr(torch, found[1]), json.loads(found[2])
    strides = json.loads(found[3]) if found[3] else None
    size = 1 + sum((n - 1) * step for n, step in zip(shape, strides)) if strides else math.prod(shape)
    if found[4]:
        values = torch.randint(int(found[4]), min(int(found[5]) + 1, 2**63 - 1), (size,))
    else:
        values = torch.rand(size) + 0.5 if found[6] else torch.randn(size)
    values = values.to(device, getattr(torch, floats) if floats and dtype.is_floating_point else dtype)
    return values.as_strided(shape, strides) if strides else values.reshape(shape)


def _value(spelling: Any, device: str, floats: str | None) -> Any:
    if isinstance(spelling, list):
        return [_value(each, device, floats) for each in spelling]
    if not isinstance(spelling, str):
        return spelling
    if found := SPELT_TENSOR.fullmatch(spelling):
        return _tensor(found, device, floats)
    if spelling.startswith("torch."):
        return getattr(torch, spelling.removeprefix("torch."))
    return {_DEVICE: torch.device(device), "-torch.inf": -math.inf}.get(spelling, spelling)


def replay(name: str, params: dict[str, Any], device: str, floats: str | None) -> tuple[Any, tuple[Any, ...]]:
    """`floats` is a dtype for all the floating tensors, in place of their own."""
    library, packet, overload = [*name.split("."), "default"][:3]
    operator = getattr(getattr(getattr(torch.ops, library), packet, None), overload, None)
    if operator is None:
        raise Unsupported(f"torch {torch.__version__} has no operator {name}.")
    values = {
        each: _value(params[each.name], device, floats) for each in operator._schema.arguments if each.name in params
    }
    for each, value in values.items():
        found = SPELT_TENSOR.fullmatch(str(params[each.name]))
        if each.name in _BOUNDARIES and found and found[4] and value.dim() == 1:
            value.copy_(torch.linspace(int(found[4]), int(found[5]), len(value), dtype=torch.float64))
    by_name = {each.name: value for each, value in values.items() if each.kwarg_only}
    return partial(operator, **by_name), tuple(value for each, value in values.items() if not each.kwarg_only)
